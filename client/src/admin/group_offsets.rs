//! The offsets that groups have committed.

use std::collections::{BTreeMap, BTreeSet};

use skidway_protocol::ResponseError;
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use skidway_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use skidway_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetFetchRequest,
    OffsetFetchResponse,
};

use super::groups::{about, group_id};
use super::{Admin, PerPartition, by_topic};
use crate::{Commit, Error, ErrorKind, Result, TopicPartition};

impl Admin {
    /// A group's committed offsets. Empty if the group does not exist.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, Commit>> {
        let attempt = || async {
            let request =
                OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(None);
            let response = self.call_group(group, 2..=7, request, |it| it.error_code).await?;
            read_commits(&response)
        };
        self.with_retries(attempt).await.map_err(|it| about(group, it))
    }

    /// Commits offsets for a group, and creates the group if needed. While the group has members,
    /// it fails with [`ErrorKind::InvalidState`].
    pub async fn set_group_offsets(
        &self,
        group: &str,
        commits: impl IntoIterator<Item = (TopicPartition, Commit)>,
    ) -> Result<PerPartition<()>> {
        let commits = BTreeMap::from_iter(commits);
        let topics =
            by_topic(commits.iter().map(|(id, it)| (id, it.to_wire(id))), |name, entries| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(entries)
            });
        let request =
            OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(topics);
        let attempt = || self.call_group(group, 6..=9, request.clone(), group_error_code);
        let response = self.with_retries(attempt).await.map_err(|it| about(group, it))?;
        if group_error_code(&response) == ResponseError::UnknownMemberId.code() {
            let message = "its offsets can't be set while it has members";
            return Err(about(group, Error::new(ErrorKind::InvalidState, message)));
        }
        let outcomes = response.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| outcome(&topic.name, it.partition_index, it.error_code))
        });
        Ok(outcomes.collect())
    }

    /// Deletes a group's offsets in these partitions. No member may subscribe to their topics.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<PerPartition<()>> {
        let partitions = BTreeSet::from_iter(partitions);
        let entry = OffsetDeleteRequestPartition::default;
        let entries =
            partitions.iter().map(|id| (id, entry().with_partition_index(id.partition())));
        let topics = by_topic(entries, |name, entries| {
            OffsetDeleteRequestTopic::default().with_name(name).with_partitions(entries)
        });
        let request =
            OffsetDeleteRequest::default().with_group_id(group_id(group)).with_topics(topics);
        let attempt = || async {
            let called = self.call_group(group, 0..=0, request.clone(), |it| it.error_code);
            let response = called.await?;
            Error::check(response.error_code, None).map(|()| response.topics)
        };
        let topics = self.with_retries(attempt).await.map_err(|it| about(group, it))?;
        let outcomes = topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| outcome(&topic.name, it.partition_index, it.error_code))
        });
        Ok(outcomes.collect())
    }
}

fn read_commits(response: &OffsetFetchResponse) -> Result<BTreeMap<TopicPartition, Commit>> {
    Error::check(response.error_code, None)?;
    let mut commits = BTreeMap::new();
    for topic in &response.topics {
        for it in &topic.partitions {
            Error::check(it.error_code, None)?;
            let id = TopicPartition::new(topic.name.as_str(), it.partition_index);
            commits.extend(Commit::read(it).map(|commit| (id, commit)));
        }
    }
    Ok(commits)
}

/// The error that concerns the group. The reply repeats it for each partition that exists.
fn group_error_code(response: &OffsetCommitResponse) -> i16 {
    let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    let mut codes = partitions.map(|partition| partition.error_code);
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    codes.find(|&code| code != 0 && code != unknown).unwrap_or(0)
}

fn outcome(topic: &str, partition: i32, code: i16) -> (TopicPartition, Result<()>) {
    let id = TopicPartition::new(topic, partition);
    let outcome = Error::check(code, None).map_err(|error| error.context(&id));
    (id, outcome)
}
