//! A consumer's requests about offsets. Each function makes one attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use skidway_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use skidway_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use skidway_protocol::messages::{
    ListOffsetsRequest, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
    OffsetForLeaderEpochRequest, TopicName,
};
use skidway_protocol::{ResponseError, StrBytes};

use super::backlog::Position;
use super::{Isolation, Offsets};
use crate::client::Client;
use crate::cluster::CoordinatorKey;
use crate::network::Route;
use crate::types::{by_topic, text};
use crate::{Commit, Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// What a leader is asked about a partition: a timestamp, or a leader epoch.
pub(super) struct PartitionQuery<T> {
    pub(super) partition: TopicPartition,
    /// The leader's epoch, as far as the client knows.
    leader_epoch: i32,
    about: T,
}

impl<T> PartitionQuery<T> {
    pub(super) fn new(partition: TopicPartition, leader_epoch: i32, about: T) -> Self {
        Self { partition, leader_epoch, about }
    }
}

/// A reply's answers, by partition.
#[derive(Default)]
pub(super) struct PartitionResults<T>(BTreeMap<(StrBytes, i32), Result<T>>);

impl<T> PartitionResults<T> {
    /// The same answer for all.
    pub(super) fn all(partitions: &[TopicPartition], answer: fn() -> T) -> Self {
        Self(
            partitions
                .iter()
                .map(|it| ((text(it.topic()), it.partition()), Ok(answer())))
                .collect(),
        )
    }

    fn add(&mut self, topic: &TopicName, partition: i32, code: i16, answer: T) {
        let answer = Error::check(code, None).map(|()| answer);
        self.0.insert((topic.0.clone(), partition), answer);
    }

    pub(super) fn take(&mut self, partition: &TopicPartition) -> Result<T> {
        let key = (text(partition.topic()), partition.partition());
        self.0.remove(&key).unwrap_or_else(|| {
            let why = format!("the reply has no entry for {partition}");
            Err(Error::new(ErrorKind::Protocol, why))
        })
    }
}

/// The first offset at or after each timestamp, if there is one.
pub(super) async fn list_offsets(
    client: &Client,
    leader: i32,
    isolation: Isolation,
    queries: &[PartitionQuery<i64>],
) -> Result<PartitionResults<Option<i64>>> {
    let request = |version| {
        let entries = queries.iter().map(|query| {
            let epoch = (version >= 4).then_some(query.leader_epoch);
            let entry = ListOffsetsPartition::default()
                .with_partition_index(query.partition.partition())
                .with_current_leader_epoch(epoch.unwrap_or(-1))
                .with_timestamp(query.about);
            (&query.partition, entry)
        });
        let topics = by_topic(entries, |name, partitions| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(isolation as i8)
            .with_topics(topics)
    };
    let response = client.call(Route::general(leader), 2..=9, request).await?;
    let mut answers = PartitionResults::default();
    for topic in &response.topics {
        for it in &topic.partitions {
            let offset = (it.offset >= 0).then_some(it.offset);
            answers.add(&topic.name, it.partition_index, it.error_code, offset);
        }
    }
    Ok(answers)
}

/// The end offset of each leader epoch, or of the last epoch before it, if the leader knows it.
pub(super) async fn epoch_ends(
    client: &Client,
    leader: i32,
    queries: &[PartitionQuery<i32>],
) -> Result<PartitionResults<Option<Position>>> {
    let request = |_| {
        let entries = queries.iter().map(|query| {
            let entry = OffsetForLeaderPartition::default()
                .with_partition(query.partition.partition())
                .with_current_leader_epoch(query.leader_epoch)
                .with_leader_epoch(query.about);
            (&query.partition, entry)
        });
        let topics = by_topic(entries, |name, partitions| {
            OffsetForLeaderTopic::default().with_topic(name).with_partitions(partitions)
        });
        OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(topics)
    };
    // Before version 3 only brokers may ask.
    let response = client.call(Route::general(leader), 3..=4, request).await?;
    let mut answers = PartitionResults::default();
    for topic in &response.topics {
        for it in &topic.partitions {
            let end = (it.end_offset >= 0 && it.leader_epoch >= 0)
                .then_some(Position { offset: it.end_offset, epoch: Some(it.leader_epoch) });
            answers.add(&topic.topic, it.partition, it.error_code, end);
        }
    }
    Ok(answers)
}

/// A group's committed offsets. One that is pending in a transaction gives a retriable error.
pub(super) async fn fetch_committed(
    client: &Client,
    group: &str,
    partitions: &[TopicPartition],
) -> Result<PartitionResults<Option<Commit>>> {
    let request = |version| {
        let entries = partitions.iter().map(|it| (it, it.partition()));
        let topics = by_topic(entries, |name, indexes| {
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)
        });
        OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(Some(topics))
            .with_require_stable(version >= 7)
    };
    let key = CoordinatorKey::Group(group.to_owned());
    let response =
        client.call_coordinator(&key, Duration::ZERO, 2..=7, request, |it| it.error_code).await?;
    Error::check(response.error_code, None)?;
    let mut answers = PartitionResults::default();
    for topic in &response.topics {
        for it in &topic.partitions {
            answers.add(&topic.name, it.partition_index, it.error_code, Commit::read(it));
        }
    }
    Ok(answers)
}

/// Commits as `member`. If several partitions fail, an error that is not retriable is preferred.
pub(super) async fn commit(
    client: &Client,
    member: &GroupMetadata,
    offsets: &Offsets,
) -> Result<()> {
    let request = |version| {
        let entries = offsets.iter().map(|(partition, commit)| {
            let epoch = commit.leader_epoch.filter(|_| version >= 6).unwrap_or(-1);
            (partition, commit.to_wire(partition).with_committed_leader_epoch(epoch))
        });
        let topics = by_topic(entries, |name, partitions| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        });
        OffsetCommitRequest::default()
            .with_group_id(text(&member.group_id).into())
            .with_generation_id_or_member_epoch(member.generation)
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_topics(topics)
    };
    let code = |response: &OffsetCommitResponse| {
        let entries = response.topics.iter().flat_map(|topic| &topic.partitions);
        let mut codes = entries.map(|entry| entry.error_code);
        let moved =
            [ResponseError::CoordinatorNotAvailable.code(), ResponseError::NotCoordinator.code()];
        codes.find(|code| moved.contains(code)).unwrap_or(0)
    };
    let key = CoordinatorKey::Group(member.group_id.clone());
    let response = client.call_coordinator(&key, Duration::ZERO, 2..=9, request, code).await?;
    let mut answers = PartitionResults::default();
    for topic in &response.topics {
        for it in &topic.partitions {
            answers.add(&topic.name, it.partition_index, it.error_code, ());
        }
    }
    let errors = offsets.iter().filter_map(|(it, _)| Some(answers.take(it).err()?.context(it)));
    errors.min_by_key(Error::is_retriable).map_or(Ok(()), Err)
}
