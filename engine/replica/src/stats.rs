//! A node's replicas, for its metrics.

use std::rc::Rc;
use std::sync::Arc;

use skidway_records::{Offset, PartitionId};

use crate::replicas::ShardReplicas;

/// Replicas visited between two turns for other tasks.
const STRIDE: usize = 128;

/// This node's copy of a partition.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaStats {
    /// The partition.
    pub id: PartitionId,
    /// The shard that holds it.
    pub shard: usize,
    /// Whether it is in the ISR, so that its high watermark is at most a moment old.
    pub in_sync: bool,
    /// Its first offset.
    pub start: Offset,
    /// The end of what consumers may read.
    pub high_watermark: Offset,
    /// The size of its log.
    pub bytes: u64,
}

/// Each shard's, in order of id.
#[derive(Clone)]
pub struct NodeReplicaStats(Arc<[Vec<ReplicaStats>]>);

impl NodeReplicaStats {
    /// Joins what [`replica_stats`] gave for each shard.
    pub fn new(mut by_shard: Vec<Vec<ReplicaStats>>) -> Self {
        by_shard.iter_mut().for_each(|it| it.sort_unstable_by_key(|replica| replica.id));
        Self(by_shard.into())
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &ReplicaStats> {
        self.0.iter().flatten()
    }

    /// That of one partition.
    pub fn find(&self, id: PartitionId) -> Option<&ReplicaStats> {
        self.0.iter().find_map(|shard| {
            let place = shard.binary_search_by_key(&id, |replica| replica.id);
            Some(&shard[place.ok()?])
        })
    }
}

/// A shard's replicas, in no order.
pub async fn replica_stats(shard: Rc<ShardReplicas>) -> Vec<ReplicaStats> {
    let mut replicas = Vec::new();
    for partition in shard.topics.walk_local() {
        replicas.push(ReplicaStats {
            id: partition.id,
            shard: shard.env.index,
            in_sync: partition.assignment().isr.contains(&shard.env.node_id()),
            start: partition.log.start(),
            high_watermark: partition.log.high_watermark(),
            bytes: partition.log.size(),
        });
        if replicas.len().is_multiple_of(STRIDE) {
            shard.env.host.system.yield_now().await;
        }
    }
    replicas
}
