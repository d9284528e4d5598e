//! Opening and ending transactions in a partition, as its leader.

use std::rc::Rc;

use futures::future::join_all;
use skidway_host::Instant;
use skidway_metadata::Topic;
use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, Marker, PartitionId, Producer, ValidBatch};
use skidway_storage::AppendError;

use super::produce::append_error;
use super::{Acks, CoordinatorStamp, Leadership, Partition, VerificationGuard};
use crate::shard::Shard;

/// The order to end a producer's transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TxnMarker {
    pub(crate) producer: Producer,
    pub(crate) marker: Marker,
    /// Whether this end raised the producer's epoch, so that its next transaction runs at this one.
    pub(crate) bumped: bool,
    /// With the marker's coordinator epoch, its [`CoordinatorStamp`]. An operator's order has none.
    pub(crate) serial: Option<u64>,
}

impl Partition {
    /// Whether a batch of `producer` belongs to a transaction that is open here already.
    pub(crate) fn continues_transaction(&self, producer: Producer) -> bool {
        let open = self.log.open_transaction(producer.id);
        open.is_some_and(|open| open.epoch == producer.epoch) && !self.log.doubts_transactions()
    }

    /// Whether the log has seen a later epoch of `producer`.
    pub(crate) fn has_fenced(&self, producer: Producer) -> bool {
        (self.log.producer(producer.id)).is_some_and(|known| known.epoch > producer.epoch)
    }

    /// Decides whether a transaction may still open here, which the coordinator said at `stamp`.
    /// Append its batch before yielding.
    pub(crate) fn admit(
        &self,
        guard: &VerificationGuard,
        stamp: CoordinatorStamp,
    ) -> Result<(), ResponseError> {
        if !guard.is_from(self.leadership()?.verifications()) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        let known = self.log.producer(guard.producer());
        if known.and_then(|it| it.coordinator_epoch) > Some(stamp.coordinator_epoch) {
            // It spoke without knowing that it had been replaced.
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        match guard.verify(stamp) {
            true => Ok(()),
            false => Err(ResponseError::InvalidTxnState),
        }
    }

    /// Decides on a marker: refused, to be appended before yielding, or else the late copy of one
    /// that is committed.
    pub(crate) fn judge_marker(
        &self,
        leadership: &Leadership,
        txn_marker: &TxnMarker,
    ) -> Result<bool, ResponseError> {
        let (Producer { id, epoch }, coordinator_epoch) =
            (txn_marker.producer, txn_marker.marker.coordinator_epoch);
        if self.log.needs_lookup(id) {
            return Err(append_error(&AppendError::NeedsLookup(id)));
        }
        let (known, open) = (self.log.producer(id), self.log.open_transaction(id));
        // A marker that was cut leaves the producer's epoch ahead of its transaction's.
        let current = open.map(|open| open.epoch).or(known.map(|it| it.epoch));
        if current > Some(epoch) {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        if known.and_then(|it| it.coordinator_epoch) > Some(coordinator_epoch) {
            return Err(ResponseError::TransactionCoordinatorFenced);
        }
        if txn_marker.bumped && open.is_some_and(|open| open.epoch == epoch) {
            return Ok(false);
        }
        let stamp = txn_marker.serial.map(|serial| CoordinatorStamp {
            coordinator_epoch,
            serial,
        });
        Ok(stamp.is_none_or(|stamp| leadership.verifications().end(id, stamp)))
    }
}

/// Writes a marker to each of `partitions` that this node leads, in the leader epoch given with it.
/// An answer is `Ok` once its marker is below the high watermark. It is safe to repeat.
pub(crate) async fn write_markers(
    shard: &Rc<Shard>,
    txn_marker: TxnMarker,
    partitions: Vec<(PartitionId, Option<LeaderEpoch>)>,
    deadline: Instant,
) -> Vec<Result<(), ResponseError>> {
    let mut answers = Vec::with_capacity(partitions.len());
    let mut by_shard = vec![Vec::new(); shard.node.shards.len()];
    for (place, (id, epoch)) in partitions.into_iter().enumerate() {
        let owner = shard.topics.owner(id);
        answers.push(owner.map(|owner| by_shard[owner].push((place, id, epoch))));
    }
    let asked = by_shard.into_iter().enumerate();
    let calls = asked
        .filter(|(_, it)| !it.is_empty())
        .map(|(owner, asked)| {
            shard.on(owner, move |shard| async move {
                let write = async |id, epoch| {
                    shard.append_queue.admit(&shard, || ()).await;
                    let partition = shard.topics.here(id)?;
                    partition.log.look_up(txn_marker.producer.id).await;
                    partition.leadership()?;
                    partition.check_epoch(epoch)?;
                    write_marker(&shard, &partition, txn_marker).await
                };
                let writes = asked.into_iter().map(async |(place, id, epoch)| {
                    let written = shard.host.before(deadline, write(id, epoch)).await;
                    (
                        place,
                        written.unwrap_or(Err(ResponseError::RequestTimedOut)),
                    )
                });
                join_all(writes).await
            })
        });
    for (place, answer) in join_all(calls).await.into_iter().flatten() {
        answers[place] = answer;
    }
    answers
}

async fn write_marker(
    shard: &Rc<Shard>,
    partition: &Rc<Partition>,
    txn_marker: TxnMarker,
) -> Result<(), ResponseError> {
    if partition.internal {
        let is =
            |name| (shard.topics.named(name)).is_ok_and(|it| it.metadata.id == partition.id.topic);
        if is(Topic::CONSUMER_OFFSETS) {
            return crate::groups::write_marker(shard, partition.id, txn_marker).await;
        } else if is(Topic::TRANSACTION_STATE) {
            return Err(ResponseError::InvalidTopicException);
        }
    }
    let leadership = partition.leadership_for(Acks::All)?;
    if !partition.judge_marker(&leadership, &txn_marker)? {
        return Ok(());
    }
    let batch = txn_marker
        .marker
        .to_batch(txn_marker.producer, shard.wall_clock());
    let end = partition.append_internal(shard, &leadership, &ValidBatch::trusted(batch));
    leadership
        .pending_ack(Acks::All, end.map_err(|error| append_error(&error))?)
        .await
}
