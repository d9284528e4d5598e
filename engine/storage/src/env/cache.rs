//! A store's memory: its budgets, and what is evicted first.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Weak;
use std::time::Duration;

use skidway_host::{Budget, Instant, Signal};
use skidway_records::Offset;

use crate::config::StoreConfig;

/// How long a range stays in memory once it is on disk, unless memory is short.
const LIFETIME: Duration = Duration::from_secs(10);
const MAX_READ_AHEAD: usize = 128 << 20;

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

pub(crate) struct Cache {
    /// Every chunk that is alive, including those that only readers hold.
    pub(crate) memory: Budget,
    /// Ranges with batches that are not in their segment yet.
    pub(crate) dirty: Budget,
    /// Ranges that were appended and are in their segment.
    pub(crate) clean: Budget,
    /// Ranges that were read from disk. They have their own limit, so they never push out the
    /// tails.
    pub(crate) cold: Budget,
    /// Raised when `dirty` shrinks.
    pub(crate) drained: Signal,
    clean_ranges: RefCell<VecDeque<Candidate>>,
    cold_ranges: RefCell<VecDeque<Candidate>>,
}

impl Cache {
    pub(super) fn new(config: &StoreConfig) -> Self {
        Self {
            memory: Budget::pooled(config.memory),
            dirty: Budget::new(config.memory / 2),
            clean: Budget::new(config.cache_bytes),
            cold: Budget::new((config.memory / 8).min(MAX_READ_AHEAD)),
            drained: Signal::default(),
            clean_ranges: RefCell::default(),
            cold_ranges: RefCell::default(),
        }
    }

    /// Whether readers hold on to so many evicted chunks that they should be given copies. A slow
    /// socket can keep a whole chunk alive for the sake of one small batch.
    pub(crate) fn is_pinned(&self) -> bool {
        let held = self.dirty.used() + self.clean.used() + self.cold.used();
        self.memory.used().saturating_sub(held) > self.memory.limit() / 2
    }

    pub(crate) fn note_clean(&self, owner: Weak<dyn Evict>, first: Offset, since: Instant) {
        self.clean_ranges.borrow_mut().push_back(Candidate { owner, first, since });
    }

    pub(crate) fn note_cold(&self, owner: Weak<dyn Evict>, first: Offset, since: Instant) {
        self.cold_ranges.borrow_mut().push_back(Candidate { owner, first, since });
    }

    /// Evicts what is over a limit. No log may be borrowed.
    pub(crate) fn shrink(&self) {
        let is_over = |budget: &Budget| budget.used() > budget.limit();
        evict(&self.cold_ranges, |_| is_over(&self.cold));
        evict(&self.clean_ranges, |_| {
            // Memory that sockets pin may empty most of the cache, but not all of it.
            is_over(&self.clean)
                || is_over(&self.memory) && self.clean.used() > self.clean.limit() / 8
        });
    }

    /// Evicts what is old.
    pub(crate) fn expire(&self, now: Instant) {
        let is_old = |candidate: &Candidate| now - candidate.since > LIFETIME;
        evict(&self.cold_ranges, is_old);
        evict(&self.clean_ranges, is_old);
    }
}

fn evict(queue: &RefCell<VecDeque<Candidate>>, is_due: impl Fn(&Candidate) -> bool) {
    let mut queue = queue.borrow_mut();
    while let Some(candidate) = queue.pop_front_if(|candidate| is_due(candidate)) {
        if let Some(owner) = candidate.owner.upgrade() {
            owner.evict(candidate.first);
        }
    }
}
