//! A page of a partition's records.
//!
//! The partition's shard only hands out slices of its log, a [`Chunk`] at a time. The report's own
//! background task looks into them, a batch at a time.

mod chunk;
mod decoder;

use std::ops::Range;
use std::rc::Rc;

use skidway_protocol::ResponseError::{self, InvalidRequest, UnknownTopicOrPartition};
use skidway_records::{Offset, PartitionId, Timestamp};
use skidway_replica::Partition;
use skidway_report::ReportError;
use skidway_report::records::{Position, RecordReport, RecordsQuery, RecordsReport};
use skidway_security::acl::Operation::Read;

use self::chunk::{CHUNK_BYTES, Chunk};
use self::decoder::{Decoder, Keep};
use super::{Answer, MAX_ROWS, require};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

const MAX_SHOWN_BYTES: usize = 256 << 10;
const MAX_SCANNED_BYTES: usize = 16 << 20;
const MAX_FILTER_BYTES: usize = 1024;

/// The least that a read counts as, which bounds the number of reads.
const READ_COST: usize = 16 << 10;

/// The bytes that are looked at between two turns for other tasks.
const STEP_BYTES: usize = 16 << 10;

impl Answer for RecordsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<RecordsReport, ReportError> {
        require(access, Read, Resource::Topic(&self.topic))?;
        if self.filter.len() > MAX_FILTER_BYTES {
            let message = format!("a filter may have at most {MAX_FILTER_BYTES} bytes");
            return Err(ReportError::new(InvalidRequest, message));
        }
        let topic = shard.replicas.topics.named(&self.topic).map_err(explain)?;
        let limit = self.limit.clamp(1, MAX_ROWS);
        let mut pager = Pager {
            shard,
            id: topic.partition_id(self.partition),
            decoder: Decoder::new(&self.filter, self.shown_bytes.min(MAX_SHOWN_BYTES) / limit),
            limit,
            budget: self.scanned_bytes.min(MAX_SCANNED_BYTES),
            spent: 0,
            next_pause: STEP_BYTES,
            records: Vec::new(),
        };
        pager.page(self.position).await.map_err(explain)
    }
}

fn explain(error: ResponseError) -> ReportError {
    let message = match error {
        UnknownTopicOrPartition => "there is no such topic or partition".into(),
        ResponseError::NotLeaderOrFollower => "it does not lead the partition now".into(),
        ResponseError::OffsetOutOfRange => "the records were deleted while they were read".into(),
        ResponseError::KafkaStorageError => "the records cannot be read from its disk".into(),
        other => other.to_string(),
    };
    ReportError::new(error, message)
}

struct Pager<'a> {
    shard: &'a Shard,
    id: PartitionId,
    decoder: Decoder<'a>,
    limit: usize,
    budget: usize,
    /// The bytes read and inflated.
    spent: usize,
    next_pause: usize,
    /// In the order in which they were found.
    records: Vec<RecordReport>,
}

impl Pager<'_> {
    async fn page(&mut self, position: Position) -> Result<RecordsReport, ResponseError> {
        let log = self.on_partition((), chunk::bounds).await?;
        let within = |offset| Offset(offset).min(log.end).max(log.start);
        let page = match position {
            Position::Offset(offset) => self.forward(within(offset)..log.end).await?,
            Position::Time(time) => {
                let found = self.on_partition(Timestamp(time), chunk::offset_at).await?;
                self.forward(found.map_or(log.end, |it| within(it.0))..log.end).await?
            }
            Position::Before(offset) => self.backward(log.start..within(offset)).await?,
        };
        Ok(RecordsReport {
            start: log.start.0,
            end: log.end.0,
            from: page.start.0,
            to: page.end.0,
            records: std::mem::take(&mut self.records),
        })
    }

    /// Takes the first records among `offsets`, and gives the offsets that it has covered.
    async fn forward(&mut self, offsets: Range<Offset>) -> Result<Range<Offset>, ResponseError> {
        let mut next = offsets.start;
        while next < offsets.end {
            let chunk = self.read(next).await?;
            for index in 0..chunk.batches.len() {
                if let Some(last) = self.take(&chunk, index, next..offsets.end, Keep::First).await {
                    return Ok(offsets.start..last + 1);
                }
                next = chunk.batches[index].header.end_offset().min(offsets.end).max(next);
                if self.is_spent() {
                    return Ok(offsets.start..next);
                }
            }
            if chunk.end <= chunk.from {
                break;
            }
            next = chunk.end.min(offsets.end);
        }
        Ok(offsets.start..next)
    }

    /// Takes the last records among `offsets`, and gives the offsets that it has covered.
    ///
    /// A log is read only forwards, and compaction leaves gaps of any size. So this guesses how far
    /// back one chunk reaches, and corrects the guess by halves.
    async fn backward(&mut self, offsets: Range<Offset>) -> Result<Range<Offset>, ResponseError> {
        let (mut before, mut span) = (offsets.end, self.limit as i64);
        'chunks: while before > offsets.start {
            let from = (before + -span).max(offsets.start);
            let chunk = self.read(from).await?;
            if chunk.end < before && chunk.end > from {
                span = ((before - from) / 2).min(before - chunk.end).max(1);
                continue;
            }
            let wanted = chunk.batches.partition_point(|it| it.header.base_offset() < before);
            let size: usize = chunk.batches[..wanted].iter().map(|it| it.bytes.len()).sum();
            for index in (0..wanted).rev() {
                if let Some(first) =
                    self.take(&chunk, index, offsets.start..before, Keep::Last).await
                {
                    before = first;
                    break 'chunks;
                }
                before = chunk.batches[index].header.base_offset().max(offsets.start);
                if self.is_spent() {
                    break 'chunks;
                }
            }
            before = before.min(from);
            if self.is_spent() {
                break;
            }
            if size < CHUNK_BYTES / 2 {
                span = span.saturating_mul(2);
            }
        }
        self.records.reverse();
        Ok(before..offsets.end)
    }

    /// Adds records of one batch. If that fills the page, it gives the offset of the last one added.
    async fn take(
        &mut self,
        chunk: &Chunk,
        index: usize,
        offsets: Range<Offset>,
        keep: Keep,
    ) -> Option<Offset> {
        let (batch, room) = (&chunk.batches[index], self.limit - self.records.len());
        let (found, cost) = self.decoder.decode(batch, chunk.kind_of(batch), offsets, keep, room);
        self.records.extend(found);
        self.spent += cost;
        if self.spent >= self.next_pause {
            self.next_pause = self.spent + STEP_BYTES;
            self.shard.env.host.system.yield_now().await;
        }
        self.records.last().filter(|_| self.records.len() == self.limit).map(|it| Offset(it.offset))
    }

    fn is_spent(&self) -> bool {
        self.spent >= self.budget
    }

    async fn read(&mut self, from: Offset) -> Result<Chunk, ResponseError> {
        self.shard.env.host.system.yield_now().await;
        let chunk = self.on_partition(from, Chunk::read).await?;
        self.spent += chunk.batches.iter().map(|it| it.bytes.len()).sum::<usize>().max(READ_COST);
        Ok(chunk)
    }

    async fn on_partition<Q, R, F>(
        &self,
        request: Q,
        answer: fn(Rc<Partition>, Q) -> F,
    ) -> Result<R, ResponseError>
    where
        Q: Clone + Send + 'static,
        R: Send + 'static,
        F: Future<Output = Result<R, ResponseError>> + 'static,
    {
        self.shard.replicas.on_partitions(vec![Ok((self.id, request))], answer).await.remove(0)
    }
}
