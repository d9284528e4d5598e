//! ListGroups: the groups that this broker coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use skidway_coordinator::driver::list_groups;
use skidway_protocol::StrBytes;
use skidway_protocol::messages::list_groups_response::ListedGroup;
use skidway_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use skidway_security::acl::Operation::Describe;

use super::fields::text;
use crate::api::access::Resource::{Cluster, Group};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for ListGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        if access.allows(Describe, Cluster) {
            return Authorization::Pass;
        }
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            response.groups.retain(|it| access.allows(Describe, Group(&it.group_id)));
        })
    }

    async fn handle(call: &Call, request: Self) -> ListGroupsResponse {
        let groups = match list_groups(&call.shard.coordinators).await {
            Ok(groups) => groups.into_iter(),
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        };
        let (state, kind) = (filter(&request.states_filter), filter(&request.types_filter));
        let groups = groups.filter(|it| state(it.state) && kind(it.kind)).map(|group| {
            ListedGroup::default()
                .with_group_id(GroupId(text(&group.id)))
                .with_protocol_type(text(&group.protocol_type))
                .with_group_state(group.state.into())
                .with_group_type(group.kind.into())
        });
        ListGroupsResponse::default().with_groups(groups.collect())
    }
}

/// Passes the `wanted` names in any case, or all if none is wanted.
fn filter(wanted: &[StrBytes]) -> impl Fn(&str) -> bool {
    let wanted = BTreeSet::from_iter(wanted.iter().map(|name| name.trim().to_lowercase()));
    move |name| wanted.is_empty() || wanted.contains(&name.to_lowercase())
}
