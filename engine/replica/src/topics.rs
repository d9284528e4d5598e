//! A shard's table of topics: where each partition lives, and the replicas that live here.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use rustc_hash::FxHashMap;
use skidway_protocol::{ResponseError, StrBytes, TopicRef};
use skidway_records::{PartitionId, TopicId};

use crate::partition::Partition;
use crate::replicas::ShardReplicas;
use crate::update::{MetadataUpdate, PlacedTopic};

/// Where this node keeps its replica of a partition.
pub enum ReplicaLocation {
    /// On this shard.
    Here(Rc<Partition>),
    /// On another shard.
    Shard(usize),
    /// It has none, or that is offline.
    Elsewhere,
}

/// A topic, and where this node has each of its partitions.
pub struct LocalTopic {
    /// What the controller has decided.
    pub metadata: Arc<skidway_metadata::Topic>,
    /// For replies to name it by, rather than keep their request's buffer alive.
    pub name: StrBytes,
    locations: Vec<ReplicaLocation>,
}

impl LocalTopic {
    /// None if the topic has no such partition.
    pub fn location(&self, index: i32) -> Option<&ReplicaLocation> {
        self.locations.get(usize::try_from(index).ok()?)
    }

    /// The id of a partition, which need not exist.
    pub fn partition_id(&self, index: i32) -> PartitionId {
        let topic = self.metadata.id;
        PartitionId { topic, index }
    }
}

/// Every topic in the cluster, and the replicas on this shard.
#[derive(Default)]
pub struct TopicTable {
    by_id: RefCell<FxHashMap<TopicId, Rc<LocalTopic>>>,
    by_name: RefCell<FxHashMap<Arc<str>, Rc<LocalTopic>>>,
    local: RefCell<BTreeMap<PartitionId, Rc<Partition>>>,
}

impl TopicTable {
    /// The topic that a request names.
    pub fn find(&self, topic: &TopicRef) -> Result<Rc<LocalTopic>, ResponseError> {
        match topic {
            TopicRef::Name(name) => self.named(name),
            TopicRef::Id(id) => {
                self.by_id.borrow().get(&TopicId(*id)).cloned().ok_or(ResponseError::UnknownTopicId)
            }
        }
    }

    /// The topic called `name`.
    pub fn named(&self, name: &str) -> Result<Rc<LocalTopic>, ResponseError> {
        self.by_name.borrow().get(name).cloned().ok_or(ResponseError::UnknownTopicOrPartition)
    }

    fn with_location<R>(
        &self,
        id: PartitionId,
        look: impl FnOnce(&ReplicaLocation) -> Option<R>,
    ) -> Result<R, ResponseError> {
        let by_id = self.by_id.borrow();
        let location = by_id.get(&id.topic).and_then(|topic| topic.location(id.index));
        let location = location.ok_or(ResponseError::UnknownTopicOrPartition)?;
        look(location).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// The shard that has this node's replica of a partition.
    pub fn owner(&self, id: PartitionId) -> Result<usize, ResponseError> {
        self.with_location(id, |location| match location {
            ReplicaLocation::Here(partition) => Some(partition.env.index),
            ReplicaLocation::Shard(index) => Some(*index),
            ReplicaLocation::Elsewhere => None,
        })
    }

    /// This shard's replica of a partition.
    pub fn here(&self, id: PartitionId) -> Result<Rc<Partition>, ResponseError> {
        self.with_location(id, |location| match location {
            ReplicaLocation::Here(partition) => Some(Rc::clone(partition)),
            ReplicaLocation::Shard(_) | ReplicaLocation::Elsewhere => None,
        })
    }

    /// All of this shard's replicas.
    pub fn local(&self) -> Vec<Rc<Partition>> {
        self.local.borrow().values().cloned().collect()
    }

    pub(super) fn apply(
        &self,
        shard: &Rc<ShardReplicas>,
        update: &MetadataUpdate,
    ) -> impl Future<Output = ()> + use<> {
        // Deletions come first, since a new topic may have taken the name of a deleted one.
        for id in &update.deleted {
            let Some(topic) = self.by_id.borrow_mut().remove(id) else {
                continue;
            };
            self.by_name.borrow_mut().remove(&topic.metadata.name);
            for (id, _) in topic.metadata.iter() {
                if let Some(partition) = self.local.borrow_mut().remove(&id) {
                    shard.env.host.spawn(partition.delete());
                }
            }
        }
        let mut moved_away = Vec::new();
        for placed in &update.changed {
            let topic = Rc::new(self.open_replicas(shard, placed, &mut moved_away));
            let (id, name) = (topic.metadata.id, Arc::clone(&topic.metadata.name));
            self.by_id.borrow_mut().insert(id, Rc::clone(&topic));
            self.by_name.borrow_mut().insert(name, topic);
        }
        let deletions = join_all(moved_away.into_iter().map(Partition::delete));
        async move { drop(deletions.await) }
    }

    /// Opens or updates the replicas of a topic that belong here.
    fn open_replicas(
        &self,
        shard: &Rc<ShardReplicas>,
        placed: &PlacedTopic,
        moved_away: &mut Vec<Rc<Partition>>,
    ) -> LocalTopic {
        let mut locations = Vec::with_capacity(placed.placements.len());
        for ((id, state), &placement) in placed.metadata.iter().zip(&placed.placements) {
            let Some(placement) = placement.filter(|placement| placement.shard == shard.env.index)
            else {
                moved_away.extend(self.local.borrow_mut().remove(&id));
                locations.push(placement.map_or(ReplicaLocation::Elsewhere, |placement| {
                    ReplicaLocation::Shard(placement.shard)
                }));
                continue;
            };
            let store = (placement.directory, shard.stores.get(placement.directory));
            let open = || Partition::open(&shard.services, id, store, placed, state);
            let partition = Rc::clone(self.local.borrow_mut().entry(id).or_insert_with(open));
            partition.update(&placed.config, state);
            locations.push(ReplicaLocation::Here(partition));
        }
        LocalTopic {
            metadata: Arc::clone(&placed.metadata),
            name: StrBytes::from_string(placed.metadata.name.to_string()),
            locations,
        }
    }
}
