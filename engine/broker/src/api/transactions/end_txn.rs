//! EndTxn: commits or aborts. It is answered once the outcome is flushed on every in-sync replica of
//! the coordinator's partition; the markers follow.

use std::ops::RangeInclusive;

use skidway_coordinator::driver::{RequestKind, TxnAttempt, ask_transaction};
use skidway_coordinator::transaction::Protocol;
use skidway_protocol::messages::{EndTxnRequest, EndTxnResponse};
use skidway_records::Outcome;
use skidway_security::acl::Operation::Write;

use super::{error_code, producer};
use crate::api::access::Resource::TransactionalId;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for EndTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Write, TransactionalId(&self.transactional_id)), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> EndTxnResponse {
        let producer = producer(request.producer_id, request.producer_epoch);
        let outcome = if request.committed { Outcome::Commit } else { Outcome::Abort };
        let protocol = match call.version {
            ..5 => Protocol::Old,
            _ => Protocol::Bumping,
        };
        let end =
            move |it: TxnAttempt| it.rules.end(it.cx, it.id, producer, outcome, protocol, it.fresh);
        let response = EndTxnResponse::default();
        let coordinators = &call.shard.coordinators;
        match ask_transaction(coordinators, &request.transactional_id, RequestKind::Write, end)
            .await
        {
            Ok(_) if protocol == Protocol::Old => response,
            Ok(next) => {
                response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch.0)
            }
            Err(error) => response.with_error_code(error_code(error, call.version >= 2)),
        }
    }
}
