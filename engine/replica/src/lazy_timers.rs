//! Deadlines for work that nearly always ends long before them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

use futures::FutureExt;
use skidway_host::{Host, Instant};
use slab::Slab;

/// A timer costs an allocation and several readings of the clock. So work gets one only if it is
/// still waiting at the next tick.
#[derive(Default)]
pub struct LazyTimers {
    ticks: Cell<u64>,
    waiting: RefCell<Slab<Waker>>,
}

struct Waiting<'a> {
    timers: &'a LazyTimers,
    key: Option<usize>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.timers.waiting.borrow_mut().remove(key);
        }
    }
}

impl LazyTimers {
    pub(crate) fn tick(&self) {
        self.ticks.set(self.ticks.get() + 1);
        self.waiting.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    /// As [`Host::before`], but it does not give up before the shard's next inspection.
    pub async fn before<F: Future + Unpin>(
        &self,
        host: &Host,
        deadline: Instant,
        mut work: F,
    ) -> Option<F::Output> {
        let (began_at, mut entry) = (self.ticks.get(), Waiting { timers: self, key: None });
        let until_tick = poll_fn(|cx| {
            if let Poll::Ready(output) = work.poll_unpin(cx) {
                return Poll::Ready(Some(output));
            }
            if self.ticks.get() != began_at {
                return Poll::Ready(None);
            }
            let mut waiting = self.waiting.borrow_mut();
            match entry.key {
                Some(key) => waiting[key].clone_from(cx.waker()),
                None => entry.key = Some(waiting.insert(cx.waker().clone())),
            }
            Poll::Pending
        });
        let output = until_tick.await;
        drop(entry);
        match output {
            None => host.before(deadline, work).await,
            early => early,
        }
    }
}
