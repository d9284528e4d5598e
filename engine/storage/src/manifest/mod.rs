//! What a log holds, as a checkpoint records it. Nothing here does I/O.

mod aborted;
mod boundary;
mod epochs;
mod index;
mod producers;
mod segment;
mod transactions;

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{BatchHeader, Marker, Offset, Timestamp};

pub use aborted::AbortedTxn;
pub(crate) use aborted::{TXN_INDEX_FORMAT, TxnIndex, TxnIndexFile};
pub use boundary::BatchBoundary;
pub(crate) use boundary::MAX_POSITION;
pub(crate) use epochs::Epochs;
pub(crate) use index::INDEX_FORMAT;
pub use index::Index;
pub use producers::ProducerState;
pub(crate) use producers::{Producers, SPILL_FORMAT, SpillFile};
pub use segment::SegmentId;
pub(crate) use segment::{Damage, Segment};
pub use transactions::OpenTransaction;
pub(crate) use transactions::{Transactions, Uncertainty};

use crate::config::{LogConfig, millis};
use crate::decode::{Malformed, decode_list};
use crate::layout::LogName;

/// How far compaction has got in a log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CleanerState {
    /// The first dirty offset.
    pub(crate) to: Offset,
    /// Tombstones and markers before this may have been removed.
    pub(crate) purged_below: Offset,
    /// When all the tombstones and markers before `to` may be removed.
    pub(crate) purge_at: Option<Timestamp>,
    /// Tombstones and markers from here on stay, expired or not. A restart forgets it.
    pub(crate) held_from: Option<Offset>,
}

/// What [`Producers::decode`] and then [`Transactions::decode`] read.
pub(crate) fn encode_producers(producers: &Producers, transactions: &Transactions) -> Bytes {
    let mut out = Vec::new();
    producers.encode(&mut out);
    transactions.encode(&mut out);
    out.into_boxed_slice().into()
}

/// As [`encode_producers`], and then what a checkpoint says of the producers on disk.
fn encode_saved(producers: &Producers, transactions: &Transactions) -> Bytes {
    let mut out = Vec::new();
    producers.encode(&mut out);
    transactions.encode(&mut out);
    producers.encode_spill(&mut out);
    out.into_boxed_slice().into()
}

/// A log's end, and its producers and transactions at that offset. Recovery reads the log from
/// there.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) segment: Offset,
    pub(crate) end: BatchBoundary,
    producers: Bytes,
}

#[derive(Clone, Debug)]
pub(crate) struct LogManifest {
    pub(crate) name: LogName,
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) cleaned: CleanerState,
    /// Never empty. Each begins where the one before it ends, and the last takes the appends.
    pub(crate) segments: Vec<Segment>,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) aborted: TxnIndex,
    /// Recovery ignores the log's entries in the journal's rounds before this one.
    pub(crate) journal_floor: u64,
    /// The latest snapshot up to which the segment files are flushed.
    pub(crate) saved: Snapshot,
}

impl LogManifest {
    /// An empty log that begins with `segment`.
    pub(crate) fn new(name: LogName, segment: Segment) -> Self {
        let (producers, transactions) = Default::default();
        Self {
            name,
            start: segment.base,
            high_watermark: segment.base,
            cleaned: CleanerState::default(),
            saved: Snapshot {
                segment: segment.base,
                end: segment.end,
                producers: encode_saved(&producers, &transactions),
            },
            segments: vec![segment],
            epochs: Epochs::default(),
            producers,
            transactions,
            aborted: TxnIndex::default(),
            journal_floor: 0,
        }
    }

    #[inline]
    pub(crate) fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    #[inline]
    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    #[inline]
    pub(crate) fn end(&self) -> Offset {
        self.active().end.offset
    }

    /// The high watermark, within the log.
    #[inline]
    pub(crate) fn committed(&self) -> Offset {
        self.high_watermark.max(self.start).min(self.end())
    }

    pub(crate) fn last_stable_offset(&self) -> Offset {
        let undecided = self.transactions.first_undecided();
        undecided.map_or(self.committed(), |first| first.max(self.start).min(self.committed()))
    }

    pub(crate) fn size(&self) -> u64 {
        self.segments.iter().map(Segment::size).sum()
    }

