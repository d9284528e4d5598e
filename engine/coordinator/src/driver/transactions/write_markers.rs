//! Writing a marker to the partitions that this node leads.

use std::rc::Rc;

use futures::future::join_all;
use skidway_host::Instant;
use skidway_metadata::Topic;
use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, PartitionId, ValidBatch};
use skidway_replica::{Acks, Partition, TxnMarker, append_error};
use skidway_shard::PerShard;

use crate::driver::shard::ShardCoordinators;

/// Writes a marker to each of `partitions` that this node leads, in the leader epoch given with it.
/// An answer is `Ok` once its marker is below the high watermark. It is safe to repeat.
pub async fn write_markers(
    shard: &Rc<ShardCoordinators>,
    txn_marker: TxnMarker,
    partitions: Vec<(PartitionId, Option<LeaderEpoch>)>,
    deadline: Instant,
) -> Vec<Result<(), ResponseError>> {
    let mut answers = Vec::with_capacity(partitions.len());
    let mut by_shard = vec![Vec::new(); shard.env.node.shards.len()];
    for (place, (id, epoch)) in partitions.into_iter().enumerate() {
        let owner = shard.replicas.topics.owner(id);
        answers.push(owner.map(|owner| by_shard[owner].push((place, id, epoch))));
    }
    let asked = by_shard.into_iter().enumerate();
    let calls = asked.filter(|(_, it)| !it.is_empty()).map(|(owner, asked)| {
        shard.on(owner, move |shard| async move {
            let write = async |id, epoch| {
                shard.replicas.append_queue.admit(|| ()).await;
                let partition = shard.replicas.topics.here(id)?;
                partition.log.look_up(txn_marker.producer.id).await;
                partition.leadership()?;
                partition.check_epoch(epoch)?;
                write_marker(&shard, &partition, txn_marker).await
            };
            let writes = asked.into_iter().map(async |(place, id, epoch)| {
                let written = shard.env.host.before(deadline, write(id, epoch)).await;
                (place, written.unwrap_or(Err(ResponseError::RequestTimedOut)))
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
    shard: &Rc<ShardCoordinators>,
    partition: &Rc<Partition>,
    txn_marker: TxnMarker,
) -> Result<(), ResponseError> {
    if partition.internal {
        let is = |name| {
            shard.replicas.topics.named(name).is_ok_and(|it| it.metadata.id == partition.id.topic)
        };
        if is(Topic::CONSUMER_OFFSETS) {
            return crate::driver::groups::transactions::write_marker(
                shard,
                partition.id,
                txn_marker,
            )
            .await;
        } else if is(Topic::TRANSACTION_STATE) {
            return Err(ResponseError::InvalidTopicException);
        }
    }
    let leadership = partition.leadership_for(Acks::All)?;
    if !partition.judge_marker(&leadership, &txn_marker)? {
        return Ok(());
    }
    let batch = txn_marker.marker.to_batch(txn_marker.producer, shard.env.wall_clock());
    let end = partition.append_internal(&leadership, &ValidBatch::trusted(batch));
    leadership.pending_ack(Acks::All, end.map_err(|error| append_error(&error))?).await
}
