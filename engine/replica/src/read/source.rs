//! What one partition has for one reader.

use skidway_protocol::ResponseError;
use skidway_protocol::fetch::{self, AbortedTransaction, EpochEnd};
use skidway_records::{LeaderEpoch, NodeId, Offset};

use super::request::{PartitionRead, ReadLimits};
use crate::partition::{Partition, read_error};

pub(super) struct Source<'a> {
    pub(super) partition: &'a Partition,
    pub(super) wanted: &'a PartitionRead,
    pub(super) limits: &'a ReadLimits,
}

enum ReadOutcome {
    Records,
    Diverged(LeaderEpoch, Offset),
    ReadFrom(NodeId),
}

impl Source<'_> {
    fn outcome(&self) -> Result<ReadOutcome, ResponseError> {
        let Self { partition, wanted, limits } = *self;
        let (log, offset) = (&partition.log, wanted.offset);
        partition.check_epoch(wanted.current_epoch)?;
        if partition.is_suspended() {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if partition.leadership().is_err() && !(limits.allows_followers && partition.is_following())
        {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if offset < log.start() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if let Some(last) = wanted.last_fetched_epoch {
            let (epoch, end) = log.end_of_epoch(last).ok_or(partition.past_the_end())?;
            if (epoch < last || end < offset) && partition.leadership().is_ok() {
                return Ok(ReadOutcome::Diverged(epoch, end));
            }
        }
        if offset > log.end() {
            return Err(partition.past_the_end());
        }
        let rack = limits.rack.as_deref();
        let nearer = rack.and_then(|rack| partition.follower_in_rack(rack, offset));
        Ok(nearer.map_or(ReadOutcome::Records, ReadOutcome::ReadFrom))
    }

    /// Whether `read` makes the consumer give up a position that a later leader may well have.
    pub(super) fn is_past_the_end(&self, read: &Result<fetch::Partition, ResponseError>) -> bool {
        match read {
            Ok(reply) => reply.diverging_epoch.is_some(),
            Err(ResponseError::OffsetOutOfRange) => {
                self.wanted.offset >= self.partition.log.start()
            }
            Err(_) => false,
        }
    }

    /// About how many bytes there are to read, or `None` if the answer cannot wait.
    pub(super) fn available(&self) -> Option<usize> {
        let Ok(ReadOutcome::Records) = self.outcome() else {
            return None;
        };
        let (from, to) = (self.wanted.offset, self.partition.readable(self.limits.read_committed));
        if from >= to {
            return Some(0);
        }
        let bytes = self.partition.log.bytes_between(from, to) as usize;
        Some(bytes.min(self.wanted.max_bytes).max(1))
    }

    pub(super) async fn read(
        &self,
        room: usize,
        at_least_one: bool,
    ) -> Result<fetch::Partition, ResponseError> {
        let (Self { partition, wanted, limits }, outcome) = (self, self.outcome()?);
        let (log, below) = (&partition.log, partition.readable(limits.read_committed));
        let mut reply = fetch::Partition {
            log_start_offset: log.start().0,
            aborted: limits.read_committed.then(Vec::new),
            ..fetch::Partition::empty(partition.id.index, 0)
        };
        let (from, max_bytes) = (wanted.offset, room.min(wanted.max_bytes));
        match outcome {
            ReadOutcome::ReadFrom(node) => reply.preferred_read_replica = Some(node.0),
            ReadOutcome::Diverged(epoch, end) => {
                let (epoch, end_offset) = (epoch.0, end.0);
                reply.diverging_epoch = Some(EpochEnd { epoch, end_offset });
            }
            ReadOutcome::Records if from >= below || max_bytes == 0 && !at_least_one => {}
            ReadOutcome::Records if limits.read_committed => {
                let read = log.read_committed(from, max_bytes, at_least_one);
                let read = partition.unless_suspended(read).await?;
                let (read, aborted) = read.map_err(read_error)?;
                let aborted = aborted.into_iter().map(|it| AbortedTransaction {
                    producer_id: it.producer.0,
                    first_offset: it.first.0,
                });
                (reply.records, reply.aborted) = (read.slices.into_vec(), Some(aborted.collect()));
            }
            ReadOutcome::Records => {
                let read = log.read(from, below, max_bytes, at_least_one);
                let read = partition.unless_suspended(read).await?;
                reply.records = read.map_err(read_error)?.slices.into_vec();
            }
        }
        if partition.is_suspended() {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        // Taken last, so that they cover the records even if the read had to wait.
        reply.high_watermark = log.high_watermark().0;
        reply.last_stable_offset = log.last_stable_offset().0;
        Ok(reply)
    }
}
