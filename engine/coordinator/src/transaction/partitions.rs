//! The partitions of a transaction.

use std::collections::{BTreeMap, BTreeSet};

use crate::Text;

/// Partitions by the name of their topic, as Kafka's record has them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions(BTreeMap<Text, BTreeSet<i32>>);

impl Partitions {
    /// Each topic with its partitions, in order.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = (&Text, &BTreeSet<i32>)> {
        self.0.iter()
    }

    /// Every partition, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, i32)> {
        self.topics().flat_map(|(topic, indexes)| indexes.iter().map(move |&it| (topic, it)))
    }

    /// Whether the partition is among them.
    pub fn contains(&self, topic: &str, index: i32) -> bool {
        self.0.get(topic).is_some_and(|it| it.contains(&index))
    }

    /// An upper bound of their size in a record.
    pub(super) fn encoded_size(&self) -> usize {
        self.measure(8, 4)
    }

    /// Their estimated memory in bytes.
    pub(super) fn weight(&self) -> usize {
        self.measure(256, 16)
    }

    fn measure(&self, per_topic: usize, per_partition: usize) -> usize {
        let size = |(topic, indexes): (&Text, &BTreeSet<i32>)| {
            topic.len() + per_topic + per_partition * indexes.len()
        };
        self.topics().map(size).sum()
    }
}

impl Extend<(Text, i32)> for Partitions {
    fn extend<I: IntoIterator<Item = (Text, i32)>>(&mut self, partitions: I) {
        for (topic, index) in partitions {
            self.0.entry(topic).or_default().insert(index);
        }
    }
}

impl FromIterator<(Text, i32)> for Partitions {
    fn from_iter<I: IntoIterator<Item = (Text, i32)>>(partitions: I) -> Self {
        let mut all = Self::default();
        all.extend(partitions);
        all
    }
}
