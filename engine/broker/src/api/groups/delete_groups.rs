//! DeleteGroups: forgets empty groups and their offsets.

use std::ops::RangeInclusive;

use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_protocol::messages::delete_groups_response::DeletableGroupResult;
use skidway_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use skidway_security::acl::Operation::Delete;

use super::fields::{code, distinct};
use crate::api::access::Resource::Group;
use crate::api::access::{Authorization, Authorizer, GROUP_DENIED};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.groups_names, Delete, |id| Group(id));
        let refusals = denied.into_iter().map(|id| {
            DeletableGroupResult::default().with_group_id(id).with_error_code(GROUP_DENIED)
        });
        Authorization::<Self>::amend(|response| response.results.extend(refusals))
    }

    async fn handle(call: &Call, request: Self) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group in distinct(&request.groups_names, |group| group) {
            let coordinators = &call.shard.coordinators;
            let deleted =
                ask_group(coordinators, group.0.clone(), RequestKind::Write, |rules, cx, group| {
                    rules.delete(cx, group)
                });
            let result = DeletableGroupResult::default().with_group_id(group.clone());
            results.push(result.with_error_code(code(&deleted.await.flatten())));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}
