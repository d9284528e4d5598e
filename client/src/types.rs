//! The values that producers, consumers and administrators have in common.

use std::fmt;
use std::sync::Arc;

use skidway_protocol::StrBytes;
use skidway_protocol::messages::TopicName;
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use skidway_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;

/// One partition of one topic. It is cheap to clone, and prints as `orders-3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// The partition of `topic` with this number. The first is 0.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// Where a group is to resume in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The offset of the next record to process: one past the last one processed.
    pub offset: i64,
    /// The leader epoch of the last record processed, by which a later reader detects truncation.
    pub leader_epoch: Option<i32>,
    /// Any text that the application wants to keep with the offset.
    pub metadata: String,
}

impl Commit {
    /// Resume at `offset`.
    pub fn new(offset: i64) -> Self {
        Self { offset, leader_epoch: None, metadata: String::new() }
    }

    /// `None` if the group has no offset in the partition.
    pub(crate) fn read(it: &OffsetFetchResponsePartition) -> Option<Self> {
        (it.committed_offset >= 0).then(|| Self {
            offset: it.committed_offset,
            leader_epoch: Some(it.committed_leader_epoch).filter(|&epoch| epoch >= 0),
            metadata: it.metadata.as_deref().unwrap_or_default().to_owned(),
        })
    }

    pub(crate) fn to_wire(&self, partition: &TopicPartition) -> OffsetCommitRequestPartition {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_committed_offset(self.offset)
            .with_committed_leader_epoch(self.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(text(&self.metadata)))
    }
}

/// A consumer's membership of its group at one moment. A transaction sends it with the offsets that
/// it commits, and is refused if the consumer has lost its partitions since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMetadata {
    pub(crate) group_id: String,
    /// The generation or the member epoch; -1 for a consumer that is not a member.
    pub(crate) generation: i32,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
}

impl GroupMetadata {
    /// For committing to a group without being a member of it.
    pub fn new(group_id: impl Into<String>) -> Self {
        let group_id = group_id.into();
        Self { group_id, generation: -1, member_id: String::new(), instance_id: None }
    }

    /// The group's name.
    pub fn group_id(&self) -> &str {
        &self.group_id
    }
}

/// A string in the type that requests use.
pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Groups consecutive entries of one topic, as requests list them. `topic` builds each group.
pub(crate) fn by_topic<'a, E, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, E)>,
    topic: impl Fn(TopicName, Vec<E>) -> T,
) -> Vec<T> {
    let mut topics: Vec<(&str, Vec<E>)> = Vec::new();
    for (partition, entry) in entries {
        match topics.last_mut() {
            Some((name, entries)) if *name == partition.topic() => entries.push(entry),
            _ => topics.push((partition.topic(), vec![entry])),
        }
    }
    let named = |(name, entries)| topic(TopicName(text(name)), entries);
    topics.into_iter().map(named).collect()
}
