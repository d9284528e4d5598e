//! Metadata from a node that is fenced or may be cut off: it must not call clients to itself.

use skidway_protocol::ResponseError;
use skidway_protocol::messages::MetadataResponse;
use skidway_records::{NodeId, PartitionId, TopicId};
use skidway_replica::DoubtedLeaderships;

/// Takes the leaderships that `doubted` covers out of `response`. A node that then leads nothing
/// in it leaves the list of brokers too, so that the client puts its next request to another.
pub(super) fn hide_leaders(
    response: &mut MetadataResponse,
    me: NodeId,
    doubted: &DoubtedLeaderships,
) {
    let mut still_leads = false;
    for answer in &mut response.topics {
        let topic = TopicId(answer.topic_id);
        for partition in answer.partitions.iter_mut().filter(|it| it.leader_id == me.0) {
            let index = partition.partition_index;
            if doubted.covers(PartitionId { topic, index }) {
                partition.error_code = ResponseError::LeaderNotAvailable.code();
                partition.leader_id = (-1).into();
            } else {
                still_leads = true;
            }
        }
    }
    let other = response.brokers.iter().find(|it| it.node_id != me.0);
    if let Some(other) = other.filter(|_| !still_leads) {
        response.controller_id = other.node_id;
        response.brokers.retain(|broker| broker.node_id != me.0);
    }
}
