//! The newest batches of a log, in the chunks that they were first copied into.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use skidway_host::{BLOCK, Charge};
use skidway_records::{BatchHeader, Offset};

use crate::batch_range::BatchRange;
use crate::env::StoreEnv;
use crate::env::eviction::QueueEntry;
use crate::manifest::Segment;

/// How many of the last ranges are looked at one by one.
const NEAR_END: usize = 4;

struct TailRange {
    range: BatchRange,
    state: RangeState,
}

enum RangeState {
    Dirty { _charge: Charge },
    Clean { _entry: QueueEntry },
}

impl TailRange {
    #[inline]
    fn is_dirty(&self) -> bool {
        matches!(self.state, RangeState::Dirty { .. })
    }
}

/// Ranges that follow each other up to the log's end. The *clean* ones, which are in their segment,
/// come first.
#[derive(Default)]
pub(super) struct Tail(VecDeque<TailRange>);

impl Tail {
    /// Copies in the batch that follows `segment`'s end. Says whether that took a new chunk.
    #[inline]
    pub(super) fn push(
        &mut self,
        segment: &Segment,
        header: &BatchHeader,
        body: &[u8],
        env: &StoreEnv,
    ) -> bool {
        let (size, cache) = (header.size(), &env.cache);
        let share = || env.open_chunk_bytes();
        let dirty = |range: &BatchRange| RangeState::Dirty {
            _charge: cache.dirty.charge(range.capacity()),
        };
        let fits = |entry: &&mut TailRange| {
            entry.range.segment == segment.base
                && entry.range.remaining() >= size
                // All of a chunk counts as unwritten, and this one may be from when few logs were busy.
                && (entry.is_dirty() || entry.range.capacity() <= 4 * share().max(size + BLOCK))
        };
        if let Some(entry) = self.0.back_mut().filter(fits) {
            if !entry.is_dirty() {
                entry.state = dirty(&entry.range);
            }
            entry.range.push(header, body);
            return false;
        }
        let doubled = self.0.back().map_or(0, |TailRange { range, .. }| {
            // A chunk ends with its segment, so small segments would leave large ones nearly empty.
            if range.segment == segment.base { 2 * range.capacity() } else { range.size() }
        });
        let wanted = doubled.min(share()).min(env.config.chunk_bytes);
        // Batches tend to be of one size, and a whole number of them wastes least.
        let capacity = (wanted - wanted % size).max(size);
        if let Some(mut pool) = cache.memory.pool() {
            pool.note_filled(env.appended_bytes());
        }
        let mut range =
            BatchRange::with_capacity(segment.base, segment.end, capacity, &cache.memory);
        range.push(header, body);
        self.0.push_back(TailRange { state: dirty(&range), range });
        true
    }

    /// The ranges from the one that holds `offset` on; none if it is not here.
    #[inline]
    pub(super) fn ranges_from(&self, offset: Offset) -> impl Iterator<Item = &BatchRange> {
        let first = match (self.0.front(), self.0.back()) {
            (_, Some(last)) if last.range.holds(offset) => self.0.len() - 1,
            (Some(first), _) if first.range.first.offset > offset => self.0.len(),
            _ => self.0.partition_point(|entry| entry.range.end.offset <= offset),
        };
        self.0.range(first..).map(|entry| &entry.range)
    }

    /// The bytes of the segment at `base` at these `positions`, if they are all here.
    pub(super) fn slices(&self, base: Offset, positions: Range<u64>) -> Option<Vec<Bytes>> {
        let is_before = |entry: &TailRange| {
            (entry.range.segment, entry.range.end.position) <= (base, positions.start)
        };
        let mut ranges = self.0.range(self.partition_point_near_end(is_before)..);
        let (mut pieces, mut next) = (Vec::new(), positions.start);
        while next < positions.end {
            let range = &ranges.next()?.range;
            if range.segment != base || range.first.position > next {
                return None;
            }
            let end = range.end.position.min(positions.end);
            pieces.push(range.slice(next..end));
            next = end;
        }
        Some(pieces)
    }

    /// Counts the ranges up to `stored` as clean. `enqueue` gets the first offset of each.
    pub(super) fn clean(&mut self, stored: Offset, mut enqueue: impl FnMut(Offset) -> QueueEntry) {
        let first = self.partition_point_near_end(|entry| !entry.is_dirty());
        let ranges = self.0.range_mut(first..);
        for entry in ranges.take_while(|entry| entry.range.end.offset <= stored) {
            let _entry = enqueue(entry.range.first.offset).holding(entry.range.capacity());
            entry.state = RangeState::Clean { _entry };
        }
    }

    /// The writer wants one of the last ranges, and a search of all would miss the CPU's caches.
    #[inline]
    fn partition_point_near_end(&self, is_before: impl Fn(&TailRange) -> bool) -> usize {
        let near = self.0.iter().rev().take(NEAR_END).position(&is_before);
        near.map_or_else(|| self.0.partition_point(is_before), |after| self.0.len() - after)
    }

    /// Drops the clean ranges up to the one that starts at `first`.
    pub(super) fn evict(&mut self, first: Offset) {
        self.evict_while(|range| range.first.offset <= first);
    }

    /// Drops the clean ranges that hold nothing from `start` on.
    pub(super) fn evict_before(&mut self, start: Offset) {
        self.evict_while(|range| range.end.offset <= start);
    }

    fn evict_while(&mut self, is_due: impl Fn(&BatchRange) -> bool) {
        while self.0.pop_front_if(|entry| !entry.is_dirty() && is_due(&entry.range)).is_some() {}
        if self.0.len() <= self.0.capacity() / 4 {
            self.0.shrink_to(2 * self.0.len());
        }
    }
}
