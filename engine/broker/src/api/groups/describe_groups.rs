//! DescribeGroups: classic groups and their members.

use std::ops::RangeInclusive;

use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_coordinator::{Description, classic};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use skidway_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use skidway_security::acl::Operation::Describe;

use super::fields::{distinct, operations, text};
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer, GROUP_DENIED};
use crate::api::handler::{Api, Call};

impl Api for DescribeGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.groups, Describe, |id| Group(id));
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for group in &mut response.groups {
                access.filter_operations(&mut group.authorized_operations, Group(&group.group_id));
            }
            response.groups.extend(denied.into_iter().map(|id| {
                let refusal = DescribedGroup::default();
                refusal.with_group_id(id).with_error_code(GROUP_DENIED)
            }));
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeGroupsResponse {
        let mut groups = Vec::new();
        for id in distinct(&request.groups, |id| id) {
            let coordinators = &call.shard.coordinators;
            let found = ask_group(coordinators, id.0.clone(), RequestKind::Read, |rules, _, id| {
                rules.describe(id)
            });
            let group = match found.await {
                Ok(Some(Description::Classic(group))) => describe(group),
                Ok(Some(Description::Consumer(_))) => dead(call, id, "is not a classic group"),
                Ok(None) => dead(call, id, "not found"),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            let operations =
                operations(request.include_authorized_operations && group.error_code == 0);
            groups.push(group.with_group_id(id.clone()).with_authorized_operations(operations));
        }
        DescribeGroupsResponse::default().with_groups(groups)
    }
}

fn dead(call: &Call, id: &str, why: &str) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_state("Dead".into());
    match call.version {
        ..6 => group,
        _ => group
            .with_error_code(ResponseError::GroupIdNotFound.code())
            .with_error_message(Some(format!("Group {id} {why}.").into())),
    }
}

fn describe(group: classic::Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance.as_deref().map(text))
            .with_client_id(text(&member.client.id))
            .with_client_host(text(&member.client.host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(text(&group.protocol))
        .with_members(members.collect())
}
