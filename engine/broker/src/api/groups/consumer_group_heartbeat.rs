//! ConsumerGroupHeartbeat: the one request of a member in the consumer protocol.

use std::ops::RangeInclusive;

use skidway_coordinator::consumer::{Heartbeat, HeartbeatError, HeartbeatReply, Partitions};
use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_coordinator::{Client, Permissions};
use skidway_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use skidway_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{PartitionId, TopicId};
use skidway_security::acl::Operation::{Describe, Read};

use super::fields::{by_topic, client, duration, text};
use crate::api::access::Resource::{Group, Topic};
use crate::api::access::{Authorization, Authorizer, permissions};
use crate::api::handler::{Api, Call};

impl Api for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        let allowed = access
            .check(Read, Group(&self.group_id))
            .and_then(|()| topics.try_for_each(|name| access.check(Describe, Topic(name))));
        Authorization::whole(allowed, |code| Self::Response::default().with_error_code(code))
    }

    async fn handle(call: &Call, request: Self) -> ConsumerGroupHeartbeatResponse {
        if call.version >= 1 && request.member_id.trim().is_empty() {
            let why = "From version 1 a member must choose its id.";
            return failure(HeartbeatError::new(ResponseError::InvalidRequest, why));
        }
        let (group, client) = (request.group_id.0.clone(), client(call));
        let permissions = permissions(call);
        let access = match request.member_epoch {
            0 => RequestKind::Write,
            _ => RequestKind::RareWrite,
        };
        let standing =
            ask_group(&call.shard.coordinators, group, access, move |rules, cx, group| {
                rules.consumer_heartbeat(cx, group, &heartbeat(&request, client, permissions))
            });
        standing.await.map_err(HeartbeatError::from).flatten().map_or_else(failure, success)
    }
}

fn heartbeat(
    request: &ConsumerGroupHeartbeatRequest,
    client: Client,
    permissions: Permissions,
) -> Heartbeat<'_> {
    let owned = request.topic_partitions.as_ref().map(|topics| {
        Partitions::from_iter(topics.iter().flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            owned.partitions.iter().map(move |&index| PartitionId { topic, index })
        }))
    });
    let topics = request.subscribed_topic_names.as_ref();
    Heartbeat {
        member: &request.member_id,
        epoch: request.member_epoch,
        instance: request.instance_id.as_deref(),
        rack: request.rack_id.as_deref(),
        client,
        rebalance_timeout: duration(request.rebalance_timeout_ms),
        topics: topics.map(|names| names.iter().map(|name| name.as_str().into()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
        permissions,
    }
}

fn success(standing: HeartbeatReply) -> ConsumerGroupHeartbeatResponse {
    let assignment = standing.assignment.map(|partitions| {
        let topics = by_topic(&partitions).into_iter().map(|(id, partitions)| {
            TopicPartitions::default().with_topic_id(id.0).with_partitions(partitions)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&standing.member)))
        .with_member_epoch(standing.epoch)
        .with_heartbeat_interval_ms(standing.interval.as_millis() as i32)
        .with_assignment(assignment)
}

fn failure(refusal: HeartbeatError) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(refusal.error.code())
        .with_error_message(refusal.message.map(StrBytes::from))
}
