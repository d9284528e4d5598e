//! The order in which a store's ranges of batches are dropped from memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::Offset;

/// Holds cached ranges of batches.
pub(crate) trait Evict {
    /// Drops the range that starts at offset `first`.
    fn evict(&self, first: Offset);
}

/// A range that may be dropped.
struct Candidate {
    owner: Weak<dyn Evict>,
    first: Offset,
    since: Instant,
}

/// Ranges in the order in which they were added.
#[derive(Default)]
pub(crate) struct EvictionQueue {
    candidates: RefCell<BTreeMap<u64, Candidate>>,
    added: Cell<u64>,
    bytes: Cell<usize>,
}

impl EvictionQueue {
    pub(super) fn add(
        self: &Rc<Self>,
        owner: Weak<dyn Evict>,
        first: Offset,
        since: Instant,
    ) -> QueueEntry {
        let number = self.added.replace(self.added.get() + 1);
        self.candidates.borrow_mut().insert(number, Candidate { owner, first, since });
        QueueEntry { queue: Rc::clone(self), number, bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.candidates.borrow().len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// When the first range was added.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.candidates.borrow().first_key_value().map(|(_, candidate)| candidate.since)
    }

    /// Says whether there was a range. Its owner may not be borrowed.
    pub(super) fn evict_oldest(&self) -> bool {
        let Some((_, candidate)) = self.candidates.borrow_mut().pop_first() else {
            return false;
        };
        if let Some(owner) = candidate.owner.upgrade() {
            owner.evict(candidate.first);
        }
        true
    }

    pub(super) fn evict_older(&self, now: Instant, lifetime: Duration) {
        while self.oldest().is_some_and(|since| now - since > lifetime) {
            self.evict_oldest();
        }
    }
}

/// A range's place in a queue, which it leaves when this is dropped.
pub(crate) struct QueueEntry {
    queue: Rc<EvictionQueue>,
    number: u64,
    bytes: usize,
}

impl QueueEntry {
    /// Counts `bytes` for the range.
    pub(crate) fn holding(mut self, bytes: usize) -> Self {
        self.queue.bytes.update(|sum| sum + bytes);
        self.bytes += bytes;
        self
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.queue.bytes.update(|sum| sum - self.bytes);
        self.queue.candidates.borrow_mut().remove(&self.number);
    }
}
