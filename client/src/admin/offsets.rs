//! Requests to partition leaders: listing offsets, and deleting records.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};

use super::record_times::times_at;
use super::topics::{Topic, no_leader};
use super::{Admin, PerPartition, by_topic, missing_entry};
use crate::network::Route;
use crate::{Error, ErrorKind, Result, TopicPartition};

const END: i64 = -1;
pub(super) const START: i64 = -2;

/// A number to send with each partition: a time or an offset.
pub(super) type PartitionValues = BTreeMap<TopicPartition, i64>;

#[derive(Clone, Copy)]
pub(super) enum LeaderRequest {
    List,
    Times,
    Delete,
}

impl Admin {
    /// The first offset that each partition still has.
    pub async fn start_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> PerPartition<i64> {
        self.ask_leaders(LeaderRequest::List, all(partitions, START)).await
    }

    /// Each partition's high watermark: one past the last offset that consumers can read.
    pub async fn end_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> PerPartition<i64> {
        self.ask_leaders(LeaderRequest::List, all(partitions, END)).await
    }

    /// The offset of each partition's first record at or after `unix_millis`, if there is one.
    pub async fn offsets_at(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        unix_millis: i64,
    ) -> PerPartition<Option<i64>> {
        let values = all(partitions, unix_millis.max(0));
        let answers = self.ask_leaders(LeaderRequest::List, values).await.into_iter();
        let found = |offset: i64| (offset >= 0).then_some(offset);
        answers.map(|(id, answer)| (id, answer.map(found))).collect()
    }

    /// Deletes each partition's records before the given offset. Returns the new start offsets.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> PerPartition<i64> {
        // On the wire -1 deletes every record, which a caller's arithmetic error must not cause.
        let before = PartitionValues::from_iter(before.into_iter().map(|(id, it)| (id, it.max(0))));
        self.ask_leaders(LeaderRequest::Delete, before).await
    }

    /// Retries the partitions that fail with a retriable error, and only those.
    pub(super) async fn ask_leaders(
        &self,
        request: LeaderRequest,
        mut values: PartitionValues,
    ) -> PerPartition<i64> {
        let mut retry = self.client.retry(self.timeout).fail_if_unreachable();
        let mut answers = PerPartition::new();
        while !values.is_empty() {
            let round = self.ask_leaders_once(request, &values).await;
            let mut round = round.unwrap_or_else(|error| fail_all(&values, &error));
            let mut retriable = None;
            values.retain(|id, _| {
                let answer = round.remove(id).unwrap_or_else(|| Err(missing_entry()));
                let answer = answer.map_err(|error| error.context(id));
                let is_transient =
                    |it: &&Error| it.is_retriable() && it.kind() != ErrorKind::NotFound;
                let again = answer.as_ref().err().filter(is_transient).cloned();
                answers.insert(id.clone(), answer);
                again.map(|error| retriable = Some(error)).is_some()
            });
            if let Some(error) = retriable
                && retry.after(error).await.is_err()
            {
                break;
            }
        }
        answers
    }

    async fn ask_leaders_once(
        &self,
        request: LeaderRequest,
        values: &PartitionValues,
    ) -> Result<PerPartition<i64>> {
        let names = BTreeSet::from_iter(values.keys().map(TopicPartition::topic));
        let topics = BTreeMap::from_iter(self.describe_once(Some(Vec::from_iter(names))).await?);
        let (mut answers, mut shares) =
            (PerPartition::new(), BTreeMap::<i32, PartitionValues>::new());
        for (id, &value) in values {
            match leader_of(id, &topics) {
                Ok(leader) => _ = shares.entry(leader).or_default().insert(id.clone(), value),
                Err(error) => answers.extend([(id.clone(), Err(error))]),
            }
        }
        let calls = shares.into_iter().map(|(leader, share)| async move {
            let answered = match request {
                LeaderRequest::List => list_at(self, leader, &share).await,
                LeaderRequest::Times => Ok(times_at(self, leader, &share).await),
                LeaderRequest::Delete => delete_at(self, leader, &share).await,
            };
            answered.unwrap_or_else(|error| fail_all(&share, &error))
        });
        answers.extend(join_all(calls).await.into_iter().flatten());
        Ok(answers)
    }
}

pub(super) async fn list_at(
    admin: &Admin,
    leader: i32,
    times: &PartitionValues,
) -> Result<PerPartition<i64>> {
    let entries = times.iter().map(|(id, &time)| {
        let entry = ListOffsetsPartition::default().with_partition_index(id.partition());
        (id, entry.with_timestamp(time))
    });
    let topics = by_topic(entries, |name, entries| {
        ListOffsetsTopic::default().with_name(name).with_partitions(entries)
    });
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
    let response = admin.client.call(Route::general(leader), 1..=9, |_| request).await?;
    let answers = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let id = TopicPartition::new(topic.name.as_str(), it.partition_index);
            (id, Error::check(it.error_code, None).map(|()| it.offset))
        })
    });
    Ok(answers.collect())
}

async fn delete_at(
    admin: &Admin,
    leader: i32,
    offsets: &PartitionValues,
) -> Result<PerPartition<i64>> {
    let entries = offsets.iter().map(|(id, &offset)| {
        let entry = DeleteRecordsPartition::default().with_partition_index(id.partition());
        (id, entry.with_offset(offset))
    });
    let topics = by_topic(entries, |name, entries| {
        DeleteRecordsTopic::default().with_name(name).with_partitions(entries)
    });
    let request = DeleteRecordsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(admin.broker_timeout_ms());
    let response = admin.client.call(Route::general(leader), 0..=2, |_| request).await?;
    let answers = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let id = TopicPartition::new(topic.name.as_str(), it.partition_index);
            (id, Error::check(it.error_code, None).map(|()| it.low_watermark))
        })
    });
    Ok(answers.collect())
}

pub(super) fn leader_of(
    id: &TopicPartition,
    topics: &BTreeMap<String, Result<Topic>>,
) -> Result<i32> {
    let topic = topics.get(id.topic()).ok_or_else(missing_entry)?;
    let partitions = &topic.as_ref().map_err(Error::clone)?.partitions;
    let unknown = || Error::broker(ResponseError::UnknownTopicOrPartition.code(), None);
    let partition = partitions.get(id.partition() as usize);
    partition.ok_or_else(unknown)?.leader.ok_or_else(no_leader)
}

fn all(partitions: impl IntoIterator<Item = TopicPartition>, value: i64) -> PartitionValues {
    partitions.into_iter().map(|id| (id, value)).collect()
}

fn fail_all(values: &PartitionValues, error: &Error) -> PerPartition<i64> {
    values.keys().map(|id| (id.clone(), Err(error.clone()))).collect()
}
