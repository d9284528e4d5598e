//! ListPartitionReassignments. Healing and growth are reassignments too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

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
        let wanted = |name: &str, index| {
            request.topics.is_none() || asked.get(name).is_some_and(|it| it.contains(&index))
        };
        let image = call.shard.env.image();
        let topics: Vec<_> = match request.topics {
            _ if image.reassigning_partitions() == 0 => Vec::new(),
            Some(_) => asked.keys().filter_map(|name| image.topic_named(name)).collect(),
            None => image.topics().collect(),
        };
        let topics = topics.iter().filter_map(|it| moves(it, |index| wanted(&it.name, index)));
        Response::default().with_error_message(None).with_topics(topics.collect())
    }
}

fn moves(topic: &Topic, wanted: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let moving = topic.iter().filter(|(id, it)| it.is_reassigning() && wanted(id.index));
    let partitions = moving.map(|(id, partition)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(id.index)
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
