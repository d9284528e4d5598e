//! Offsets that are committed in transactions, and the markers that decide them.
//!
//! Both go through the group coordinator's writer, so that the log has them in the order in which the
//! rules saw them.

use std::rc::Rc;

use futures::future::join;
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{PartitionId, Producer};
use skidway_replica::TxnMarker;

use super::GroupCoordinator;
use super::outcome::GroupResult;
use crate::driver::active::RequestKind;
use crate::driver::routing::on_coordinator;
use crate::driver::shard::ShardCoordinators;
use crate::driver::transactions::add_partitions::add_partitions_to_txn;
use crate::{Context, Coordinator};

/// The transaction that offsets are part of.
pub struct Transaction {
    /// The transactional id.
    pub id: StrBytes,
    /// The producer that holds that id.
    pub producer: Producer,
    /// Whether the group's partition joins it by itself, as in KIP-890.
    pub adds_partition: bool,
}

/// As [`ask_group`](super::ask_group), once the group's partition is known to be in `transaction`.
pub async fn ask_group_in_transaction<R: GroupResult>(
    shard: &Rc<ShardCoordinators>,
    group: StrBytes,
    transaction: Transaction,
    job: impl FnOnce(&mut Coordinator, Context, &str) -> R + Send + 'static,
) -> Result<R, ResponseError> {
    let ask = move |shard: Rc<ShardCoordinators>,
                    coordinator: GroupCoordinator,
                    group: StrBytes| async move {
        coordinator.admit(RequestKind::Write)?;
        let (partition, producer) = (&coordinator.writer.partition, transaction.producer);
        let guard = coordinator.writer.leadership.verifications().ask(producer.id);
        let deadline = shard.env.host.now() + shard.env.settings.offsets_commit_timeout;
        let (id, add) = (&transaction.id, transaction.adds_partition);
        let added = add_partitions_to_txn(&shard, id, producer, vec![partition.id], add, deadline);
        // The guard hears of later markers, and the log must know of the earlier ones.
        let logged = coordinator.writer.committed(coordinator.look(|it| it.last_marker)?);
        let (mut stamps, logged) = join(added, logged).await;
        let stamp = stamps.remove(0)?;
        logged?;
        shard.env.host.before(deadline, partition.log.look_up(producer.id)).await;
        if partition.log.needs_lookup(producer.id) {
            return Err(ResponseError::CoordinatorLoadInProgress);
        }
        coordinator.admit(RequestKind::Write)?;
        if partition.has_fenced(producer) {
            return Err(ResponseError::ProducerFenced);
        }
        partition.admit(&guard, stamp)?;
        let result = coordinator.with(&shard, |it, cx| job(&mut it.rules, cx, &group))?;
        drop(guard);
        coordinator.committed(&group).await?;
        if result.has_final_refusal() {
            coordinator.confirm().await?;
        }
        Ok(result)
    };
    on_coordinator(shard, group, ask).await
}

/// Writes a marker to `partition` of `__consumer_offsets`, and completes once it is committed.
pub(crate) async fn write_marker(
    shard: &Rc<ShardCoordinators>,
    partition: PartitionId,
    txn_marker: TxnMarker,
) -> Result<(), ResponseError> {
    let write = async {
        let coordinator = shard.groups.active.get(partition)?;
        coordinator.admit(RequestKind::Write)?;
        let writer = &coordinator.writer;
        if !(writer.partition).judge_marker(&writer.leadership, &txn_marker)? {
            return Ok(());
        }
        let round = coordinator.with(shard, |it, cx| {
            it.last_marker = it.rules.end_transaction(cx, txn_marker.producer, txn_marker.marker);
            it.last_marker
        })?;
        writer.committed(round).await
    };
    write.await.map_err(|error| match error {
        ResponseError::NotCoordinator
        | ResponseError::CoordinatorNotAvailable
        | ResponseError::CoordinatorLoadInProgress => ResponseError::NotLeaderOrFollower,
        error => error,
    })
}
