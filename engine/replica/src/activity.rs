//! What a shard's replicas have done lately, for the cluster's balancer.

use std::rc::Rc;

use skidway_records::PartitionId;

use crate::replicas::ShardReplicas;

/// Replicas visited between two turns for other tasks.
const STRIDE: usize = 512;

/// One replica, since it was last asked.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaActivity {
    /// The partition.
    pub id: PartitionId,
    /// The size of its log.
    pub bytes: u64,
    /// Bytes that were appended.
    pub written: u64,
    /// Bytes that were read for consumers.
    pub fetched: u64,
    /// Whether it is in the ISR now.
    pub in_sync: bool,
    /// Whether it is the leader now.
    pub leads: bool,
}

/// Reads each replica's counts of traffic, and starts them again from 0.
pub async fn take_activity(shard: Rc<ShardReplicas>) -> Vec<ReplicaActivity> {
    let (partitions, me) = (shard.topics.local(), shard.env.node_id());
    let mut replicas = Vec::with_capacity(partitions.len());
    for stride in partitions.chunks(STRIDE) {
        replicas.extend(stride.iter().map(|partition| {
            let (written, fetched) = partition.load.take_traffic();
            let assignment = partition.assignment();
            ReplicaActivity {
                id: partition.id,
                bytes: partition.log.size(),
                written,
                fetched,
                in_sync: assignment.isr.contains(&me),
                leads: assignment.leader == Some(me),
            }
        }));
        shard.env.host.system.yield_now().await;
    }
    replicas
}
