//! Changes to the metadata, through any broker.

use skidway_protocol::StrBytes;
use skidway_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::delete_topics_request::DeleteTopicState;
use skidway_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteTopicsRequest, ElectLeadersRequest, InitProducerIdRequest,
    ListPartitionReassignmentsRequest,
};
use skidway_records::{NodeId, Producer, TopicId};

use super::transactions::producer;
use super::{Client, ClientError, topic_name};
use crate::TopicPartition;

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: i32,
    /// How many replicas each has, unless that is left to the cluster.
    pub replicas: Option<usize>,
    /// Its own configs.
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic of one partition, with the cluster's defaults.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), partitions: 1, replicas: None, configs: Vec::new() }
    }

    /// States how many partitions it has.
    #[must_use]
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// States its replication factor.
    #[must_use]
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Sets one config.
    #[must_use]
    pub fn config(mut self, name: &str, value: impl ToString) -> Self {
        self.configs.push((name.into(), value.to_string()));
        self
    }
}

impl Client {
    /// Creates a topic.
    pub async fn create_topic(&self, via: NodeId, new: &NewTopic) -> Result<TopicId, ClientError> {
        let config = |(name, value): &(String, String)| {
            CreatableTopicConfig::default()
                .with_name(StrBytes::from_string(name.clone()))
                .with_value(Some(StrBytes::from_string(value.clone())))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(&new.name))
            .with_num_partitions(new.partitions)
            .with_replication_factor(new.replicas.map_or(-1, |replicas| replicas as i16))
            .with_configs(new.configs.iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        let result = &self.call(via, 7, &request).await?.topics[0];
        ClientError::check(result.error_code, result.error_message.as_ref())?;
        Ok(TopicId(result.topic_id))
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, via: NodeId, topic: TopicId) -> Result<(), ClientError> {
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_topic_id(topic.0)])
            .with_timeout_ms(self.timeout_ms());
        let result = &self.call(via, 6, &request).await?.responses[0];
        ClientError::check(result.error_code, result.error_message.as_ref())
    }

    /// Raises the number of a topic's partitions to `count`.
    pub async fn add_partitions(
        &self,
        via: NodeId,
        topic: &str,
        count: i32,
    ) -> Result<(), ClientError> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(topic))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        let result = &self.call(via, 3, &request).await?.results[0];
        ClientError::check(result.error_code, result.error_message.as_ref())
    }

    /// Starts moving a partition to `replicas`, or with `None` cancels its move.
    pub async fn reassign(
        &self,
        via: NodeId,
        (topic, index): TopicPartition<'_>,
        replicas: Option<&[NodeId]>,
    ) -> Result<(), ClientError> {
        let replicas = replicas.map(|nodes| nodes.iter().map(|node| BrokerId(node.0)).collect());
        let partition =
            ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
        let topic = ReassignableTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        let response = self.call(via, 0, &request).await?;
        ClientError::check(response.error_code, response.error_message.as_ref())?;
        let result = &response.responses[0].partitions[0];
        ClientError::check(result.error_code, result.error_message.as_ref())
    }

    /// Whether any partition is being moved.
    pub async fn is_reassigning(&self, via: NodeId) -> Result<bool, ClientError> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        let response = self.call(via, 0, &request).await?;
        ClientError::check(response.error_code, response.error_message.as_ref())?;
        Ok(!response.topics.is_empty())
    }

    /// Gives every partition back to its preferred leader, where that is in sync.
    pub async fn elect_preferred_leaders(&self, via: NodeId) -> Result<(), ClientError> {
        let request = ElectLeadersRequest::default()
            .with_topic_partitions(None)
            .with_timeout_ms(self.timeout_ms());
        ClientError::check(self.call(via, 2, &request).await?.error_code, None)
    }

    /// Gets an id for an idempotent producer.
    pub async fn new_producer(&self, via: NodeId) -> Result<Producer, ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.call(via, 4, &request).await?;
        ClientError::check(response.error_code, None)?;
        Ok(producer(response.producer_id.0, response.producer_epoch))
    }
}
