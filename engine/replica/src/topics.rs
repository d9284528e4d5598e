//! A shard's table of topics: where each partition lives, and the replicas that live here.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use skidway_metadata::Topic;
use skidway_protocol::{ResponseError, StrBytes, TopicRef};
use skidway_records::{PartitionId, TopicId};
use skidway_shard::ShardEnv;

use crate::owners::ReplicaOwners;
use crate::partition::Partition;
use crate::replicas::ShardReplicas;
use crate::update::{MetadataUpdate, PlacedTopic, PlacedTopics};

/// The shards' copies of topics together take about a sixty-fourth of the node's memory at most.
const MEMORY_PER_COPY: usize = 64 * 256;
const LEAST_COPIES: usize = 2048;

/// A shard's own copy of a topic, so that using it writes no count that other shards share.
pub struct LocalTopic {
    /// What the controller has decided.
    pub metadata: Arc<Topic>,
    /// For replies to name it by, rather than keep their request's buffer alive.
    pub name: StrBytes,
    owners: ReplicaOwners,
}

impl LocalTopic {
    /// The shard that has this node's replica of a partition.
    #[inline]
    pub fn owner(&self, index: i32) -> Result<usize, ResponseError> {
        owner_in(&self.metadata, &self.owners, index)
    }

    /// The id of a partition, which need not exist.
    pub fn partition_id(&self, index: i32) -> PartitionId {
        let topic = self.metadata.id;
        PartitionId { topic, index }
    }
}

#[inline]
fn owner_in(topic: &Topic, owners: &ReplicaOwners, index: i32) -> Result<usize, ResponseError> {
    if !usize::try_from(index).is_ok_and(|index| index < topic.partitions.len()) {
        return Err(ResponseError::UnknownTopicOrPartition);
    }
    owners.get(index).ok_or(ResponseError::NotLeaderOrFollower)
}

/// Every topic in the cluster, and the replicas on this shard.
pub struct TopicTable {
    env: Rc<ShardEnv>,
    all: RefCell<PlacedTopics>,
    /// Copies of the topics that requests have named since they last changed.
    by_id: RefCell<FxHashMap<TopicId, Rc<LocalTopic>>>,
    by_name: RefCell<FxHashMap<Arc<str>, Rc<LocalTopic>>>,
    local: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
}

impl TopicTable {
    pub(crate) fn new(env: Rc<ShardEnv>) -> Self {
        Self {
            env,
            all: RefCell::default(),
            by_id: RefCell::default(),
            by_name: RefCell::default(),
            local: RefCell::default(),
        }
    }

    /// The topic that a request names.
    pub fn find(&self, topic: &TopicRef) -> Result<Rc<LocalTopic>, ResponseError> {
        match topic {
            TopicRef::Name(name) => self.named(name),
            TopicRef::Id(id) => {
                let known = self.by_id.borrow().get(&TopicId(*id)).cloned();
                known.or_else(|| self.copy(TopicId(*id))).ok_or(ResponseError::UnknownTopicId)
            }
        }
    }

    /// The topic called `name`.
    pub fn named(&self, name: &str) -> Result<Rc<LocalTopic>, ResponseError> {
        let known = self.by_name.borrow().get(name).cloned();
        let copy = || self.copy(self.env.view().image.topic_named(name)?.id);
        known.or_else(copy).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    #[cold]
    fn copy(&self, id: TopicId) -> Option<Rc<LocalTopic>> {
        let placed = self.placed(id)?;
        let (mut by_id, mut by_name) = (self.by_id.borrow_mut(), self.by_name.borrow_mut());
        let resources = &self.env.node.resources;
        let spare = LEAST_COPIES.max(resources.memory / resources.shards / MEMORY_PER_COPY);
        if by_id.len() >= self.local.borrow().len() + spare {
            by_id.clear();
            by_name.clear();
        }
        let topic = Rc::new(LocalTopic {
            metadata: Arc::clone(&placed.metadata),
            name: StrBytes::from_string(placed.metadata.name.to_string()),
            owners: placed.owners.clone(),
        });
        by_id.insert(id, Rc::clone(&topic));
        by_name.insert(Arc::clone(&topic.metadata.name), Rc::clone(&topic));
        Some(topic)
    }

    pub(crate) fn placed(&self, id: TopicId) -> Option<Arc<PlacedTopic>> {
        self.all.borrow().get(&id).cloned()
    }

    /// The shard that has this node's replica of a partition.
    pub fn owner(&self, id: PartitionId) -> Result<usize, ResponseError> {
        if let Some(topic) = self.by_id.borrow().get(&id.topic) {
            return topic.owner(id.index);
        }
        let all = self.all.borrow();
        let topic = all.get(&id.topic).ok_or(ResponseError::UnknownTopicOrPartition)?;
        owner_in(&topic.metadata, &topic.owners, id.index)
    }

    /// This shard's replica of a partition.
    #[inline(always)]
    pub fn here(&self, id: PartitionId) -> Result<Rc<Partition>, ResponseError> {
        let partition = self.local.borrow().get(&id).cloned();
        partition.ok_or_else(|| self.owner(id).err().unwrap_or(ResponseError::NotLeaderOrFollower))
    }

    /// All of this shard's replicas, in no order.
    pub fn local(&self) -> Vec<Rc<Partition>> {
        self.local.borrow().values().cloned().collect()
    }

    /// As [`TopicTable::local`], for a walk in steps. It touches a replica only when it gives it, and
    /// skips those that have left by then.
    pub fn walk_local(&self) -> impl Iterator<Item = Rc<Partition>> {
        let ids = Vec::from_iter(self.local.borrow().keys().copied());
        ids.into_iter().filter_map(|id| self.local.borrow().get(&id).cloned())
    }

    pub(crate) fn insert(&self, partition: &Rc<Partition>) {
        self.local.borrow_mut().insert(partition.id, Rc::clone(partition));
    }

    pub(crate) fn remove(&self, id: PartitionId) -> Option<Rc<Partition>> {
        let partition = self.local.borrow_mut().remove(&id)?;
        partition.services.inspections.forget(&partition);
        Some(partition)
    }

    /// Opens and updates the replicas that belong here, and gives those that were removed.
    pub(crate) fn apply(
        &self,
        shard: &ShardReplicas,
        update: &MetadataUpdate,
    ) -> Vec<Rc<Partition>> {
        let earlier = self.all.replace(update.topics.clone());
        for id in update.changed.iter().map(|it| &it.metadata.id).chain(&update.deleted) {
            if let Some(topic) = self.by_id.borrow_mut().remove(id) {
                self.by_name.borrow_mut().remove(&topic.metadata.name);
            }
        }
        for topic in update.deleted.iter().filter_map(|id| earlier.get(id)) {
            for partition in topic.metadata.iter().filter_map(|(id, _)| self.remove(id)) {
                self.env.host.spawn(partition.delete());
            }
            shard.services.traffic.forget(topic.metadata.id);
        }
        for replica in &update.replicas {
            let (id, assignment) = (replica.id, &replica.assignment);
            let topic = || &update.topics[&id.topic];
            if let Some(placement) = replica.open_at.filter(|it| it.shard == self.env.index) {
                let store = (placement.directory, shard.stores.get(placement.directory));
                self.insert(&Partition::open(&shard.services, id, store, topic(), assignment));
            }
            let partition = self.local.borrow().get(&id).cloned();
            if let Some(partition) = partition {
                partition.update(&topic().config, assignment);
            }
        }
        update.removed.iter().filter_map(|&id| self.remove(id)).collect()
    }
}
