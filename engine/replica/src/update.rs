//! New metadata, with what it changes for this node's replicas.

use std::sync::Arc;

use imbl::OrdMap;
use skidway_metadata::{Partition, Topic};
use skidway_records::{PartitionId, TopicId};
use skidway_settings::TopicConfig;
use skidway_shard::MetadataView;

use crate::owners::ReplicaOwners;

/// Every topic in the cluster. All threads share one copy.
pub type PlacedTopics = OrdMap<TopicId, Arc<PlacedTopic>>;

/// A step from one view to the next. Every shard gets every one, in order.
#[derive(Default)]
pub struct MetadataUpdate {
    /// The new view.
    pub view: MetadataView,
    /// The topics of that view.
    pub topics: PlacedTopics,
    /// Those that are new or have changed.
    pub changed: Vec<Arc<PlacedTopic>>,
    /// The topics that are gone.
    pub deleted: Vec<TopicId>,
    /// This node's replicas that are new, or whose partition or config has changed.
    pub replicas: Vec<ReplicaUpdate>,
    /// The replicas that it has no more, or that are offline, other than those of `deleted`.
    pub removed: Vec<PartitionId>,
    /// The data directories that have failed, by index.
    pub failed: Vec<usize>,
    /// How many partitions got another leader.
    pub leader_changes: usize,
}

/// A topic, and where this node has its replicas.
pub struct PlacedTopic {
    /// What the controller has decided.
    pub metadata: Arc<Topic>,
    /// The same allocation for as long as nothing in it changes.
    pub config: Arc<TopicConfig>,
    /// The shard of each replica.
    pub owners: ReplicaOwners,
}

/// News for whichever shard has a replica.
pub struct ReplicaUpdate {
    /// The partition.
    pub id: PartitionId,
    /// What the controller has decided about it.
    pub assignment: Arc<Partition>,
    /// Set if no shard has it yet.
    pub open_at: Option<ReplicaPlacement>,
}

/// Where a replica is on this node.
#[derive(Clone, Copy)]
pub struct ReplicaPlacement {
    /// The shard that owns it.
    pub shard: usize,
    /// The index of the data directory that has its log.
    pub directory: usize,
}
