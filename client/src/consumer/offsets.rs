//! Offsets by partition.

use std::collections::{BTreeMap, btree_map};

use super::ConsumedRecord;
use crate::{Commit, TopicPartition};

/// Offsets by partition. A committed offset is where reading resumes, so it is one past the last
/// record processed.
///
/// ```
/// use skidway_client::TopicPartition;
/// use skidway_client::consumer::Offsets;
///
/// let partition = TopicPartition::new("orders", 0);
/// let mut offsets = Offsets::new();
/// offsets.insert(partition.clone(), 42);
/// assert_eq!(offsets.get(&partition), Some(42));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets(BTreeMap<TopicPartition, Commit>);

impl Offsets {
    /// No offsets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a partition's offset. To give it metadata too, [`extend`](Extend::extend) with a
    /// [`Commit`].
    pub fn insert(&mut self, partition: TopicPartition, offset: i64) {
        self.0.insert(partition, Commit::new(offset));
    }

    /// Marks a record as processed: sets its partition's offset to the record's offset plus 1.
    pub fn mark(&mut self, record: &ConsumedRecord<'_>) {
        let next = record.offset().saturating_add(1);
        self.advance(record.topic_partition(), next, record.leader_epoch());
    }

    pub(super) fn advance(&mut self, partition: &TopicPartition, offset: i64, epoch: Option<i32>) {
        let commit = Commit { leader_epoch: epoch, ..Commit::new(offset) };
        match self.0.get_mut(partition) {
            Some(known) => *known = commit,
            None => drop(self.0.insert(partition.clone(), commit)),
        }
    }

    /// Removes a partition.
    pub fn remove(&mut self, partition: &TopicPartition) -> Option<Commit> {
        self.0.remove(partition)
    }

    /// A partition's offset.
    pub fn get(&self, partition: &TopicPartition) -> Option<i64> {
        self.0.get(partition).map(|commit| commit.offset)
    }

    /// The number of partitions.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no partitions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each partition with its offset, leader epoch and metadata, by topic and number.
    pub fn iter(&self) -> btree_map::Iter<'_, TopicPartition, Commit> {
        self.0.iter()
    }
}

impl<'a> IntoIterator for &'a Offsets {
    type Item = (&'a TopicPartition, &'a Commit);
    type IntoIter = btree_map::Iter<'a, TopicPartition, Commit>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl IntoIterator for Offsets {
    type Item = (TopicPartition, Commit);
    type IntoIter = btree_map::IntoIter<TopicPartition, Commit>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<(TopicPartition, Commit)> for Offsets {
    fn from_iter<I: IntoIterator<Item = (TopicPartition, Commit)>>(commits: I) -> Self {
        Self(commits.into_iter().collect())
    }
}

impl Extend<(TopicPartition, Commit)> for Offsets {
    fn extend<I: IntoIterator<Item = (TopicPartition, Commit)>>(&mut self, commits: I) {
        self.0.extend(commits);
    }
}
