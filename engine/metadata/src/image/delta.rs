//! What has changed between two images.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_records::{PartitionId, TopicId};

use super::journal::Touched;
use super::{Image, Partition, Topic};

/// How one topic differs between two images.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicDelta {
    /// The topic.
    pub id: TopicId,
    /// As it was, unless it is new.
    pub before: Option<Arc<Topic>>,
    /// As it is, unless it was deleted.
    pub after: Option<Arc<Topic>>,
    /// The indexes of the partitions of `after` that are new or have changed, in ascending order.
    pub partitions: Vec<i32>,
}

impl TopicDelta {
    /// Whether the topic is new.
    pub fn is_created(&self) -> bool {
        self.before.is_none()
    }

    /// Whether the topic is gone.
    pub fn is_deleted(&self) -> bool {
        self.after.is_none()
    }

    /// Whether both images have the topic, with different numbers of partitions.
    pub fn has_grown(&self) -> bool {
        self.differs(|old, new| old.partitions.len() != new.partitions.len())
    }

    /// Whether both images have the topic, with different configs.
    pub fn configs_changed(&self) -> bool {
        self.differs(|old, new| old.configs != new.configs)
    }

    /// Each of `partitions`, as it was and as it is.
    pub fn iter(
        &self,
    ) -> impl Iterator<Item = (PartitionId, Option<&Arc<Partition>>, &Arc<Partition>)> {
        self.partitions.iter().filter_map(|&index| {
            let before = self.before.as_ref().and_then(|topic| topic.partition(index));
            let after = self.after.as_ref()?.partition(index)?;
            Some((PartitionId { topic: self.id, index }, before, after))
        })
    }

    fn differs(&self, differ: impl FnOnce(&Topic, &Topic) -> bool) -> bool {
        matches!((&self.before, &self.after), (Some(old), Some(new)) if differ(old, new))
    }
}

/// For each topic that may have changed, the partitions that may have, or `None` for all of them.
type Candidates = BTreeMap<TopicId, Option<Vec<i32>>>;

impl Image {
    /// The topics that were created, changed or deleted since `earlier`, by id.
    ///
    /// It costs in proportion to the records applied since, unless a snapshot came between.
    pub fn changes_since(&self, earlier: &Self) -> Vec<TopicDelta> {
        let candidates = self.candidates(earlier).into_iter();
        candidates.filter_map(|(id, indexes)| self.compare(earlier, id, indexes)).collect()
    }

    /// The ids of [`Image::changes_since`].
    pub fn topics_changed_since(&self, earlier: &Self) -> Vec<TopicId> {
        self.changes_since(earlier).into_iter().map(|delta| delta.id).collect()
    }

    /// Whether anything but nodes' generations may have changed since `earlier`.
    pub fn changed_beyond_generations(&self, earlier: &Self) -> bool {
        self.journal.since(&earlier.journal).is_none_or(|mut touched| touched.next().is_some())
    }

    fn candidates(&self, earlier: &Self) -> Candidates {
        let Some(touched) = self.journal.since(&earlier.journal) else {
            return self.topics.keys().chain(earlier.topics.keys()).map(|&id| (id, None)).collect();
        };
        let mut candidates = Candidates::new();
        for touched in touched {
            let (topic, index) = match touched {
                Touched::WholeTopic(topic) => {
                    candidates.insert(topic, None);
                    continue;
                }
                Touched::Topic(topic) => (topic, None),
                Touched::Partition(id) => (id.topic, Some(id.index)),
                Touched::Other => continue,
            };
            if let Some(indexes) = candidates.entry(topic).or_insert(Some(Vec::new())) {
                indexes.extend(index);
            }
        }
        candidates
    }

    fn compare(
        &self,
        earlier: &Self,
        id: TopicId,
        indexes: Option<Vec<i32>>,
    ) -> Option<TopicDelta> {
        let (before, after) = (earlier.topic(id), self.topic(id));
        if before.map(Arc::as_ptr) == after.map(Arc::as_ptr) {
            return None;
        }
        let count = after.map_or(0, |topic| topic.partitions.len());
        let mut partitions = indexes.unwrap_or_else(|| (0..).take(count).collect());
        partitions.sort_unstable();
        partitions.dedup();
        partitions.retain(|&index| {
            let [old, new] = [before, after].map(|topic| topic?.partition(index));
            new.is_some() && old != new
        });
        let delta = TopicDelta { id, before: before.cloned(), after: after.cloned(), partitions };
        let has_changed = delta.is_created()
            || delta.is_deleted()
            || !delta.partitions.is_empty()
            || delta.has_grown()
            || delta.configs_changed()
            || delta.differs(|old, new| {
                (&old.name, old.grows, old.has_cached_writes)
                    != (&new.name, new.grows, new.has_cached_writes)
            });
        has_changed.then_some(delta)
    }
}

#[cfg(test)]
mod tests;
