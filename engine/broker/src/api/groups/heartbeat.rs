//! Heartbeat: a classic member is alive, and asks whether to join again.

use std::ops::RangeInclusive;

use skidway_coordinator::MemberRef;
use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use skidway_security::acl::Operation::Read;

use super::fields::code;
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer, permissions};
use crate::api::handler::{Api, Call};

impl Api for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Read, Group(&self.group_id)), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> HeartbeatResponse {
        call.client.groups.note_member();
        let (group, permissions) = (request.group_id.0.clone(), permissions(call));
        let coordinators = &call.shard.coordinators;
        let result =
            ask_group(coordinators, group, RequestKind::Heartbeat, move |rules, cx, group| {
                let sender = MemberRef {
                    member: &request.member_id,
                    instance: request.group_instance_id.as_deref(),
                    generation: request.generation_id,
                };
                rules.heartbeat(cx, group, sender, permissions)
            });
        let result = match result.await {
            // Clients don't expect that error here, and sessions start anew once it has loaded.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            result => result.flatten(),
        };
        HeartbeatResponse::default().with_error_code(code(&result))
    }
}
