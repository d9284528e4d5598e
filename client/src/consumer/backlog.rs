//! The records of one partition that were fetched and not yet polled. Batches are checked,
//! decompressed and filtered during the poll, so the program reads them from the CPU's cache.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::task::Waker;

use bytes::{Buf, Bytes, BytesMut};
use skidway_records::{
    BatchError, BatchHeader, CheckedBatch, Codec, Codecs, HEADER_SIZE, InflateError, Marker,
    Outcome, ReadError,
};

use super::records::{RecordRange, Records, epoch_of};
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A poll opens no more batches once it has decompressed this many bytes.
const INFLATED_PER_POLL: usize = 8 << 20;

/// Small batches are decompressed into shared buffers of this size.
const ARENA_SIZE: usize = 64 << 10;

/// The next offset to read in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) offset: i64,
    /// The leader epoch of the previous record, used to detect truncation.
    pub(super) epoch: Option<i32>,
}

/// Shared by all parts of one fetch reply. Dropping the last wakes the task that fetches.
pub(super) struct ReplyGuard(pub(super) Waker);

impl Drop for ReplyGuard {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

/// A transaction whose records are to be skipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Aborted {
    pub(super) first_offset: i64,
    pub(super) producer_id: i64,
}

/// One partition's part of one fetch reply.
pub(super) struct CompletedFetch {
    batches: Bytes,
    /// The end offset of its last batch.
    end: i64,
    /// The aborted transactions not yet reached, latest first.
    aborted: Vec<Aborted>,
    /// The producers that are within an aborted transaction.
    aborting: BTreeSet<i64>,
    open: Option<OpenBatch>,
    _guard: Arc<ReplyGuard>,
}

/// The records of a batch that have not been handed out.
struct OpenBatch {
    header: BatchHeader,
    body: Bytes,
    left: i32,
    /// The lowest offset that the next record may have.
    floor: i64,
}

/// Collects the records of a poll. It is reused, to keep its buffers.
#[derive(Default)]
pub(super) struct PollBuilder {
    codecs: Codecs,
    arena: BytesMut,
    records: Records,
    limit: usize,
    inflated: usize,
}

#[derive(Default)]
pub(super) struct Backlog(VecDeque<CompletedFetch>);

impl PollBuilder {
    pub(super) fn begin(&mut self, limit: usize) {
        (self.limit, self.inflated) = (limit, 0);
    }

