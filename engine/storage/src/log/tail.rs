//! The newest batches of a log, in the chunks that they were first copied into.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use skidway_host::Charge;
use skidway_records::{BatchHeader, Offset};

use crate::batch_range::BatchRange;
use crate::env::StoreEnv;
use crate::env::cache::Cache;
use crate::manifest::Segment;

/// The chunks that all logs are filling add up to about this much, or to an eighth of the dirty
/// memory. With many partitions the chunks are therefore small, and little memory is unused.
const TOTAL_OPEN_CHUNK_BYTES: usize = 32 << 20;

struct TailRange {
    range: BatchRange,
    /// Counts it as dirty or as clean.
    _charge: Charge,
    dirty: bool,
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
        let fits = |entry: &&mut TailRange| {
            entry.range.segment == segment.base && entry.range.remaining() >= size
        };
        if let Some(entry) = self.0.back_mut().filter(fits) {
            if !entry.dirty {
                (entry.dirty, entry._charge) = (true, cache.dirty.charge(entry.range.capacity()));
            }
            entry.range.push(header, body);
            return false;
        }
        let doubled = self.0.back().map_or(0, |entry| 2 * entry.range.capacity());
        let share = TOTAL_OPEN_CHUNK_BYTES.min(env.dirty_limit() / 8) / env.drain.busy_logs();
        let wanted = doubled.min(share).min(env.config.chunk_bytes);
        // Batches tend to be of one size, and a whole number of them wastes least.
        let capacity = (wanted - wanted % size).max(size);
        env.note_load();
        let mut range =
            BatchRange::with_capacity(segment.base, segment.end, capacity, &cache.memory);
        range.push(header, body);
        let _charge = cache.dirty.charge(range.capacity());
        self.0.push_back(TailRange { range, _charge, dirty: true });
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
        let mut ranges = self.0.range(self.0.partition_point(is_before)..);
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

    /// Counts the ranges up to `stored` as clean, and reports the first offset of each.
    pub(super) fn clean(&mut self, stored: Offset, cache: &Cache, mut report: impl FnMut(Offset)) {
        let first = self.0.partition_point(|entry| !entry.dirty);
        let ranges = self.0.range_mut(first..);
        for entry in ranges.take_while(|entry| entry.range.end.offset <= stored) {
            (entry.dirty, entry._charge) = (false, cache.clean.charge(entry.range.capacity()));
            report(entry.range.first.offset);
        }
    }

    /// Drops the clean ranges up to the one that starts at `first`.
    pub(super) fn evict(&mut self, first: Offset) {
        let is_due = |entry: &mut TailRange| !entry.dirty && entry.range.first.offset <= first;
        while self.0.pop_front_if(is_due).is_some() {}
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }
}
