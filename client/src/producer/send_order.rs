//! Keeps the sends of one handle in order while they wait.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};

use crate::sync::lock;

#[derive(Default)]
pub(super) struct SendOrder {
    /// Whether any send is waiting. Every send checks this, so it takes no lock.
    is_busy: AtomicBool,
    wakers: Mutex<BTreeMap<u64, Waker>>,
}

/// A send's position in the order, held until it is dropped.
pub(super) struct WaitingSend<'a> {
    send_order: &'a SendOrder,
    number: u64,
}

impl SendOrder {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.is_busy.load(Relaxed)
    }

    pub(super) fn join(&self) -> WaitingSend<'_> {
        let mut wakers = lock(&self.wakers);
        let number = wakers.last_key_value().map_or(0, |(last, _)| last + 1);
        wakers.insert(number, Waker::noop().clone());
        self.is_busy.store(true, Relaxed);
        WaitingSend { send_order: self, number }
    }
}

impl WaitingSend<'_> {
    /// Waits until every earlier send has finished.
    pub(super) async fn turn(&self) {
        let first = poll_fn(|cx| {
            let mut wakers = lock(&self.send_order.wakers);
            if wakers.keys().next() == Some(&self.number) {
                return Poll::Ready(());
            }
            wakers.insert(self.number, cx.waker().clone());
            Poll::Pending
        });
        first.await;
    }
}

impl Drop for WaitingSend<'_> {
    fn drop(&mut self) {
        let mut wakers = lock(&self.send_order.wakers);
        wakers.remove(&self.number);
        match wakers.values().next() {
            Some(first) => first.wake_by_ref(),
            None => self.send_order.is_busy.store(false, Relaxed),
        }
    }
}