    /// The number of the segment that holds `offset`, or of the nearest one.
    pub(crate) fn locate(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    /// The segment that holds `offset`, or the nearest one.
    pub(crate) fn segment(&self, offset: Offset) -> &Segment {
        &self.segments[self.locate(offset)]
    }

    pub(crate) fn segment_mut(&mut self, offset: Offset) -> &mut Segment {
        let number = self.locate(offset);
        &mut self.segments[number]
    }

    /// The segment with this `id`, unless it has been replaced or removed.
    pub(crate) fn unchanged(&mut self, id: SegmentId) -> Option<&mut Segment> {
        Some(self.segment_mut(id.base)).filter(|segment| segment.version == id.version)
    }

    pub(crate) fn damage(&self) -> impl Iterator<Item = &Damage> {
        let all = self.segments.iter().flat_map(|segment| &segment.damage);
        all.filter(|damage| damage.to.offset > self.start)
    }

    pub(crate) fn roll(&mut self, version: u64) {
        let stable = self.transactions.stable_at(self.end());
        self.segments.push(Segment { stable, ..Segment::new(self.end(), version) });
    }

    /// Adds a batch that starts at the end, and the `marker` that it holds.
    #[inline]
    pub(crate) fn push(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now: Timestamp,
        index_interval: u64,
    ) {
        self.producers.record(header, marker, now);
        if header.is_transactional() {
            self.aborted.recent.extend(self.transactions.record(header, marker));
        }
        self.active_mut().push(header, now, index_interval);
    }

    /// Ends the log at `end` in the segment at `base`, and returns the segments after that one.
    pub(crate) fn truncate(
        &mut self,
        base: Offset,
        end: BatchBoundary,
        version: u64,
    ) -> Vec<Segment> {
        let removed = self.segments.split_off(self.locate(base) + 1);
        self.active_mut().truncate(end, version);
        self.start = self.start.min(end.offset);
        self.high_watermark = self.high_watermark.min(end.offset);
        self.cleaned.to = self.cleaned.to.min(end.offset);
        self.epochs.truncate(end.offset);
        self.producers.truncate(end.offset);
        self.transactions.truncate(end.offset, self.active().stable);
        self.aborted.truncate(end.offset);
        removed
    }

    /// Where the log would start if retention took all that it may.
    pub(crate) fn retained_from(&self, now: Timestamp, config: &LogConfig) -> Offset {
        let mut size = self.size();
        let expired = self.segments.iter().take_while(|segment| {
            size -= segment.size();
            let age = now.0.saturating_sub(segment.latest_time().0);
            segment.end.offset <= self.start
                || segment.end.offset <= self.high_watermark
                    && (config.retention.is_some_and(|limit| age > millis(limit))
                        || config.retention_bytes.is_some_and(|limit| size >= limit))
        });
        expired.last().map_or(self.start, |segment| segment.end.offset).max(self.start)
    }

    /// How many segments lie wholly before both the start and the saved snapshot.
    pub(crate) fn expired(&self) -> usize {
        self.locate(self.start.min(self.saved.segment))
    }

    pub(crate) fn remove_expired(&mut self) -> Vec<Segment> {
        let removed = self.segments.drain(..self.expired()).collect();
        self.epochs.trim(self.segments[0].base);
        removed
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            segment: self.active().base,
            end: self.active().end,
            producers: encode_saved(&self.producers, &self.transactions),
        }
    }

    /// Writes the log as far as its saved snapshot, but with every epoch.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let directory = self.name.directory();
        out.put_u8(directory.len() as u8);
        out.put_slice(directory.as_bytes());
        out.put_i64_le(self.start.0);
        out.put_i64_le(self.high_watermark.0);
        out.put_i64_le(self.cleaned.to.0);
        out.put_i64_le(self.cleaned.purged_below.0);
        out.put_i64_le(Timestamp::to_wire(self.cleaned.purge_at));
        out.put_u64_le(self.journal_floor);
        self.epochs.encode(out);
        let last = self.locate(self.saved.segment);
        out.put_u32_le(last as u32 + 1);
        for segment in &self.segments[..last] {
            segment.encode(segment.end, out);
        }
        self.segments[last].encode(self.saved.end, out);
        out.put_slice(&self.saved.producers);
        self.aborted.encode(self.saved.end.offset, out);
        let straddled = self.segments[..=last].iter().filter(|it| it.stable < it.base);
        out.put_u32_le(straddled.clone().count() as u32);
        for segment in straddled {
            out.put_i64_le(segment.base.0);
            out.put_i64_le(segment.stable.0);
        }
    }

    /// Reads a log from a checkpoint of this `version`.
    pub(crate) fn decode(bytes: &mut Bytes, version: u32) -> Result<Self, Malformed> {
        let mut directory = vec![0; bytes.try_get_u8()?.into()];
        bytes.try_copy_to_slice(&mut directory)?;
        let name = str::from_utf8(&directory).ok().and_then(LogName::parse);
        let mut manifest = Self {
            start: Offset(bytes.try_get_i64_le()?),
            high_watermark: Offset(bytes.try_get_i64_le()?),
            cleaned: CleanerState {
                to: Offset(bytes.try_get_i64_le()?),
                purged_below: Offset(bytes.try_get_i64_le()?),
                purge_at: Timestamp::from_wire(bytes.try_get_i64_le()?),
                held_from: None,
            },
            journal_floor: bytes.try_get_u64_le()?,
            epochs: Epochs::decode(bytes)?,
            segments: decode_list(bytes, |bytes| Segment::decode(bytes, version))?,
            producers: Producers::decode(bytes)?,
            transactions: Transactions::decode(bytes)?,
            ..Self::new(name.ok_or(Malformed)?, Segment::new(Offset(0), 0))
        };
        if version >= 2 {
            manifest.producers.decode_spill(bytes)?;
        }
        manifest.aborted = TxnIndex::decode(bytes)?;
        if !manifest.is_consistent() {
            return Err(Malformed);
        }
        for _ in 0..bytes.try_get_u32_le()? {
            let segment = manifest.segment_mut(Offset(bytes.try_get_i64_le()?));
            segment.stable = Offset(bytes.try_get_i64_le()?);
        }
        manifest.saved = manifest.snapshot();
        Ok(manifest)
    }

    /// Whether a reader can get from the start to the end. It would loop for ever at an offset that
    /// no segment holds, or if the files of aborted transactions were out of order.
    fn is_consistent(&self) -> bool {
        let (segments, index_files) = (&self.segments, &self.aborted.index_files);
        segments.first().is_some_and(|first| (Offset(0)..=self.start).contains(&first.base))
            && segments.iter().all(|it| it.base <= it.end.offset)
            && segments.array_windows().all(|[one, next]| one.end.offset == next.base)
            && index_files.is_sorted_by_key(|index_file| index_file.end)
    }
}
