//! Turning each new image of the metadata into what shards need of it, at the cost of what changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use skidway_metadata::{Image, Topic};
use skidway_records::{PartitionId, TopicId};
use skidway_replica::{MetadataUpdate, PlacedTopic, PlacedTopics, ReplicaPlacement, ReplicaUpdate};
use skidway_shard::MetadataView;

use super::log_dirs::LogDirAssignment;
use super::placement::ShardAssignment;

pub(super) struct MetadataPublisher {
    view: MetadataView,
    topics: PlacedTopics,
    placement: ShardAssignment,
    pub(super) log_dirs: LogDirAssignment,
    /// The removed replicas whose logs may still be on disk. None is opened again meanwhile.
    deleting: BTreeSet<PartitionId>,
    /// The partitions to look at in the next update, whether or not they have changed.
    due: BTreeSet<PartitionId>,
}

impl MetadataPublisher {
    /// `view` has our registration and settings, and an empty image.
    pub(super) fn new(view: MetadataView, shards: usize, log_dirs: LogDirAssignment) -> Self {
        Self {
            view,
            topics: PlacedTopics::default(),
            placement: ShardAssignment::new(shards),
            log_dirs,
            deleting: BTreeSet::new(),
            due: BTreeSet::new(),
        }
    }

    /// Notes that the shards have deleted replicas that an update removed.
    pub(super) fn on_deleted(&mut self, removed: Vec<PartitionId>) {
        for id in removed {
            self.deleting.remove(&id);
            self.due.insert(id);
        }
    }

    /// `failed` has the data directories that have failed, now or before.
    pub(super) fn advance(&mut self, image: Image, failed: Vec<usize>) -> MetadataUpdate {
        let earlier = std::mem::replace(&mut self.view.image, image.clone());
        let has_new_defaults = image.broker_configs_changed_since(&earlier);
        if has_new_defaults {
            self.view.settings = Arc::new(image.settings(&self.view.settings));
        }
        self.log_dirs.cordon(&self.view.settings.cordoned_dirs);
        let mut update = MetadataUpdate::default();
        for delta in image.changes_since(&earlier) {
            match &delta.after {
                None => update.deleted.push(self.forget(delta.id)),
                Some(_) if has_new_defaults => {}
                Some(topic) => update.changed.push(self.replace(topic, delta.configs_changed())),
            }
            for (id, before, now) in delta.iter() {
                self.due.insert(id);
                let is_elected =
                    now.leader.is_some() && before.is_some_and(|it| it.leader != now.leader);
                update.leader_changes += usize::from(is_elected);
            }
        }
        if has_new_defaults {
            update.changed = image.topics().map(|topic| self.replace(topic, true)).collect();
        }
        for &directory in &failed {
            self.due.extend(self.log_dirs.fail(directory));
        }
        for id in std::mem::take(&mut self.due) {
            self.place(id, &mut update);
        }
        MetadataUpdate { view: self.view.clone(), topics: self.topics.clone(), failed, ..update }
    }

    fn forget(&mut self, topic: TopicId) -> TopicId {
        self.topics.remove(&topic);
        self.placement.forget(topic);
        self.log_dirs.forget(topic);
        topic
    }

    fn replace(&mut self, topic: &Arc<Topic>, has_new_config: bool) -> Arc<PlacedTopic> {
        let known = self.topics.get(&topic.id);
        let config = if let Some(known) = known.filter(|_| !has_new_config) {
            Arc::clone(&known.config)
        } else {
            self.due.extend(topic.iter().map(|(id, _)| id));
            Arc::new(self.view.settings.topic(&*topic.configs))
        };
        let mut owners = known.map(|it| it.owners.clone()).unwrap_or_default();
        owners.grow(topic.partitions.len());
        self.placement.plan(topic);
        let placed = Arc::new(PlacedTopic { metadata: Arc::clone(topic), config, owners });
        self.topics.insert(topic.id, Arc::clone(&placed));
        placed
    }

