//! Counts a store's producers in the node's limit, to start a spill in time.
//!
//! A producer counts once for each log that it has written to.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skidway_host::{Budget, Charge, Signal};
use skidway_records::Timestamp;

use crate::config::{NodeLimits, PRODUCER_BYTES};

/// A store's share is at least this, since a spill of fewer is not worth its files.
const MIN_SHARE: usize = 256;

pub(crate) struct SpillTrigger {
    node: Arc<NodeLimits>,
    budget: Budget,
    /// For the producers of the last count, and the new ones.
    held: RefCell<Charge>,
    /// Those that have come into memory since the last count began.
    new_producers: Cell<usize>,
    /// How many the store may have whatever the others have.
    share: usize,
    /// How many it may have now, and how many when the last count began.
    limit: Cell<usize>,
    limit_at_count: Cell<usize>,
    /// The last value of [`NodeLimits::spilled_until`] that it has acted on.
    followed_until: Cell<i64>,
    must_follow: Cell<bool>,
    wanted: Signal,
}

impl SpillTrigger {
    pub(super) fn new(node: &Arc<NodeLimits>) -> Self {
        let budget = node.producers.for_thread();
        let limit = budget.limit() / PRODUCER_BYTES;
        Self {
            node: Arc::clone(node),
            held: RefCell::new(budget.charge(0)),
            budget,
            new_producers: Cell::new(0),
            share: (limit / node.stores()).max(MIN_SHARE.min(limit)),
            limit: Cell::new(limit),
            limit_at_count: Cell::new(limit),
            followed_until: Cell::new(i64::MIN),
            must_follow: Cell::new(false),
            wanted: Signal::default(),
        }
    }

    pub(crate) fn count_new_producers(&self, count: usize) {
        self.new_producers.update(|sum| sum + count);
        self.hold(self.held() + count);
    }

    /// Looks at what the other stores hold, and have spilled. Call it at a fixed interval.
    pub(crate) fn tick(&self) {
        let has_news = self.node.spilled_until.load(Relaxed) != self.followed_until.get();
        self.must_follow.set(has_news && self.held() > self.share / 2);
        self.review();
    }

    fn review(&self) {
        let elsewhere = self.budget.used().saturating_sub(self.budget.used_here());
        let left = self.budget.limit().saturating_sub(elsewhere) / PRODUCER_BYTES;
        self.limit.set(left.max(self.share));
        if self.is_due() {
            self.wanted.raise();
        }
    }

    /// How many producers the store may have: what the others leave, or its share.
    pub(crate) fn limit(&self) -> usize {
        self.limit.get()
    }

    /// Whether producers come faster than they are spilled, so that appends must wait.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.new_producers.get() > self.limit.get()
    }

    pub(crate) fn until_due(&self) -> impl Future<Output = ()> + Unpin {
        self.wanted.until(|| self.is_due())
    }

    /// Begins a count. If another store has spilled since the last one, it gives the time up to which
    /// producers counted as idle there.
    pub(crate) fn begin_count(&self) -> Option<Timestamp> {
        let until = self.node.spilled_until.load(Relaxed);
        self.new_producers.set(0);
        self.limit_at_count.set(self.limit());
        self.followed_until.set(until);
        self.must_follow.take().then_some(Timestamp(until))
    }

    /// Corrects the estimate, with the producers that were `found` since the count began.
    pub(crate) fn end_count(&self, found: usize) {
        self.hold(found + self.new_producers.get());
    }

    pub(crate) fn count_spilled(&self, count: usize) {
        self.hold(self.held().saturating_sub(count));
    }

    /// Has the other stores, too, spill the producers that last wrote at `time` or earlier. So an
    /// idle store makes way for a busy one.
    pub(crate) fn announce_spill(&self, time: Timestamp) {
        // Not the maximum, which would stay ahead of a clock that is set back.
        self.node.spilled_until.store(time.0, Relaxed);
        self.followed_until.set(time.0);
    }

    fn held(&self) -> usize {
        self.budget.used_here() / PRODUCER_BYTES
    }

    fn hold(&self, count: usize) {
        self.held.borrow_mut().resize(count * PRODUCER_BYTES);
        self.review();
    }

    fn is_due(&self) -> bool {
        let limit = self.limit();
        self.new_producers.get() > limit / 4
            || self.must_follow.get()
            || self.held() > limit && limit < self.limit_at_count.get() / 4 * 3
    }
}
