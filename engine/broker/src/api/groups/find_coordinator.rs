//! FindCoordinator: the broker that leads the partition of a group, or of a transactional id.

use std::ops::RangeInclusive;

use skidway_coordinator::driver::{
    GroupRules, StateMachine, TransactionRules, coordinator_of, partition_of,
};
use skidway_metadata::{Broker, Image};
use skidway_protocol::messages::find_coordinator_response::Coordinator;
use skidway_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_replica::DoubtedLeaderships;
use skidway_security::acl::Operation::{ClusterAction, Describe};

use super::fields::text;
use crate::api::access::Resource::{Cluster, Group, TransactionalId};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};
use crate::api::internal_topics::{create_offsets_topic, create_transaction_topic};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Api for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        let kind = self.key_type;
        let check = |key: &str| match kind {
            0 => access.check(Describe, Group(key)),
            1 => access.check(Describe, TransactionalId(key)),
            _ => access.check(ClusterAction, Cluster),
        };
        if version < 4 {
            return Authorization::whole(check(&self.key), |code| {
                FindCoordinatorResponse::default()
                    .with_error_code(code)
                    .with_error_message(Some("Authorization failed.".into()))
                    .with_node_id((-1).into())
                    .with_port(-1)
            });
        }
        let mut refusals = Vec::new();
        self.coordinator_keys.retain(|key| {
            let refuse = |error: &ResponseError| {
                let refusal = Coordinator::default().with_error_code(error.code());
                let refusal = refusal.with_node_id((-1).into()).with_port(-1);
                refusals.push(refusal.with_key(key.clone()));
            };
            check(key).inspect_err(refuse).is_ok()
        });
        // The handler would create the coordinators' topic even for no key.
        if self.coordinator_keys.is_empty() {
            return Authorization::Refuse(
                FindCoordinatorResponse::default().with_coordinators(refusals),
            );
        }
        Authorization::<Self>::amend(|response| response.coordinators.extend(refusals))
    }

    async fn handle(call: &Call, request: Self) -> FindCoordinatorResponse {
        let shard = &call.shard;
        match request.key_type {
            GROUP => create_offsets_topic(shard).await,
            TRANSACTION => create_transaction_topic(shard).await,
            _ => {}
        }
        let doubted = call.doubted_leaderships().await;
        let (image, doubted) = (shard.env.image(), doubted.as_ref());
        let look_up = |key: StrBytes| {
            let found = match request.key_type {
                GROUP => find::<GroupRules>(call, &image, doubted, &key),
                TRANSACTION => find::<TransactionRules>(call, &image, doubted, &key),
                _ => nobody(ResponseError::InvalidRequest, "The key type is unknown."),
            };
            found.with_key(key)
        };
        let response = FindCoordinatorResponse::default();
        if call.version >= 4 {
            let coordinators = request.coordinator_keys.into_iter().map(look_up);
            return response.with_coordinators(coordinators.collect());
        }
        let found = look_up(request.key);
        // Kafka words even its success.
        let message = (found.error_code == 0).then(|| text("NONE"));
        response
            .with_error_code(found.error_code)
            .with_error_message(message.or(found.error_message))
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn find<R: StateMachine>(
    call: &Call,
    image: &Image,
    doubted: Option<&DoubtedLeaderships>,
    key: &str,
) -> Coordinator {
    let leader = coordinator_of::<R>(image, key);
    if leader.is_some_and(|leader| leader.id == call.shard.env.node_id())
        && doubted.zip(partition_of::<R>(image, key)).is_some_and(|(it, id)| it.covers(id))
    {
        return nobody(
            ResponseError::CoordinatorNotAvailable,
            "This broker is fenced or cut off from the cluster. Ask another.",
        );
    }
    at(call, leader)
}

fn at(call: &Call, leader: Option<&Broker>) -> Coordinator {
    let Some((leader, address)) = leader.and_then(|it| Some((it, call.address_of(it)?))) else {
        return nobody(
            ResponseError::CoordinatorNotAvailable,
            "The key's partition has no leader on this listener.",
        );
    };
    Coordinator::default()
        .with_node_id(leader.id.0.into())
        .with_host(address.host.into())
        .with_port(address.port.into())
}

fn nobody(error: ResponseError, why: &str) -> Coordinator {
    Coordinator::default()
        .with_error_message(Some(text(why)))
        .with_error_code(error.code())
        .with_node_id((-1).into())
        .with_port(-1)
}
