//! Topics and their partitions.

use std::sync::Arc;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::metadata_response::MetadataResponseTopic;
use skidway_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use skidway_records::TopicId;

use super::{Admin, check, ids, only, topic_name};
use crate::types::text;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A topic to create. The cluster's defaults apply to whatever is not set.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    replicas: Vec<Vec<i32>>,
    configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            replicas: Vec::new(),
            configs: Vec::new(),
        }
    }

    /// How many partitions it has.
    pub fn partitions(mut self, count: i32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// How many replicas each partition has.
    pub fn replication_factor(mut self, count: i16) -> Self {
        self.replication_factor = Some(count);
        self
    }

    /// Adds a partition on these brokers, the preferred leader first. Use it instead of
    /// [`partitions`](Self::partitions) and [`replication_factor`](Self::replication_factor).
    pub fn partition_on(mut self, brokers: impl IntoIterator<Item = i32>) -> Self {
        self.replicas.push(brokers.into_iter().collect());
        self
    }

    /// Sets a topic config, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((name.into(), value.into()));
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let assignments = (0..).zip(&self.replicas).map(|(index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        });
        let configs = self.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        CreatableTopic::default()
            .with_name(topic_name(&self.name))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect())
    }
}

/// A topic as the cluster describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// The topic id, as Kafka's tools print it. A topic that is created again gets a new id.
    pub id: Option<String>,
    /// Whether it is an internal topic, like `__consumer_offsets`.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
}

/// A partition's leader and replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// Its topic and number.
    pub id: TopicPartition,
    /// The broker that leads it, unless it is offline.
    pub leader: Option<i32>,
    /// Rises with each change of leader.
    pub leader_epoch: i32,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<i32>,
    /// The in-sync replicas.
    pub in_sync: Vec<i32>,
}

impl Topic {
    fn read(topic: &MetadataResponseTopic) -> Result<Self> {
        let name: Arc<str> = topic.name.as_ref().map_or("", |name| name.as_str()).into();
        Error::check(topic.error_code, None).map_err(|error| about(&name, error))?;
        let partitions = topic.partitions.iter().map(|partition| Partition {
            id: TopicPartition::new(Arc::clone(&name), partition.partition_index),
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
        });
        let mut partitions = Vec::from_iter(partitions);
        partitions.sort_by_key(|partition| partition.id.partition());
        Ok(Self {
            name: name.to_string(),
            id: (!topic.topic_id.is_nil()).then(|| TopicId(topic.topic_id).to_string()),
            is_internal: topic.is_internal,
            partitions,
        })
    }
}

fn about(topic: &str, error: Error) -> Error {
    error.context(format!("topic {topic:?}"))
}

impl Admin {
    /// Every topic, in order of name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        let listed = self.with_retries(|| self.describe_once(None)).await?;
        // One that is being created or deleted may be listed with an error.
        let mut topics = Vec::from_iter(listed.into_iter().filter_map(|(_, topic)| topic.ok()));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// One topic, or [`ErrorKind::NotFound`].
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.with_retries(|| self.topic_once(name)).await
    }

    /// Waits until a topic exists and each of its partitions has a leader, and describes it.
    pub async fn await_topic(&self, name: &str) -> Result<Topic> {
        self.await_partitions(name, 0).await
    }

    /// Creates a topic, and describes it once each partition has a leader.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<Topic> {
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.to_wire()])
            .with_timeout_ms(self.broker_timeout_ms());
        let created = self.call_within_quota(4..=7, request, |response| {
            only(response.topics).and_then(|it| check(it.error_code, &it.error_message))
        });
        created.await.map_err(|error| about(&topic.name, error))?;
        self.await_topic(&topic.name).await
    }

    /// Adds partitions until the topic has `total`, and describes it once the new ones have
    /// leaders. Keys then hash to other partitions than before.
    pub async fn grow_topic(&self, name: &str, total: i32) -> Result<Topic> {
        let before = self.topic(name).await?.partitions.len();
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.broker_timeout_ms());
        let grown = self.call_within_quota(0..=3, request, |response| {
            only(response.results).and_then(|it| check(it.error_code, &it.error_message))
        });
        grown.await.map_err(|error| about(name, error))?;
        self.await_partitions(name, before).await
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.broker_timeout_ms());
        let deleted = self.call_within_quota(1..=5, request, |response| {
            only(response.responses).and_then(|it| check(it.error_code, &it.error_message))
        });
        deleted.await.map_err(|error| about(name, error))
    }

    /// Waits for leaders from partition `first` on. Kafka answers before its brokers know of them.
    async fn await_partitions(&self, name: &str, first: usize) -> Result<Topic> {
        let is_ready = |topic: &Topic| {
            let new = topic.partitions.get(first..).unwrap_or_default();
            !new.is_empty() && new.iter().all(|partition| partition.leader.is_some())
        };
        let attempt = || async move {
            match self.topic_once(name).await {
                Ok(topic) if is_ready(&topic) => Ok(topic),
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Err(about(name, no_leader())),
            }
        };
        self.with_retries(attempt).await
    }

    async fn topic_once(&self, name: &str) -> Result<Topic> {
        only(self.describe_once(Some(vec![name])).await?)?.1
    }

    /// The named topics, or all of them.
    pub(super) async fn describe_once(
        &self,
        names: Option<Vec<&str>>,
    ) -> Result<Vec<(String, Result<Topic>)>> {
        let asked = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.into_iter().map(asked).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.client.call_any(4..=12, |_| request).await?;
        let named =
            |it: &MetadataResponseTopic| Some((it.name.as_ref()?.to_string(), Topic::read(it)));
        Ok(response.topics.iter().filter_map(named).collect())
    }
}

pub(super) fn no_leader() -> Error {
    Error::broker(ResponseError::LeaderNotAvailable.code(), None)
}
