//! Locks and wakers for the state that handles share with the driver.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};

/// Ignores poisoning: locks are also taken while unwinding, to fail whoever still waits.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The tasks that wait for a change to the state under the same lock.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Vec<Waker>);

impl Waiters {
    /// How far back to look for the same task. A longer search would make many waiters quadratic,
    /// and a duplicate only costs a spurious poll.
    const RECENT: usize = 8;

    pub(crate) fn add(&mut self, cx: &Context<'_>) {
        let mut recent = self.0.iter().rev().take(Self::RECENT);
        if !recent.any(|waker| waker.will_wake(cx.waker())) {
            self.0.push(cx.waker().clone());
        }
    }

    pub(crate) fn wake(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
