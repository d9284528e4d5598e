//! Whether a store's disk has failed, and who waits to hear of it.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use slab::Slab;

/// Unlike a `Signal`, it forgets a task that stops waiting. It is usually never raised, so the
/// wakers would pile up.
#[derive(Default)]
pub(crate) struct FailureSignal {
    happened: Cell<bool>,
    waiting: RefCell<Slab<Waker>>,
}

impl FailureSignal {
    #[inline]
    pub(crate) fn has_happened(&self) -> bool {
        self.happened.get()
    }

    pub(super) fn announce(&self) {
        self.happened.set(true);
        self.waiting.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    /// Runs `work`, but gives `None` once the failure has happened.
    pub(crate) fn unless<F: Future + Unpin>(&self, work: F) -> Unless<'_, F> {
        Unless { failure: self, work, key: None }
    }
}

pub(crate) struct Unless<'a, F> {
    failure: &'a FailureSignal,
    work: F,
    key: Option<usize>,
}

impl<F: Future + Unpin> Future for Unless<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if !this.failure.has_happened()
            && let Poll::Ready(output) = Pin::new(&mut this.work).poll(cx)
        {
            return Poll::Ready(Some(output));
        }
        // The work itself may just have caused the failure.
        if this.failure.has_happened() {
            return Poll::Ready(None);
        }
        let mut waiting = this.failure.waiting.borrow_mut();
        match this.key {
            Some(key) => waiting[key].clone_from(cx.waker()),
            None => this.key = Some(waiting.insert(cx.waker().clone())),
        }
        Poll::Pending
    }
}

impl<F> Drop for Unless<'_, F> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.failure.waiting.borrow_mut().remove(key);
        }
    }
}
