//! What one broker says about the cluster.

use std::collections::BTreeMap;

use skidway_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use skidway_protocol::messages::{
    BrokerId, DescribeQuorumRequest, MetadataRequest, describe_quorum_request,
};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, TopicId};

use super::{Client, ClientError, topic_name};

/// A Metadata reply for all topics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The live brokers, in order.
    pub brokers: Vec<NodeId>,
    /// The topics, by name.
    pub topics: BTreeMap<String, TopicState>,
}

/// One topic in [`Metadata`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicState {
    /// Its id.
    pub id: TopicId,
    /// Its partitions, by index.
    pub partitions: Vec<PartitionState>,
}

/// One partition in [`Metadata`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionState {
    /// Its leader.
    pub leader: Option<NodeId>,
    /// Its leader epoch.
    pub epoch: LeaderEpoch,
    /// Its replicas, the preferred leader first.
    pub replicas: Vec<NodeId>,
    /// Its in-sync replicas, in order of id.
    pub isr: Vec<NodeId>,
}

impl PartitionState {
    /// Whether it has a leader, and every replica is in sync.
    pub fn is_fully_replicated(&self) -> bool {
        self.leader.is_some() && self.replicas.iter().all(|node| self.isr.contains(node))
    }
}

impl Metadata {
    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics.values().flat_map(|state| {
            let topic = state.id;
            let ids = (0..).map(move |index| PartitionId { topic, index });
            ids.zip(&state.partitions)
        })
    }

    /// Describes the first thing in which it is unlike `other`.
    pub(crate) fn difference(&self, other: &Self) -> String {
        let outline = |it: &Self| {
            let topics = it.topics.iter().map(|(name, it)| (name, it.id, it.partitions.len()));
            format!("brokers {:?} and topics {:?}", it.brokers, Vec::from_iter(topics))
        };
        match self.partitions().zip(other.partitions()).find(|(ours, theirs)| ours != theirs) {
            Some((ours, theirs)) if ours.0 == theirs.0 => format!("{ours:?}, not {:?}", theirs.1),
            _ => format!("{}, not {}", outline(self), outline(other)),
        }
    }
}

fn sorted(nodes: impl IntoIterator<Item = BrokerId>) -> Vec<NodeId> {
    let mut nodes: Vec<_> = nodes.into_iter().map(|node| NodeId(node.0)).collect();
    nodes.sort();
    nodes
}

fn partition_state(partition: MetadataResponsePartition) -> PartitionState {
    PartitionState {
        leader: NodeId::from_wire(partition.leader_id.0),
        epoch: LeaderEpoch(partition.leader_epoch),
        replicas: partition.replica_nodes.iter().map(|node| NodeId(node.0)).collect(),
        isr: sorted(partition.isr_nodes),
    }
}

fn topic_state(mut topic: MetadataResponseTopic) -> (String, TopicState) {
    topic.partitions.sort_by_key(|it| it.partition_index);
    let partitions = topic.partitions.into_iter().map(partition_state).collect();
    let name = topic.name.expect("a listed topic has a name");
    (name.to_string(), TopicState { id: TopicId(topic.topic_id), partitions })
}

impl Client {
    /// Asks `node` for all topics.
    pub async fn metadata(&self, node: NodeId) -> Result<Metadata, ClientError> {
        let request = MetadataRequest::default().with_topics(None);
        let response = self.call(node, 12, &request).await?;
        Ok(Metadata {
            brokers: sorted(response.brokers.iter().map(|broker| broker.node_id)),
            topics: response.topics.into_iter().map(topic_state).collect(),
        })
    }

    /// Asks `node` for the active controller and the voters.
    pub async fn quorum(&self, node: NodeId) -> Result<(NodeId, Vec<NodeId>), ClientError> {
        let topic = describe_quorum_request::TopicData::default()
            .with_topic_name(topic_name("__cluster_metadata"))
            .with_partitions(vec![describe_quorum_request::PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let response = self.call(node, 2, &request).await?;
        ClientError::check(response.error_code, response.error_message.as_ref())?;
        let quorum = &response.topics[0].partitions[0];
        ClientError::check(quorum.error_code, quorum.error_message.as_ref())?;
        let voters = sorted(quorum.current_voters.iter().map(|voter| voter.replica_id));
        Ok((NodeId(quorum.leader_id.0), voters))
    }
}