    pub(super) fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        let spent = self.inflated >= INFLATED_PER_POLL && self.has_records();
        self.records.len() >= self.limit || spent
    }

    pub(super) fn finish(&mut self) -> Records {
        std::mem::take(&mut self.records)
    }

    fn inflate(&mut self, batch: &CheckedBatch) -> Result<Bytes> {
        if batch.header().codec() == Codec::None {
            return Ok(batch.bytes().slice(HEADER_SIZE..));
        }
        let inflated = batch.inflated(&mut self.codecs);
        let inflated = inflated.map_err(|error| match error {
            ReadError::Inflate(InflateError::Missing(_)) => {
                Error::new(ErrorKind::Unsupported, error)
            }
            _ => damaged(batch.header(), error),
        })?;
        self.inflated += inflated.len();
        if inflated.len() > ARENA_SIZE / 4 {
            return Ok(Bytes::copy_from_slice(inflated));
        }
        if inflated.len() > self.arena.capacity() {
            self.arena.reserve(ARENA_SIZE);
        }
        self.arena.extend_from_slice(inflated);
        Ok(self.arena.split().freeze())
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The offset after its last record.
    pub(super) fn end(&self) -> Option<i64> {
        self.0.back().map(|chunk| chunk.end)
    }

    pub(super) fn push(&mut self, chunk: CompletedFetch) {
        self.0.push_back(chunk);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes records from the oldest fetch and moves `position` past them. Returns whether that
    /// fetch is used up, which ends the partition's turn. After an error, clear the backlog.
    pub(super) fn give(
        &mut self,
        partition: &TopicPartition,
        position: &mut Position,
        into: &mut PollBuilder,
    ) -> Result<bool> {
        let Some(chunk) = self.0.front_mut() else {
            return Ok(true);
        };
        while chunk.open.is_some() || !chunk.batches.is_empty() {
            if into.is_full() {
                return Ok(false);
            }
            if chunk.open.is_none() {
                chunk.open_next(position, into)?;
            }
            if let Some(open) = &mut chunk.open {
                open.give(partition, position, into)?;
                chunk.open.take_if(|open| open.left == 0);
            }
        }
        self.0.pop_front();
        Ok(true)
    }
}

impl CompletedFetch {
    /// Takes the whole batches that `bytes` begin with, which were fetched from `offset`.
    pub(super) fn new(
        mut bytes: Bytes,
        offset: i64,
        mut aborted: Vec<Aborted>,
        guard: &Arc<ReplyGuard>,
    ) -> Result<Self> {
        let (mut size, mut end) = (0, offset);
        // Kafka often ends a reply with a partial batch, so an error here is normal.
        let stop = loop {
            let found = bytes.len() - size;
            match BatchHeader::parse(&bytes[size..]) {
                Ok(header) if header.size() <= found => {
                    size += header.size();
                    end = end.max(header.end_offset().0);
                }
                Ok(header) => {
                    let needed = header.size();
                    break BatchError::Truncated { needed, found };
                }
                Err(error) => break error,
            }
        };
        if end == offset {
            let why = format!("the reply has no batch that reaches offset {offset}: {stop}");
            return Err(Error::new(ErrorKind::Corrupt, why));
        }
        bytes.truncate(size);
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        let _guard = Arc::clone(guard);
        Ok(Self { batches: bytes, end, aborted, aborting: BTreeSet::new(), open: None, _guard })
    }

    /// Opens the next batch, or moves `position` past it if it has nothing for the program.
    fn open_next(&mut self, position: &mut Position, builder: &mut PollBuilder) -> Result<()> {
        let header = BatchHeader::parse(&self.batches).expect("`new` parsed it");
        let batch = CheckedBatch::parse(self.batches.split_to(header.size()));
        let batch = batch.map_err(|error| damaged(&header, error))?;
        if header.base_offset().0 < 0 || header.last_offset_delta() < 0 || header.count() < 0 {
            return Err(damaged(&header, "its offsets or its count are negative"));
        }
        let hidden = self.is_aborted(&batch, &mut builder.codecs)? || header.is_control();
        if header.end_offset().0 <= position.offset {
            return Ok(());
        }
        if hidden || header.count() == 0 {
            *position = Position::after(&header);
            return Ok(());
        }
        self.open = Some(OpenBatch {
            header,
            body: builder.inflate(&batch)?,
            left: header.count(),
            floor: header.base_offset().0,
        });
        Ok(())
    }

    fn is_aborted(&mut self, batch: &CheckedBatch, codecs: &mut Codecs) -> Result<bool> {
        let header = batch.header();
        let is_reached = |next: &mut Aborted| next.first_offset <= header.last_offset().0;
        while let Some(reached) = self.aborted.pop_if(is_reached) {
            self.aborting.insert(reached.producer_id);
        }
        let producer = header.producer().map(|producer| producer.id.0);
        let Some(producer) = producer.filter(|id| self.aborting.contains(id)) else {
            return Ok(false);
        };
        if header.is_control() {
            let records = batch.records(codecs);
            let first = records.and_then(|mut records| records.next().transpose());
            let marker = first.map_err(|error| damaged(header, error))?;
            let marker = marker.as_ref().and_then(Marker::parse);
            if marker.is_some_and(|marker| marker.outcome == Outcome::Abort) {
                self.aborting.remove(&producer);
            }
        }
        Ok(header.is_transactional())
    }
}

impl OpenBatch {
    /// Checks and moves as many records as the poll has room for.
    fn give(
        &mut self,
        partition: &TopicPartition,
        position: &mut Position,
        into: &mut PollBuilder,
    ) -> Result<()> {
        let (header, room) = (&self.header, into.limit - into.records.len());
        let mut records = skidway_records::Records::counted(header, &self.body, self.left);
        let (mut start, mut count, last) = (0, 0, header.last_offset().0);
        while (count as usize) < room
            && let Some(record) = records.next()
        {
            let offset = record.map_err(|error| damaged(header, error))?.offset;
            if !(self.floor..=last).contains(&offset.0) {
                return Err(damaged(header, "its records' offsets are out of order"));
            }
            self.floor = (offset + 1).0;
            self.left -= 1;
            if offset.0 < position.offset {
                start = self.body.len() - records.rest().len();
            } else {
                count += 1;
            }
        }
        let size = self.body.len() - records.rest().len();
        if self.left == 0 && size < self.body.len() {
            return Err(damaged(header, "it has more records than its header states"));
        }
        // Compaction may have removed the last records, and the batch must not be fetched again.
        *position = Position::after(header);
        if self.left > 0 {
            position.offset = self.floor;
        }
        let mut body = self.body.split_to(size);
        body.advance(start);
        if count > 0 {
            into.records.push(RecordRange {
                partition: partition.clone(),
                header: *header,
                body,
                count,
                end: position.offset,
            });
        }
        Ok(())
    }
}

impl Position {
    /// A position whose previous record's leader epoch is unknown.
    pub(super) fn at(offset: i64) -> Self {
        Self { offset, epoch: None }
    }

    fn after(batch: &BatchHeader) -> Self {
        Self { offset: batch.end_offset().0, epoch: epoch_of(batch) }
    }
}

#[cold]
fn damaged(header: &BatchHeader, why: impl Display) -> Error {
    let (base, end) = (header.base_offset(), header.end_offset());
    let why = format!("cannot read the batch at offset {base}: {why}; to skip it, seek to {end}");
    Error::new(ErrorKind::Corrupt, why)
}

#[cfg(test)]
mod tests;
