//! Replacing damaged batches with another replica's.
//!
//! The damage is mended in place. Cutting the log back and copying it again would lose records if
//! the other replica turned out to be damaged further on.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use skidway_peer::Purpose;
use skidway_records::{NodeId, Offset, PartitionId};
use skidway_replica::rules::{
    FollowerState, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
};
use skidway_storage::{Lender, Loan, RepairError};

use crate::partition::{Partition, read_error};
use crate::shard::Shard;
use crate::wire::{ConnectionError, FULL_PAYLOAD, Wire};

const RETRY: Duration = Duration::from_secs(1);

/// Keeps trying the other replicas until the log has no damage left, or is no longer ours.
pub(crate) async fn repair(shard: &Rc<Shard>, partition: &Partition) {
    let mut failures = 0;
    loop {
        let replicas = &partition.assignment().replicas;
        if partition.log.damage().is_empty() || !replicas.contains(&shard.node_id()) {
            return;
        }
        for &node in replicas.iter().filter(|&&node| node != shard.node_id()) {
            if let Err(cause) = repair_from_node(shard, partition, node).await {
                tracing::debug!(%node, %cause, "cannot borrow batches");
            }
        }
        let Some(damage) = partition.log.damage().pop() else {
            return tracing::info!(partition = ?partition.id, "repaired from another replica");
        };
        // Nobody can lend what isn't committed, and followers can't get past it while we lead.
        failures += 1;
        let uncommitted = damage.end > partition.log.high_watermark();
        if failures > 2 && uncommitted && partition.leadership().is_ok() {
            partition.resign(shard);
        }
        shard.host.sleep(RETRY).await;
    }
}

async fn repair_from_node(
    shard: &Shard,
    partition: &Partition,
    node: NodeId,
) -> Result<(), ConnectionError> {
    // Only committed records are sure to be the same on every replica.
    let next_after = |tried: Option<Offset>| {
        let mut starts = partition
            .log
            .damage()
            .into_iter()
            .map(|damage| damage.start);
        let committed = partition.log.high_watermark();
        starts.find(|&start| Some(start) > tried && start < committed)
    };
    if next_after(None).is_none() {
        return Ok(());
    }
    let (wire, _) = Wire::dial(shard, Purpose::Replication, node).await?;
    let (broken, mut tried) = (Cell::new(None), None);
    let mut lender = Lender::new(async |from, purged_below| {
        let loan = fetch_batches(shard, &wire, partition.id, from, purged_below).await;
        loan.map_err(|cause| broken.set(Some(cause))).ok()
    });
    while let Some(from) = next_after(tried) {
        tried = Some(from);
        match partition.log.repair_from(from, &mut lender).await {
            Ok(()) | Err(RepairError::NotLent | RepairError::Outdated) => {}
            Err(error) => {
                tracing::warn!(partition = ?partition.id, %node, %error, "cannot use borrowed batches");
            }
        }
        broken.take().map_or(Ok(()), Err)?;
    }
    Ok(())
}

async fn fetch_batches(
    shard: &Shard,
    wire: &Wire,
    partition: PartitionId,
    from: Offset,
    purged_below: Offset,
) -> Result<Loan, ConnectionError> {
    let request = ReplicationRequest {
        partition,
        round: Round::default(),
        action: ReplicationAction::RepairFetch(from, purged_below),
    };
    wire.queue(&ReplicationRequest::encode_all(&[request]), []);
    wire.flush().await?;
    let loan = loop {
        let frame = wire.receive().await?;
        let reports = ReplicationReport::decode_all(&frame.header)?;
        if let Some(FollowerState::RepairData(purged_below)) =
            reports.first().map(|report| report.state)
        {
            break Loan {
                batches: frame.payload,
                purged_below,
            };
        }
    };
    let rate = shard.view().settings.catch_up_rate;
    let due = (shard.node.catch_up).spend(shard.host.now(), loan.batches.len(), rate);
    shard.host.clock.sleep_until(due).await;
    Ok(loan)
}

/// Our committed batches from `from` on, for a replica that has lost them, and the offset below
/// which they may lack tombstones. None if we can't.
pub(super) async fn read_for_repair(
    shard: &Rc<Shard>,
    partition: PartitionId,
    from: Offset,
    purged_below: Offset,
) -> (Vec<Bytes>, Offset) {
    let read = |_, partition: Rc<Partition>, (from, purged_below)| async move {
        let batches = partition.log.lend(from, purged_below, FULL_PAYLOAD).await;
        Ok((batches.map_err(read_error)?, partition.log.purged_below()))
    };
    let lent = shard
        .ask_partitions(vec![Ok((partition, (from, purged_below)))], read)
        .await;
    lent.into_iter().flatten().next().unwrap_or_default()
}
