//! A store's chunks, and which of them make way when the node needs memory.
//!
//! No thread tells another to evict. Each store publishes the age of its oldest range, and looks at
//! the node's [`Pressure`] when it allocates and on a timer.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skidway_host::{Budget, Charge, Chunk, Instant, NodeBudget, Signal};
use skidway_records::Offset;

use super::eviction::{Evict, EvictionQueue, QueueEntry};
use crate::config::{NodeLimits, StoreConfig};

/// How long a range that was read from disk waits for its reader.
const COLD_LIFETIME: Duration = Duration::from_secs(10);
/// The most that one store reads ahead. More would only touch more memory.
const MAX_READ_AHEAD: usize = 128 << 20;
/// Two levels of [`Pressure`] are a sixteenth of the memory apart, or this much if that is less.
const MAX_PRESSURE_STEP: usize = 512 << 20;
/// Pages cost more to get from the kernel than to fill. So when records are deleted, a store keeps
/// the memory that it would fill again in this many reviews, at its present rate.
const RESERVED_REVIEWS: u64 = 24;
/// The most that is evicted before other tasks get a turn.
const RANGES_PER_TURN: usize = 1024;
const BYTES_PER_TURN: usize = 32 << 20;
/// About what a log takes outside its chunks, with its partition and its metadata.
const BYTES_PER_LOG: usize = 4 << 10;
/// About what a cached range takes outside its chunk, without its seek points.
const BYTES_PER_RANGE: usize = 320;
/// Seek points take at most this fraction of a chunk's size.
const SEEK_POINTS_DIVISOR: usize = 64;

/// How much of the node's memory is in use. Between `Full` and `Tight` a store reuses its memory, so
/// the other parts of the node can vary by that much without costing it page faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    Low,
    /// Other parts could use up the rest faster than an idle store would notice.
    Near,
    /// The stores with the oldest ranges stop growing.
    Full,
    /// Those stores shrink.
    Tight,
    /// All stores stop growing.
    High,
    /// All stores shrink.
    Over,
}

impl Pressure {
    #[inline]
    fn of(whole: &NodeBudget) -> Self {
        let (step, left) = ((whole.limit() / 16).min(MAX_PRESSURE_STEP), whole.available());
        match left {
            _ if left > (5 * step).max(whole.limit() / 4) => Self::Low,
            _ if left > 3 * step => Self::Near,
            _ if left > 2 * step => Self::Full,
            _ if left > step => Self::Tight,
            1.. => Self::High,
            0 => Self::Over,
        }
    }
}

pub(crate) struct Cache {
    /// This store's chunks for appending and writing, including those that only readers hold.
    pub(crate) memory: Budget,
    /// Its chunks for reading. They are soon free again, so a pool of their own stays small, and
    /// appends never take its untouched pages.
    pub(crate) read_buffers: Budget,
    /// The directory's ranges with batches that are not in their segment yet.
    pub(crate) dirty: Budget,
    /// The node's ranges that were read from disk, and its reads in flight. They have their own
    /// limit, so they never push out the tails.
    pub(crate) cold: Budget,
    /// Raised when there may be room for more appends.
    pub(crate) drained: Signal,
    node: Arc<NodeLimits>,
    /// This store's place in [`NodeLimits::cached_since`].
    place: usize,
    /// Ranges that were appended and are in their segment.
    clean_ranges: Rc<EvictionQueue>,
    cold_ranges: Rc<EvictionQueue>,
    /// How many [permits](ReadPermit) there are.
    reads: Cell<usize>,
    read_ended: Signal,
    most_clean: usize,
    clean_lifetime: Duration,
    /// The clean bytes that stay under any pressure, for the readers that keep up.
    least_clean: Cell<usize>,
    is_among_oldest: Cell<bool>,
    is_pinned: Cell<bool>,
    /// The use of `memory` after the last [`Cache::shrink`].
    last_used: Cell<usize>,
    appended_at_review: Cell<u64>,
    reported: RefCell<Reported>,
}

/// What the store has last told the node.
struct Reported {
    clean: Charge,
    pinned: Charge,
    bookkeeping: Charge,
}