    /// Adds to `update` what becomes of this node's replica of a partition.
    fn place(&mut self, id: PartitionId, update: &mut MetadataUpdate) {
        let Some(topic) = self.topics.get(&id.topic).filter(|_| !self.deleting.contains(&id))
        else {
            return;
        };
        let assignment = topic.metadata.partition(id.index).expect("a topic never shrinks");
        let is_open = topic.owners.get(id.index).is_some();
        if !is_open && assignment.replicas.contains(&self.view.settings.node_id) {
            self.log_dirs.pin_if_preferred(id, &topic.metadata.name);
        }
        let open_at = match (self.log_dirs.place(id, assignment), is_open) {
            (None, false) => return,
            (None, true) => {
                topic.owners.set(id.index, None);
                self.placement.close(id);
                self.deleting.insert(id);
                return update.removed.push(id);
            }
            (Some(directory), false) => {
                let shard = self.placement.open(self.view.settings.node_id, id, assignment);
                topic.owners.set(id.index, Some(shard));
                Some(ReplicaPlacement { shard, directory })
            }
            (Some(_), true) => None,
        };
        update.replicas.push(ReplicaUpdate { id, assignment: Arc::clone(assignment), open_at });
    }
}

#[cfg(test)]
mod tests {
    use skidway_metadata::{MetadataRecord, Partition};
    use skidway_records::NodeId;
    use skidway_storage::ReplicaLocations;
    use uuid::Uuid;

    use super::*;

    const TOPIC: TopicId = TopicId(Uuid::max());

    fn id(index: i32) -> PartitionId {
        PartitionId { topic: TOPIC, index }
    }

    /// Gives a partition to this node, or to another, and `leader`.
    fn assign(image: &mut Image, index: i32, is_ours: bool, leader: Option<NodeId>) {
        let me = MetadataView::default().settings.node_id;
        let replicas = [NodeId(me.0 + i32::from(!is_ours))].into_iter().collect();
        let partition = Arc::new(Partition { replicas, leader, ..Partition::default() });
        image.apply(&MetadataRecord::PartitionSet { id: id(index), partition });
    }

    fn with_a_large_topic() -> (MetadataPublisher, Image) {
        let (view, mut image) = (MetadataView::default(), Image::default());
        let (me, none) = (view.settings.node_id, ReplicaLocations::default());
        let main = [(Uuid::max(), "/data".as_ref())];
        let log_dirs = LogDirAssignment::new(me, &main, Vec::new(), &none, &image);
        let mut publisher = MetadataPublisher::new(view, 4, log_dirs);
        image.apply(&MetadataRecord::TopicCreated { id: TOPIC, name: "orders".into() });
        (0..1000).for_each(|index| assign(&mut image, index, true, None));
        assert_eq!(publisher.advance(image.clone(), Vec::new()).replicas.len(), 1000);
        (publisher, image)
    }

    /// Each replica in an update, and whether it is to be opened.
    fn replicas(update: &MetadataUpdate) -> Vec<(i32, bool)> {
        update.replicas.iter().map(|it| (it.id.index, it.open_at.is_some())).collect()
    }

    #[test]
    fn a_change_to_one_partition_updates_one_replica() {
        let (mut publisher, mut image) = with_a_large_topic();
        assign(&mut image, 7, true, Some(NodeId(9)));
        let update = publisher.advance(image, Vec::new());
        assert_eq!((replicas(&update), update.leader_changes), (vec![(7, false)], 1));
    }

    #[test]
    fn a_replica_that_comes_back_is_opened_only_once_its_old_log_is_deleted() {
        let (mut publisher, mut image) = with_a_large_topic();
        assign(&mut image, 7, false, None);
        assert_eq!(publisher.advance(image.clone(), Vec::new()).removed, [id(7)]);
        assign(&mut image, 7, true, None);
        assert_eq!(replicas(&publisher.advance(image.clone(), Vec::new())), []);
        publisher.on_deleted(vec![id(7)]);
        assert_eq!(replicas(&publisher.advance(image, Vec::new())), [(7, true)]);
    }
}
