//! ListPartitionReassignments. Healing and growth are reassignments too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_controller::api::{Failure, topic_name};
use skidway_metadata::Topic;
use skidway_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use skidway_protocol::messages::{
    ListPartitionReassignmentsRequest as Request, ListPartitionReassignmentsResponse as Response,
};
use skidway_security::acl::Operation::Describe;

use super::access::require_cluster;
use super::fields::broker_ids;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Describe, |Failure { code, message }| {
            Self::Response::default().with_error_code(code).with_error_message(message)
        })
    }

    async fn handle(call: &Call, request: Self) -> Response {
        let mut asked: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
        for topic in request.topics.iter().flatten() {
            asked.entry(&topic.name).or_default().extend(&topic.partition_indexes);
        }
        let image = call.shard.env.image();
        let of_asked =
            |(name, indexes): (&str, BTreeSet<i32>)| moves(image.topic_named(name)?, indexes);
        let of_all = |topic: &Arc<Topic>| moves(topic, 0..topic.partitions.len() as i32);
        let topics = match request.topics {
            _ if image.reassigning_partitions() == 0 => Vec::new(),
            Some(_) => asked.into_iter().filter_map(of_asked).collect(),
            None => image.topics().filter_map(of_all).collect(),
        };
        Response::default().with_error_message(None).with_topics(topics)
    }
}

/// The reassignments of those of `indexes` that exist.
fn moves(
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let existing = indexes.into_iter().filter_map(|index| Some((index, topic.partition(index)?)));
    let partitions = existing.filter(|(_, it)| it.is_reassigning()).map(|(index, partition)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&partition.adding))
            .with_removing_replicas(broker_ids(&partition.removing))
    });
    let partitions: Vec<_> = partitions.collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(partitions)
    })
}
