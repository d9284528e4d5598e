//! The partitions that maintenance may have work on. It follows the changes to the metadata, so a
//! round costs nothing for the partitions that are in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use skidway_metadata::{AssignedBy, Image, Partition, Topic};
use skidway_records::{PartitionId, TopicId};

use super::Racks;
use crate::admin::AUTOMATIC_REPLICAS;

#[derive(Debug, Default)]
pub(super) struct Watchlist {
    seen: Image,
    pub(super) racks: Racks,
    /// How many replicas a topic that grows can have now.
    pub(super) full_size: usize,
    listed: BTreeSet<PartitionId>,
}

impl Watchlist {
    pub(super) fn follow(&mut self, image: &Image) {
        let racks = Racks::new(image.brokers().map(|it| (it.id, it.profile.rack.as_deref())));
        let full_size = image.uncordoned_brokers().count().min(AUTOMATIC_REPLICAS);
        if (&racks, full_size) != (&self.racks, self.full_size) {
            *self = Self { racks, full_size, ..Self::default() };
        }
        for delta in image.changes_since(&self.seen) {
            match &delta.after {
                None => self.forget(delta.id),
                Some(topic) if delta.before.as_ref().is_some_and(|it| it.grows != topic.grows) => {
                    topic.iter().for_each(|(id, partition)| self.review(topic, id, partition));
                }
                Some(topic) => {
                    delta.iter().for_each(|(id, _, partition)| self.review(topic, id, partition));
                }
            }
        }
        self.seen = image.clone();
    }

    /// The listed partitions, as `image` has them.
    pub(super) fn partitions<'a>(
        &'a self,
        image: &'a Image,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        self.listed.iter().filter_map(|&id| Some((id, image.partition(id)?)))
    }

    /// The topics that have listed partitions.
    pub(super) fn topics<'a>(&self, image: &'a Image) -> Vec<&'a Topic> {
        let mut ids = Vec::from_iter(self.listed.iter().map(|id| id.topic));
        ids.dedup();
        ids.into_iter().filter_map(|id| image.topic(id).map(Arc::as_ref)).collect()
    }

    /// The listed partitions of `topic`.
    pub(super) fn of<'a>(
        &'a self,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        self.ids_of(topic.id).filter_map(|id| Some((id, topic.partition(id.index)?)))
    }

    fn ids_of(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        let [first, last] = [0, i32::MAX].map(|index| PartitionId { topic, index });
        self.listed.range(first..=last).copied()
    }

    fn forget(&mut self, topic: TopicId) {
        for id in Vec::from_iter(self.ids_of(topic)) {
            self.listed.remove(&id);
        }
    }

    fn review(&mut self, topic: &Topic, id: PartitionId, partition: &Partition) {
        let replicas = &partition.replicas;
        let is_in_order = partition.leader == replicas.first().copied()
            && partition.isr.len() == replicas.len()
            && partition.last_known.is_empty()
            && !partition.is_reassigning()
            && (!topic.grows || replicas.len() >= self.full_size)
            && (partition.assigned_by == AssignedBy::Operator
                || !self.racks.is_doubled_up(replicas));
        if is_in_order {
            self.listed.remove(&id);
        } else {
            self.listed.insert(id);
        }
    }
}
