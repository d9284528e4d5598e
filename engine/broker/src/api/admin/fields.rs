//! The metadata's values as the wire has them.

use std::borrow::Cow;

use skidway_metadata::{Broker, BrokerState, Image, Partition};
use skidway_protocol::messages::BrokerId;
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::NodeId;

/// What can be done to a topic: a bit for each ACL operation. Authorization clears those that are
/// denied.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
/// The same for the cluster.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub(super) fn cluster_id(image: &Image) -> Option<StrBytes> {
    image.cluster_id().map(|id| id.to_string().into())
}

pub(super) fn is_listed(broker: &Broker) -> bool {
    broker.state != BrokerState::Fenced
}

/// Whom clients should send changes to. Any broker forwards them, and this one is known to answer.
pub(super) fn controller_id(image: &Image, this: NodeId) -> BrokerId {
    let mut candidates = image.broker(this).into_iter().chain(image.brokers());
    let broker = candidates.find(|broker| is_listed(broker));
    BrokerId(NodeId::to_wire(broker.map(|broker| broker.id)))
}

pub(super) fn offline_replicas(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    let is_offline = |node: &&NodeId| {
        image.state_of(**node) == BrokerState::Fenced || partition.offline.contains(node)
    };
    let offline = partition.replicas.iter().filter(is_offline);
    offline.map(|node| BrokerId(node.0)).collect()
}

/// The error code for a topic that doesn't exist.
pub(super) fn absence(name: &str) -> i16 {
    match skidway_controller::admin::check_topic_name(name) {
        Ok(()) => ResponseError::UnknownTopicOrPartition.code(),
        Err(_) => ResponseError::InvalidTopicException.code(),
    }
}

/// Nearly all names are in the catalogue, and need no copy.
pub(super) fn config_name(name: Cow<'static, str>) -> StrBytes {
    match name {
        Cow::Borrowed(name) => StrBytes::from_static_str(name),
        Cow::Owned(name) => name.into(),
    }
}
