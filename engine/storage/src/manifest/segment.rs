//! What is known of one segment file without reading it.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{BatchHeader, Offset, Timestamp};

use super::boundary::BatchBoundary;
use super::index::Index;
use crate::decode::{Malformed, decode_list};

/// Names the bytes of one segment of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentId {
    /// Its first offset.
    pub base: Offset,
    /// A random number that changes when the segment is truncated, compacted or repaired.
    pub version: u64,
}

/// Flushed batches that cannot be read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    pub(crate) from: BatchBoundary,
    pub(crate) to: BatchBoundary,
}

impl Damage {
    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.from.offset..self.to.offset
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) base: Offset,
    pub(crate) end: BatchBoundary,
    /// Random, and changed whenever bytes are replaced, so that no stale index or handle is used.
    pub(crate) version: u64,
    /// The largest timestamp in its first batch, or -1.
    pub(crate) first_timestamp: Timestamp,
    /// By this node's clock.
    pub(crate) first_append: Timestamp,
    pub(crate) last_append: Timestamp,
    /// No transaction that was undecided at its base began before this.
    pub(crate) stable: Offset,
    /// In order, and not overlapping.
    pub(crate) damage: Vec<Damage>,
    pub(crate) index: Index,
}

impl Segment {
    /// An empty one. It has no file yet.
    pub(crate) fn new(base: Offset, version: u64) -> Self {
        Self {
            base,
            end: BatchBoundary::first(base),
            version,
            first_timestamp: Timestamp(-1),
            first_append: Timestamp(0),
            last_append: Timestamp(0),
            stable: base,
            damage: Vec::new(),
            index: Index::default(),
        }
    }

    pub(crate) fn id(&self) -> SegmentId {
        SegmentId { base: self.base, version: self.version }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.end.offset == self.base
    }

    pub(crate) fn size(&self) -> u64 {
        self.end.position
    }

    /// The time that retention uses.
    pub(crate) fn latest_time(&self) -> Timestamp {
        Timestamp::from_wire(self.end.max_timestamp.0).unwrap_or(self.last_append)
    }

    /// The milliseconds that it would span with a batch whose largest timestamp is `next`. Without
    /// timestamps on both sides, that is its age.
    #[inline]
    pub(crate) fn span(&self, next: Option<Timestamp>, now: Timestamp) -> i64 {
        match next.filter(|_| self.first_timestamp.0 >= 0) {
            Some(next) => next.0.saturating_sub(self.first_timestamp.0),
            None => now.0.saturating_sub(self.first_append.0),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, header: &BatchHeader, now: Timestamp, index_interval: u64) {
        if self.is_empty() {
            (self.first_timestamp, self.first_append) = (header.max_timestamp(), now);
        }
        self.last_append = now;
        self.index.note(self.end, index_interval);
        self.end = self.end.after(header);
    }

    /// Ends it at `end`, as a new `version`.
    pub(crate) fn truncate(&mut self, end: BatchBoundary, version: u64) {
        (self.end, self.version) = (end, version);
        self.damage.retain(|damage| damage.from.offset < end.offset);
        self.index.truncate(end.position);
    }

    /// The first damage that ends after `offset`.
    pub(crate) fn damage_from(&self, offset: Offset) -> Option<Damage> {
        self.damage.iter().find(|damage| damage.to.offset > offset).copied()
    }

    pub(crate) fn add_damage(&mut self, damage: Damage) {
        self.damage.push(damage);
        self.damage.sort_by_key(|damage| damage.from.offset);
    }

    /// A segment for what follows `boundary`, if anything does.
    pub(crate) fn rest_after(&self, boundary: BatchBoundary, version: u64) -> Option<Self> {
        let shift = |other: BatchBoundary| BatchBoundary {
            position: other.position - boundary.position,
            ..other
        };
        let later = self.damage.iter().filter(|damage| damage.from.offset >= boundary.offset);
        (boundary.offset < self.end.offset).then(|| Self {
            end: shift(self.end),
            first_timestamp: self.first_timestamp,
            first_append: self.first_append,
            last_append: self.last_append,
            stable: self.stable,
            damage: later
                .map(|damage| Damage { from: shift(damage.from), to: shift(damage.to) })
                .collect(),
            ..Self::new(boundary.offset, version)
        })
    }

    /// Ends its bytes at `good`, as `version`. The offsets from there up to `end` are lost.
    pub(crate) fn end_with_loss(&mut self, good: BatchBoundary, end: Offset, version: u64) {
        let to = BatchBoundary {
            offset: end,
            max_timestamp: good.max_timestamp.max(self.end.max_timestamp),
            ..good
        };
        self.truncate(to, version);
        self.damage.retain(|damage| damage.to.offset < end);
        self.damage.extend((good.offset < end).then_some(Damage { from: good, to }));
    }

    /// Writes it as it was when it ended at `end`. The manifest writes `stable`, which seldom
    /// differs from `base`.
    pub(super) fn encode(&self, end: BatchBoundary, out: &mut Vec<u8>) {
        out.put_i64_le(self.base.0);
        end.encode(out);
        out.put_u64_le(self.version);
        out.put_i64_le(self.first_append.0);
        out.put_i64_le(self.last_append.0);
        out.put_i64_le(self.first_timestamp.0);
        let count = self.damage.partition_point(|damage| damage.from.offset < end.offset);
        out.put_u32_le(count as u32);
        for &Damage { from, to } in &self.damage[..count] {
            from.encode(out);
            if to.offset < end.offset { to } else { end }.encode(out);
        }
    }

    pub(super) fn decode(bytes: &mut Bytes, format: u32) -> Result<Self, Malformed> {
        let base = Offset(bytes.try_get_i64_le()?);
        Ok(Self {
            base,
            end: BatchBoundary::decode(bytes)?,
            version: bytes.try_get_u64_le()?,
            first_append: Timestamp(bytes.try_get_i64_le()?),
            last_append: Timestamp(bytes.try_get_i64_le()?),
            first_timestamp: Timestamp(if format >= 2 { bytes.try_get_i64_le()? } else { -1 }),
            stable: base,
            damage: decode_list(bytes, |bytes| {
                let (from, to) = (BatchBoundary::decode(bytes)?, BatchBoundary::decode(bytes)?);
                Ok(Damage { from, to })
            })?,
            index: Index::on_disk(),
        })
    }
}
