//! Waiting for another task of the same thread.

use std::cell::{Cell, RefCell};
use std::future::{Future, poll_fn};
use std::task::{Poll, Waker};

/// A condition variable for the tasks of one thread.
#[derive(Default)]
pub struct Signal {
    raised: Cell<u64>,
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Wakes every task that waits.
    pub fn raise(&self) {
        self.raised.set(self.raised.get() + 1);
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Wakes `waker` at the next raise.
    pub fn register(&self, waker: &Waker) {
        let mut waiting = self.waiting.borrow_mut();
        if !waiting.iter().any(|known| known.will_wake(waker)) {
            waiting.push(waker.clone());
        }
    }

    /// Completes at the first raise after this call, even one before the first poll.
    pub fn next(&self) -> impl Future<Output = ()> + Unpin + '_ {
        let seen = self.raised.get();
        self.until(move || self.raised.get() != seen)
    }

    /// Completes once `condition` holds. It is checked now, and after each raise.
    pub fn until<'a>(
        &'a self,
        mut condition: impl FnMut() -> bool + Unpin + 'a,
    ) -> impl Future<Output = ()> + Unpin + 'a {
        poll_fn(move |cx| {
            if condition() {
                return Poll::Ready(());
            }
            self.register(cx.waker());
            Poll::Pending
        })
    }
}
