//! DescribeTopicPartitions, a page at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use skidway_controller::api::topic_name;
use skidway_metadata::{Image, Partition};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_topic_partitions_request::TopicRequest;
use skidway_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic, DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use skidway_protocol::messages::{
    DescribeTopicPartitionsRequest as Request, DescribeTopicPartitionsResponse as Response,
};
use skidway_records::NodeId;
use skidway_security::acl::Operation::Describe;

use super::fields::{TOPIC_OPERATIONS, absence, broker_ids, offline_replicas};
use crate::api::access::Resource::Topic;
use crate::api::access::{Authorization, Authorizer, TOPIC_DENIED};
use crate::api::handler::{Api, Call};

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let from = self.cursor.as_ref().map(|it| it.topic_name.clone());
        let (from, mut denied) = (from.unwrap_or_default(), Vec::new());
        // A cursor that is not among the topics named is the handler's to refuse.
        let is_sound = self.topics.is_empty() || self.topics.iter().any(|it| it.name == from);
        if self.topics.is_empty() {
            let image = access.shard.env.image();
            let visible = image.topics().filter(|it| access.allows(Describe, Topic(&it.name)));
            let asked = visible.map(|it| TopicRequest::default().with_name(topic_name(&it.name)));
            self.topics.extend(asked);
        } else {
            denied = access.remove_denied(&mut self.topics, Describe, |it| Topic(&it.name));
        }
        if is_sound && self.topics.iter().all(|it| it.name != from) {
            self.cursor = None;
            self.topics.retain(|it| it.name > from);
        }
        let denied = denied.into_iter().filter(move |it| it.name >= from);
        let refusals = denied.map(|topic| {
            DescribeTopicPartitionsResponseTopic::default()
                .with_error_code(TOPIC_DENIED)
                .with_name(Some(topic.name))
        });
        // An empty list would ask for all topics.
        if self.topics.is_empty() {
            return Authorization::Refuse(
                Self::Response::default().with_topics(refusals.collect()),
            );
        }
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for topic in &mut response.topics {
                let name = topic.name.as_ref().map_or("", |name| name);
                access.filter_operations(&mut topic.topic_authorized_operations, Topic(name));
            }
            response.topics.extend(refusals);
        })
    }

    async fn handle(call: &Call, request: Self) -> Response {
        let image = call.shard.env.image();
        let names: BTreeSet<&str> = request.topics.iter().map(|it| it.name.as_str()).collect();
        let cursor = request.cursor.as_ref().map(|it| (it.topic_name.as_str(), it.partition_index));
        let is_astray = |(name, index)| index < 0 || !(names.is_empty() || names.contains(name));
        if cursor.is_some_and(is_astray) {
            let code = ResponseError::InvalidRequest.code();
            let topics = names.iter().map(|name| entry(name).with_error_code(code));
            return Response::default().with_topics(topics.collect());
        }
        let asked = usize::try_from(request.response_partition_limit).unwrap_or(0);
        let limit = asked.clamp(1, call.shard.env.settings.describe_partitions_limit);
        let from = cursor.unwrap_or_default();
        if names.is_empty() {
            page(&image, image.topics_from(from.0).map(|topic| &*topic.name), from, limit)
        } else {
            page(&image, names.range(from.0..).copied(), from, limit)
        }
    }
}

fn page<'a>(
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    from: (&str, i32),
    mut room: usize,
) -> Response {
    let mut response = Response::default();
    for name in names {
        let entry = entry(name).with_topic_authorized_operations(TOPIC_OPERATIONS);
        let Some(topic) = image.topic_named(name) else {
            response.topics.push(entry.with_error_code(absence(name)));
            continue;
        };
        let first = if name == from.0 { from.1 as usize } else { 0 };
        let mut rest = topic.iter().skip(first);
        if room > 0 {
            let partitions = rest.by_ref().take(room);
            let partitions = partitions.map(|(id, it)| partition(image, id.index, it));
            let entry = entry
                .with_topic_id(topic.id.0)
                .with_is_internal(topic.is_internal())
                .with_partitions(partitions.collect());
            room -= entry.partitions.len();
            response.topics.push(entry);
        }
        if let Some((next, _)) = rest.next() {
            let cursor = Cursor::default().with_topic_name(topic_name(name));
            return response.with_next_cursor(Some(cursor.with_partition_index(next.index)));
        }
    }
    response
}

fn entry(name: &str) -> TopicEntry {
    TopicEntry::default().with_name(Some(topic_name(name)))
}

fn partition(image: &Image, index: i32, partition: &Partition) -> PartitionEntry {
    // Under a leader they are bookkeeping; without one, they are whom the partition waits for.
    let last_known = partition.leader.map_or(&partition.last_known[..], |_| &[]);
    PartitionEntry::default()
        .with_partition_index(index)
        .with_leader_id(NodeId::to_wire(partition.leader).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
        .with_last_known_elr(Some(broker_ids(last_known)))
        .with_offline_replicas(offline_replicas(image, partition))
}
