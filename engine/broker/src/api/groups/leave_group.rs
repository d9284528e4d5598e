//! LeaveGroup: members leave, or a tool removes them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_coordinator::{Leaving, MemberRef};
use skidway_protocol::messages::leave_group_request::MemberIdentity;
use skidway_protocol::messages::leave_group_response::MemberResponse;
use skidway_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use skidway_security::acl::Operation::Read;

use super::fields::code;
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for LeaveGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Read, Group(&self.group_id)), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> LeaveGroupResponse {
        let names_one = call.version < 3;
        let members = Arc::new(if names_one {
            vec![MemberIdentity::default().with_member_id(request.member_id)]
        } else {
            request.members
        });
        let (group, leaving) = (request.group_id.0, Arc::clone(&members));
        let coordinators = &call.shard.coordinators;
        let results =
            ask_group(coordinators, group, RequestKind::Write, move |rules, cx, group| {
                let named = leaving.iter().map(|member| Leaving {
                    member: MemberRef {
                        member: &member.member_id,
                        instance: member.group_instance_id.as_deref(),
                        ..MemberRef::NON_MEMBER
                    },
                    reason: member.reason.as_deref(),
                });
                rules.leave(cx, group, &Vec::from_iter(named))
            });
        let response = LeaveGroupResponse::default();
        match results.await.flatten() {
            Err(error) => response.with_error_code(error.code()),
            Ok(results) if names_one => response.with_error_code(code(&results[0])),
            Ok(results) => {
                let members = members.iter().zip(results).map(|(member, result)| {
                    MemberResponse::default()
                        .with_member_id(member.member_id.clone())
                        .with_group_instance_id(member.group_instance_id.clone())
                        .with_error_code(code(&result))
                });
                response.with_members(members.collect())
            }
        }
    }
}
