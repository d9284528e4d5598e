//! The sends of one handle that have had to wait, so that none overtakes another.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};

use crate::sync::lock;

#[derive(Default)]
pub(super) struct Line {
    /// Whether there are tickets, which every send asks.
    is_busy: AtomicBool,
    tickets: Mutex<BTreeMap<u64, Waker>>,
}

/// A place in the line, until it is dropped.
pub(super) struct Ticket<'a> {
    line: &'a Line,
    number: u64,
}

impl Line {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.is_busy.load(Relaxed)
    }

    pub(super) fn join(&self) -> Ticket<'_> {
        let mut tickets = lock(&self.tickets);
        let number = tickets.last_key_value().map_or(0, |(last, _)| last + 1);
        tickets.insert(number, Waker::noop().clone());
        self.is_busy.store(true, Relaxed);
        Ticket { line: self, number }
    }
}

impl Ticket<'_> {
    /// Waits until every earlier ticket is gone.
    pub(super) async fn turn(&self) {
        let first = poll_fn(|cx| {
            let mut tickets = lock(&self.line.tickets);
            if tickets.keys().next() == Some(&self.number) {
                return Poll::Ready(());
            }
            tickets.insert(self.number, cx.waker().clone());
            Poll::Pending
        });
        first.await;
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut tickets = lock(&self.line.tickets);
        tickets.remove(&self.number);
        match tickets.values().next() {
            Some(first) => first.wake_by_ref(),
            None => self.line.is_busy.store(false, Relaxed),
        }
    }
}
