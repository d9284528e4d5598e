//! JoinGroup: a classic member asks to be in the next generation.

use std::ops::RangeInclusive;

use bytes::Bytes;
use skidway_coordinator::Answer;
use skidway_coordinator::classic::{Join, Joined, MemberView, Protocol};
use skidway_coordinator::driver::ask_and_wait;
use skidway_protocol::messages::join_group_response::JoinGroupResponseMember;
use skidway_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_security::acl::Operation::Read;

use super::fields::{client, duration, text};
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer, permissions};
use crate::api::handler::{Api, Call};

impl Api for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Read, Group(&self.group_id)), |code| {
            JoinGroupResponse::default()
                .with_error_code(code)
                .with_protocol_name((version < 7).then(StrBytes::default))
        })
    }

    async fn handle(call: &Call, request: Self) -> JoinGroupResponse {
        call.client.groups.note_member();
        let (version, client, permissions) = (call.version, client(call), permissions(call));
        let (group, member) = (request.group_id.clone(), request.member_id.clone());
        let Some(session_timeout) = duration(request.session_timeout_ms) else {
            return refusal(ResponseError::InvalidSessionTimeout, member, version);
        };
        let answer =
            ask_and_wait(&call.shard.coordinators, &group, move |rules, cx, group, waiter| {
                let protocols = request.protocols.iter().map(|protocol| Protocol {
                    name: protocol.name.as_str().into(),
                    metadata: Bytes::copy_from_slice(&protocol.metadata),
                });
                let join = Join {
                    member: &request.member_id,
                    instance: request.group_instance_id.as_deref(),
                    client,
                    session_timeout,
                    rebalance_timeout: duration(request.rebalance_timeout_ms)
                        .unwrap_or(session_timeout),
                    protocol_type: &request.protocol_type,
                    protocols: protocols.collect(),
                    requires_known_id: version >= 4,
                    can_skip_assignment: version >= 9,
                    permissions,
                    reason: request.reason.as_deref(),
                };
                rules.join(cx, group, join, waiter);
            });
        match answer.await {
            Answer::Joined(joined) => success(joined),
            Answer::MemberIdRequired(id) => {
                refusal(ResponseError::MemberIdRequired, text(&id), version)
            }
            Answer::Refused(error) => refusal(error, member, version),
            Answer::Synced(_) => unreachable!("a join is answered as one"),
        }
    }
}

fn success(joined: Joined) -> JoinGroupResponse {
    let member = |member: MemberView| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance.as_deref().map(text))
            .with_metadata(member.metadata)
    };
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)))
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(&joined.member))
        .with_members(joined.members.into_iter().map(member).collect())
}

fn refusal(error: ResponseError, member: StrBytes, version: i16) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_protocol_name((version < 7).then(StrBytes::default))
        .with_member_id(member)
}
