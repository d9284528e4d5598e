//! InitProducerId: an identity for an idempotent producer, or a new owner for a transactional id.

use std::ops::RangeInclusive;
use std::time::Duration;

use skidway_coordinator::driver::{
    RequestKind, TxnAttempt, ask_transaction, producer_id, transaction_config,
};
use skidway_coordinator::transaction::Coordinator;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use skidway_records::{Producer, ProducerEpoch};
use skidway_security::acl::Operation::{IdempotentWrite, Write};

use super::handler::{Api, Call};
use super::transactions::{error_code, producer};
use crate::api::access::Resource::{Cluster, TransactionalId};
use crate::api::access::{Authorization, Authorizer};

impl Api for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let allowed = match &self.transactional_id {
            Some(id) => access.check(Write, TransactionalId(id)),
            None if access.may_write_some_topic() => Ok(()),
            None => access.check(IdempotentWrite, Cluster),
        };
        Authorization::whole(allowed, |code| {
            InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1)
        })
    }

    async fn handle(call: &Call, request: Self) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        match init(call, request).await {
            Ok(producer) => response
                .with_producer_id(producer.id.0.into())
                .with_producer_epoch(producer.epoch.0),
            Err(error) => response
                .with_error_code(error_code(error, call.version >= 4))
                .with_producer_epoch(-1),
        }
    }
}

async fn init(call: &Call, request: InitProducerIdRequest) -> Result<Producer, ResponseError> {
    let claimed = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        _ => Some(producer(request.producer_id, request.producer_epoch)),
    };
    let Some(id) = request.transactional_id else {
        let (id, epoch) = (producer_id(&call.shard.env).await?, ProducerEpoch(0));
        return Ok(Producer { id, epoch });
    };
    // Any broker can tell these, which spares the client a search for the coordinator.
    let timeout = Duration::from_millis(request.transaction_timeout_ms.max(0) as u64);
    Coordinator::check_id(&id)?;
    transaction_config(&call.shard.env.settings).check_timeout(timeout)?;
    let init = move |it: TxnAttempt| it.rules.init(it.cx, it.id, claimed, timeout, it.fresh);
    ask_transaction(&call.shard.coordinators, &id, RequestKind::Write, init).await
}
