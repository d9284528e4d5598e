//! SyncGroup: a classic group's leader gives the assignment, and every member gets its part.

use std::ops::RangeInclusive;

use skidway_coordinator::classic::Sync;
use skidway_coordinator::driver::ask_and_wait;
use skidway_coordinator::{Answer, MemberRef};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use skidway_security::acl::Operation::Read;

use super::fields::text;
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for SyncGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Read, Group(&self.group_id)), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> SyncGroupResponse {
        let (response, group) = (SyncGroupResponse::default(), request.group_id.clone());
        if call.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none())
        {
            return response.with_error_code(ResponseError::InconsistentGroupProtocol.code());
        }
        let answer =
            ask_and_wait(&call.shard.coordinators, &group, move |rules, cx, group, waiter| {
                let assignments = request.assignments.iter();
                let sync = Sync {
                    sender: MemberRef {
                        member: &request.member_id,
                        instance: request.group_instance_id.as_deref(),
                        generation: request.generation_id,
                    },
                    protocol_type: request.protocol_type.as_deref(),
                    protocol: request.protocol_name.as_deref(),
                    assignments: assignments.map(|it| (&*it.member_id, &*it.assignment)).collect(),
                };
                rules.sync(cx, group, &sync, waiter);
            });
        match answer.await {
            Answer::Synced(synced) => response
                .with_protocol_type(Some(text(&synced.protocol_type)))
                .with_protocol_name(Some(text(&synced.protocol)))
                .with_assignment(synced.assignment),
            // Clients don't expect to hear of a load here. This has them join again, which is safe.
            Answer::Refused(ResponseError::CoordinatorLoadInProgress) => {
                response.with_error_code(ResponseError::RebalanceInProgress.code())
            }
            Answer::Refused(error) => response.with_error_code(error.code()),
            Answer::Joined(_) | Answer::MemberIdRequired(_) => {
                unreachable!("a sync is answered as one")
            }
        }
    }
}
