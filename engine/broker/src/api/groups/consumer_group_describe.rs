//! ConsumerGroupDescribe: groups in the consumer protocol, and their members.

use std::ops::RangeInclusive;

use skidway_coordinator::Description;
use skidway_coordinator::consumer::{self, MemberView, Partitions};
use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_metadata::Image;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use skidway_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use skidway_security::acl::Operation::Describe;

use super::fields::{by_topic, distinct, operations, text, topic_name};
use crate::api::access::Resource::{Group, Topic};
use crate::api::access::{Authorization, Authorizer, GROUP_DENIED, TOPIC_DENIED};
use crate::api::handler::{Api, Call};

/// The type of a member that speaks the consumer protocol itself.
const CONSUMER_MEMBER: i8 = 1;

impl Api for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.group_ids, Describe, |id| Group(id));
        let refusal = |id, code| {
            let refusal = DescribedGroup::default();
            refusal.with_group_id(id).with_error_code(code)
        };
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for group in &mut response.groups {
                access.filter_operations(&mut group.authorized_operations, Group(&group.group_id));
                let members = group.members.iter();
                let assignments = members.flat_map(|it| [&it.assignment, &it.target_assignment]);
                let topics = assignments.flat_map(|it| &it.topic_partitions);
                let names = Vec::from_iter(topics.map(|it| &it.topic_name));
                if !names.iter().all(|name| access.allows(Describe, Topic(name))) {
                    let why = "The group has topics that the client may not describe.";
                    *group = refusal(group.group_id.clone(), TOPIC_DENIED)
                        .with_error_message(Some(why.into()));
                }
            }
            response.groups.extend(denied.into_iter().map(|id| refusal(id, GROUP_DENIED)));
        })
    }

    async fn handle(call: &Call, request: Self) -> ConsumerGroupDescribeResponse {
        let mut groups = Vec::new();
        for id in distinct(&request.group_ids, |id| id) {
            let coordinators = &call.shard.coordinators;
            let found = ask_group(coordinators, id.0.clone(), RequestKind::Read, |rules, _, id| {
                rules.describe(id)
            });
            let group = match found.await {
                Ok(Some(Description::Consumer(group))) => {
                    describe(group, &call.shard.env.view().image).with_authorized_operations(
                        operations(request.include_authorized_operations),
                    )
                }
                Ok(Some(Description::Classic(_))) => not_found(id, "is not a consumer group"),
                Ok(None) => not_found(id, "not found"),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            groups.push(group.with_group_id(id.clone()));
        }
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }
}

fn not_found(id: &str, why: &str) -> DescribedGroup {
    DescribedGroup::default()
        .with_error_code(ResponseError::GroupIdNotFound.code())
        .with_error_message(Some(format!("Group {id} {why}.").into()))
}

fn describe(group: consumer::Description, image: &Image) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name(group.assignor.name().into())
        .with_members(group.members.iter().map(|it| member(it, image)).collect())
}

fn member(member: &MemberView, image: &Image) -> Member {
    let profile = &member.profile;
    Member::default()
        .with_member_id(text(&member.id))
        .with_instance_id(profile.instance.as_deref().map(text))
        .with_rack_id(profile.rack.as_deref().map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(&profile.client.id))
        .with_client_host(text(&profile.client.host))
        .with_subscribed_topic_names(profile.topics.iter().map(|it| topic_name(it)).collect())
        .with_subscribed_topic_regex(Some(text(&profile.pattern)))
        .with_assignment(assignment(&member.assigned, image))
        .with_target_assignment(assignment(&member.target, image))
        .with_member_type(CONSUMER_MEMBER)
}

fn assignment(partitions: &Partitions, image: &Image) -> Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
        let name = topic_name(&image.topic(id)?.name);
        let topic = TopicPartitions::default().with_topic_id(id.0);
        Some(topic.with_topic_name(name).with_partitions(partitions))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
