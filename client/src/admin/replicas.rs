//! Moving replicas, and electing leaders.

use std::collections::{BTreeMap, BTreeSet};

use skidway_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use skidway_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use skidway_protocol::messages::elect_leaders_request::TopicPartitions;
use skidway_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    DescribeTopicPartitionsRequest, ElectLeadersRequest, ElectLeadersResponse,
    ListPartitionReassignmentsRequest,
};
use skidway_protocol::{ResponseError, planned};

use super::{Admin, PerPartition, by_topic, check, ids, only, topic_name};
use crate::{Error, Result, TopicPartition};

/// A partition that is moving to other brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The partition.
    pub partition: TopicPartition,
    /// All the brokers that hold it during the move.
    pub replicas: Vec<i32>,
    /// The replicas that are being added.
    pub adding: Vec<i32>,
    /// The replicas that will be removed once the new ones are in sync.
    pub removing: Vec<i32>,
}

/// How to choose a partition's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// Its first replica, if that is in sync.
    Preferred,
    /// Any live replica, if it has no leader. This can lose acknowledged records.
    Unclean,
}

/// The replicas outside a partition's ISR that may hold all of its committed records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EligibleReplicas {
    /// Those that are known to, and so may lead.
    pub eligible: Vec<i32>,
    /// Those that did, but may have lost some since.
    pub last_known: Vec<i32>,
}

impl Admin {
    /// The reassignments in progress, in order of partition.
    pub async fn reassignments(&self) -> Result<Vec<Reassignment>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(self.broker_timeout_ms());
        let topics = self
            .call(0..=0, request, |it| check(it.error_code, &it.error_message).map(|()| it.topics));
        let mut moves = Vec::from_iter(topics.await?.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| Reassignment {
                partition: TopicPartition::new(topic.name.as_str(), it.partition_index),
                replicas: ids(&it.replicas),
                adding: ids(&it.adding_replicas),
                removing: ids(&it.removing_replicas),
            })
        }));
        moves.sort_by(|a, b| a.partition.cmp(&b.partition));
        Ok(moves)
    }

    /// Starts moving each partition to the given brokers, the preferred leader first. A move has
    /// finished when [`Admin::reassignments`] no longer lists it. Skidway's balancer leaves these
    /// partitions alone from then on.
    pub async fn reassign(
        &self,
        targets: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>,
    ) -> Result<PerPartition<()>> {
        self.alter_reassignments(
            targets.into_iter().map(|(id, to)| (id, Some(to))).collect(),
            false,
        )
        .await
    }

    /// Cancels reassignments, and returns their partitions to their previous brokers.
    pub async fn cancel_reassignments(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<PerPartition<()>> {
        self.alter_reassignments(partitions.into_iter().map(|id| (id, None)).collect(), false).await
    }

    /// As [`Admin::reassign`], or with `None` as [`Admin::cancel_reassignments`], for moves that a
    /// program planned only to even out or empty brokers. Skidway's balancer may move these
    /// partitions later, if it could before.
    pub async fn reassign_planned(
        &self,
        targets: impl IntoIterator<Item = (TopicPartition, Option<Vec<i32>>)>,
    ) -> Result<PerPartition<()>> {
        self.alter_reassignments(targets.into_iter().collect(), true).await
    }

    /// Has Skidway's balancer undo the moves that it has under way, and start none for
    /// `balancer.delay.ms`. Call it before planning moves. It changes nothing in Kafka.
    pub async fn pause_balancer(&self) -> Result<()> {
        self.reassign_planned([]).await.map(drop)
    }

    async fn alter_reassignments(
        &self,
        targets: BTreeMap<TopicPartition, Option<Vec<i32>>>,
        is_planned: bool,
    ) -> Result<PerPartition<()>> {
        let entries = targets.iter().map(|(id, brokers)| {
            let brokers = brokers.as_ref().map(|it| it.iter().copied().map(BrokerId).collect());
            let entry = ReassignablePartition::default().with_partition_index(id.partition());
            (id, entry.with_replicas(brokers))
        });
        let topics = by_topic(entries, |name, entries| {
            ReassignableTopic::default().with_name(name).with_partitions(entries)
        });
        let mut request = AlterPartitionReassignmentsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(self.broker_timeout_ms());
        if is_planned {
            planned::mark(&mut request);
        }
        self.call(0..=1, request, read_altered).await
    }

    /// Holds an election for each partition. One that needs none counts as a success.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<PerPartition<()>> {
        let partitions = BTreeSet::from_iter(partitions);
        let entries = partitions.iter().map(|id| (id, id.partition()));
        let topics = by_topic(entries, |name, entries| {
            TopicPartitions::default().with_topic(name).with_partitions(entries)
        });
        let request = ElectLeadersRequest::default()
            .with_election_type(i8::from(election == Election::Unclean))
            .with_topic_partitions(Some(topics))
            .with_timeout_ms(self.broker_timeout_ms());
        self.call(1..=2, request, read_elections).await
    }

    /// For each partition of `topic`, the brokers that it waits for if it has no leader.
    pub async fn eligible_replicas(
        &self,
        topic: &str,
    ) -> Result<BTreeMap<TopicPartition, EligibleReplicas>> {
        let (mut found, mut first) = (BTreeMap::new(), 0);
        loop {
            let cursor = Cursor::default().with_topic_name(topic_name(topic));
            let request = DescribeTopicPartitionsRequest::default()
                .with_topics(vec![TopicRequest::default().with_name(topic_name(topic))])
                .with_cursor(Some(cursor.with_partition_index(first)));
            let page = self.call(0..=0, request, |reply| {
                let it = only(reply.topics)?;
                Error::check(it.error_code, None).map(|()| (it.partitions, reply.next_cursor))
            });
            let about = |error: Error| error.context(format_args!("topic {topic:?}"));
            let (partitions, next) = page.await.map_err(about)?;
            found.extend(partitions.into_iter().map(|it| {
                let [eligible, last_known] = [it.eligible_leader_replicas, it.last_known_elr]
                    .map(|brokers| ids(&brokers.unwrap_or_default()));
                let id = TopicPartition::new(topic, it.partition_index);
                (id, EligibleReplicas { eligible, last_known })
            }));
            match next {
                Some(next) if next.partition_index > first => first = next.partition_index,
                _ => return Ok(found),
            }
        }
    }
}

fn read_altered(response: AlterPartitionReassignmentsResponse) -> Result<PerPartition<()>> {
    check(response.error_code, &response.error_message)?;
    let outcomes = response.responses.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let id = TopicPartition::new(topic.name.as_str(), it.partition_index);
            (id, check(it.error_code, &it.error_message))
        })
    });
    Ok(outcomes.collect())
}

fn read_elections(response: ElectLeadersResponse) -> Result<PerPartition<()>> {
    Error::check(response.error_code, None)?;
    let outcomes = response.replica_election_results.iter().flat_map(|topic| {
        topic.partition_result.iter().map(|it| {
            let id = TopicPartition::new(topic.topic.as_str(), it.partition_id);
            let is_needed = it.error_code != ResponseError::ElectionNotNeeded.code();
            let code = if is_needed { it.error_code } else { 0 };
            (id, check(code, &it.error_message))
        })
    });
    Ok(outcomes.collect())
}