impl Cache {
    pub(super) fn new(config: &StoreConfig, node: &Arc<NodeLimits>, shard: usize) -> Self {
        let resident = node.resident.for_thread();
        Self {
            memory: Budget::pooled(&resident),
            read_buffers: Budget::pooled(&resident),
            dirty: node.directories[config.directory].dirty.for_thread(),
            cold: node.cold.for_thread(),
            drained: Signal::default(),
            node: Arc::clone(node),
            place: config.directory * node.shards + shard % node.shards,
            clean_ranges: Rc::default(),
            cold_ranges: Rc::default(),
            reads: Cell::new(0),
            read_ended: Signal::default(),
            most_clean: config.cache_bytes,
            clean_lifetime: config.cache_lifetime,
            least_clean: Cell::new(node.whole.limit() / 16),
            is_among_oldest: Cell::new(true),
            is_pinned: Cell::new(false),
            last_used: Cell::new(0),
            appended_at_review: Cell::new(0),
            reported: RefCell::new(Reported {
                clean: node.clean.for_thread().charge(0),
                pinned: node.pinned.for_thread().charge(0),
                bookkeeping: resident.charge(0),
            }),
        }
    }

    /// The bytes of all its chunks.
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.memory.used_here() + self.read_buffers.used_here()
    }

    /// Whether readers hold on to so many evicted chunks that they should be given copies. A slow
    /// socket can keep a whole chunk alive for the sake of one small batch.
    #[inline]
    pub(crate) fn is_pinned(&self) -> bool {
        self.is_pinned.get()
    }

    /// Waits until the store may read `window` more bytes from disk. One read is always allowed.
    pub(crate) async fn begin_read(&self, window: usize) -> ReadPermit<'_> {
        let may_begin = || self.reads.get() == 0 || self.room_for_reads() > 0;
        self.read_ended.until(may_begin).await;
        self.reads.update(|count| count + 1);
        ReadPermit { cache: self, _charge: self.cold.charge(window) }
    }

    /// How many more bytes the store may read from disk and hold.
    pub(crate) fn room_for_reads(&self) -> usize {
        let held = self.cold.used_here();
        let room = self.cold.available().max(self.share_of_cold().saturating_sub(held));
        room.min(MAX_READ_AHEAD.saturating_sub(held))
    }

    /// What a store may hold of `cold` while the node has no more. The others then give theirs up.
    pub(crate) fn share_of_cold(&self) -> usize {
        self.cold.limit() / self.node.stores()
    }

    pub(crate) fn note_clean(
        &self,
        owner: Weak<dyn Evict>,
        first: Offset,
        since: Instant,
    ) -> QueueEntry {
        self.clean_ranges.add(owner, first, since)
    }

    pub(crate) fn note_cold(
        &self,
        owner: Weak<dyn Evict>,
        first: Offset,
        since: Instant,
    ) -> QueueEntry {
        self.cold_ranges.add(owner, first, since)
    }

    #[inline]
    pub(crate) fn pressure(&self) -> Pressure {
        Pressure::of(&self.node.whole)
    }

    /// Whether it holds more than it may always keep.
    pub(crate) fn can_evict(&self) -> bool {
        self.clean_ranges.bytes() > self.least_clean.get()
    }

    /// Evicts what is over a limit, and makes room for the next chunks if the store may not grow.
    /// No log may be borrowed.
    pub(crate) fn shrink(&self) {
        while self.has_too_much_cold() && self.cold_ranges.evict_oldest() {}
        while self.clean_ranges.bytes() > self.most_clean && self.clean_ranges.evict_oldest() {}
        let grown = self.memory.used_here().saturating_sub(self.last_used.get());
        if grown > 0 && !self.may_grow() {
            // The pool knows nothing of a chunk that was too large for it.
            let to_evict = if grown > Chunk::LARGEST_POOLED { grown } else { 0 };
            let target = self.clean_ranges.bytes().saturating_sub(to_evict);
            let has_room = || self.memory.pool().is_some_and(|pool| pool.has_room());
            self.evict_until(|| self.clean_ranges.bytes() <= target && has_room());
        }
        self.last_used.set(self.memory.used_here());
        let listed = self.dirty.used_here() + self.clean_ranges.bytes() + self.cold_ranges.bytes();
        let pinned = self.chunk_bytes().saturating_sub(listed);
        self.reported().pinned.resize(pinned);
        self.is_pinned.set(self.node.pinned.available() == 0);
    }

    fn has_too_much_cold(&self) -> bool {
        let held = self.cold_ranges.bytes();
        if held == 0 {
            return false;
        }
        // Reads in flight don't count, or each would evict what an earlier one has brought.
        let elsewhere = self.cold.used().saturating_sub(self.cold.used_here());
        held > MAX_READ_AHEAD || held > self.share_of_cold() && held + elsewhere > self.cold.limit()
    }

    fn may_grow(&self) -> bool {
        self.pressure() < if self.is_among_oldest.get() { Pressure::Full } else { Pressure::High }
    }

    /// Says whether it evicted anything.
    fn evict_until(&self, is_enough: impl Fn() -> bool) -> bool {
        let evicts = |_: &_| self.can_evict() && !is_enough() && self.clean_ranges.evict_oldest();
        (0..RANGES_PER_TURN).take_while(evicts).count() > 0
    }

    /// Call this at a fixed interval, with the number of the store's `logs`.
    pub(crate) fn tick(&self, now: Instant, logs: usize) {
        self.cold_ranges.evict_older(now, COLD_LIFETIME);
        self.clean_ranges.evict_older(now, self.clean_lifetime);
        self.shrink();
        let ranges = BYTES_PER_RANGE * self.clean_ranges.len();
        let seek_points = self.clean_ranges.bytes() / SEEK_POINTS_DIVISOR;
        self.reported().bookkeeping.resize(BYTES_PER_LOG * logs + ranges + seek_points);
        self.pools().filter_map(Budget::pool).for_each(|mut pool| pool.tick());
    }

    /// Has [`Cache::give_back`] release the memory that was not needed since the last call, except
    /// for what the appends of the next `RESERVED_REVIEWS` would take again. `appended` is the
    /// store's total.
    pub(crate) fn review_pools(&self, appended: u64) {
        let recent = appended - self.appended_at_review.replace(appended);
        let reserved = if self.pressure() < Pressure::Full { recent * RESERVED_REVIEWS } else { 0 };
        for (budget, reserved) in [(&self.memory, reserved as usize), (&self.read_buffers, 0)] {
            if let Some(mut pool) = budget.pool() {
                pool.review(reserved);
            }
        }
    }

    /// One short step of giving memory back to the machine. Says whether to take another.
    pub(crate) fn give_back(&self, now: Instant) -> bool {
        let pressure = self.pressure();
        self.compare_ages(now, pressure);
        let release = |budget: &Budget, is_urgent| {
            let pool = budget.pool();
            pool.is_some_and(
                |mut it| if is_urgent { it.release_free() } else { it.release_unused() },
            )
        };
        if release(&self.memory, pressure >= Pressure::Tight)
            || release(&self.read_buffers, pressure >= Pressure::High)
        {
            return true;
        }
        let shrinks_at = if self.is_among_oldest.get() { Pressure::Tight } else { Pressure::Over };
        // Other stores may take their steps at the same moment.
        let step = (self.node.whole.limit() / self.node.stores() / 32).clamp(1, BYTES_PER_TURN);
        let target = self.clean_ranges.bytes().saturating_sub(step);
        pressure >= shrinks_at && self.evict_until(|| self.clean_ranges.bytes() <= target)
    }

    /// Tells the node what the store holds, and finds out whether it is the one to evict.
    fn compare_ages(&self, now: Instant, pressure: Pressure) {
        let (node, clean) = (&self.node, self.clean_ranges.bytes());
        self.reported().clean.resize(clean);
        let (memory, elsewhere) = (node.whole.limit(), node.clean.used().saturating_sub(clean));
        let least = (memory / 16).saturating_sub(elsewhere).max(memory / 64 / node.stores());
        self.least_clean.set(least);

        let since = self.clean_ranges.oldest().filter(|_| self.can_evict());
        let (since, published) = (since.unwrap_or(Instant::NEVER), &node.cached_since[self.place]);
        if published.load(Relaxed) != since.as_nanos() {
            published.store(since.as_nanos(), Relaxed);
        }
        if pressure > Pressure::Low {
            let oldest =
                node.cached_since.iter().map(|it| it.load(Relaxed)).fold(u64::MAX, u64::min);
            // With a margin, so that equally busy stores don't pass memory to and fro.
            self.is_among_oldest.set(now - since >= (now - Instant::from_nanos(oldest)) / 4 * 3);
        }
    }

    fn pools(&self) -> impl Iterator<Item = &Budget> {
        [&self.memory, &self.read_buffers].into_iter()
    }

    fn reported(&self) -> RefMut<'_, Reported> {
        self.reported.borrow_mut()
    }
}

/// Counts a read from disk as in flight.
pub(crate) struct ReadPermit<'a> {
    cache: &'a Cache,
    _charge: Charge,
}

impl Drop for ReadPermit<'_> {
    fn drop(&mut self) {
        self.cache.reads.update(|count| count - 1);
        self.cache.read_ended.raise();
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.node.cached_since[self.place].store(u64::MAX, Relaxed);
    }
}
