//! Replacing damaged batches with another replica's.
//!
//! The damage is repaired in place. Cutting the log back and copying it again would lose records if
//! the other replica turned out to be damaged further on.

use std::cell::Cell;
use std::time::Duration;

use skidway_peer::{ConnectionError, PeerConnection, Purpose};
use skidway_records::{NodeId, Offset, PartitionId};
use skidway_shard::{ShardEnv, dial_broker};
use skidway_storage::{RepairBatches, RepairError, RepairSource};

use crate::partition::Partition;
use crate::rules::{
    FollowerState, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
};

const RETRY: Duration = Duration::from_secs(1);

/// Keeps trying the other replicas until the log has no damage left, or is no longer ours.
pub(crate) async fn repair(partition: &Partition) {
    let env = &partition.env;
    let mut failures = 0;
    loop {
        let replicas = &partition.assignment().replicas;
        if partition.log.damage().is_empty() || !replicas.contains(&env.node_id()) {
            return;
        }
        for &node in replicas.iter().filter(|&&node| node != env.node_id()) {
            if let Err(cause) = repair_from_node(env, partition, node).await {
                tracing::debug!(%node, %cause, "cannot fetch batches for a repair");
            }
        }
        let Some(damage) = partition.log.damage().pop() else {
            return tracing::info!(partition = partition.name(), "repaired from another replica");
        };
        // Nobody can supply what isn't committed, and followers can't get past it while we lead.
        failures += 1;
        let uncommitted = damage.end > partition.log.high_watermark();
        if failures > 2 && uncommitted && partition.leadership().is_ok() {
            partition.resign();
        }
        env.host.sleep(RETRY).await;
    }
}

async fn repair_from_node(
    env: &ShardEnv,
    partition: &Partition,
    node: NodeId,
) -> Result<(), ConnectionError> {
    // Only committed records are sure to be the same on every replica.
    let next_after = |tried: Option<Offset>| {
        let mut starts = partition.log.damage().into_iter().map(|damage| damage.start);
        let committed = partition.log.high_watermark();
        starts.find(|&start| Some(start) > tried && start < committed)
    };
    if next_after(None).is_none() {
        return Ok(());
    }
    let (connection, _) = dial_broker(env, Purpose::Replication, node).await?;
    let (broken, mut tried) = (Cell::new(None), None);
    let mut source = RepairSource::new(async |from, purged_below| {
        let fetched = fetch_batches(env, &connection, partition.id, from, purged_below).await;
        fetched.map_err(|cause| broken.set(Some(cause))).ok()
    });
    while let Some(from) = next_after(tried) {
        tried = Some(from);
        match partition.log.repair_from(from, &mut source).await {
            Ok(()) | Err(RepairError::NotSupplied | RepairError::Outdated) => {}
            Err(error) => {
                tracing::warn!(partition = partition.name(), %node, %error, "cannot repair with the batches of another replica");
            }
        }
        broken.take().map_or(Ok(()), Err)?;
    }
    Ok(())
}

async fn fetch_batches(
    env: &ShardEnv,
    connection: &PeerConnection,
    partition: PartitionId,
    from: Offset,
    purged_below: Offset,
) -> Result<RepairBatches, ConnectionError> {
    let request = ReplicationRequest {
        partition,
        round: Round::default(),
        action: ReplicationAction::RepairFetch(from, purged_below),
    };
    connection.queue(&ReplicationRequest::encode_all(&[request]), []);
    connection.flush().await?;
    let fetched = loop {
        let frame = connection.receive().await?;
        let reports = ReplicationReport::decode_all(&frame.header)?;
        if let Some(FollowerState::RepairData(purged_below)) =
            reports.first().map(|report| report.state)
        {
            break RepairBatches { batches: frame.payload, purged_below };
        }
    };
    let rate = env.view().settings.catch_up_rate;
    let due = env.node.catch_up.spend(env.host.now(), fetched.batches.len(), rate);
    env.host.clock.sleep_until(due).await;
    Ok(fetched)
}
