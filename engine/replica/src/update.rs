//! New metadata, with the places on this node of the replicas that it changes.

use std::sync::Arc;

use skidway_metadata::Topic;
use skidway_records::TopicId;
use skidway_settings::TopicConfig;
use skidway_shard::MetadataView;

/// A step from one view to the next. Every shard gets every one, in order.
pub struct MetadataUpdate {
    /// The new view.
    pub view: MetadataView,
    /// The topics that are new or have changed.
    pub changed: Vec<PlacedTopic>,
    /// The topics that are gone.
    pub deleted: Vec<TopicId>,
    /// The data directories that have failed, by index.
    pub failed: Vec<usize>,
    /// How many partitions got another leader.
    pub leader_changes: usize,
}

/// A topic whose replicas on this node have been placed.
pub struct PlacedTopic {
    /// What the controller has decided.
    pub metadata: Arc<Topic>,
    /// The same allocation for as long as nothing in it changes.
    pub config: Arc<TopicConfig>,
    /// For each partition, where this node's replica is.
    pub placements: Vec<Option<ReplicaPlacement>>,
}

/// Where a replica is on this node.
#[derive(Clone, Copy)]
pub struct ReplicaPlacement {
    /// The shard that owns it.
    pub shard: usize,
    /// The index of the data directory that has its log.
    pub directory: usize,
}
