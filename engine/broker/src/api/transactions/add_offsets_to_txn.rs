//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use std::ops::RangeInclusive;

use skidway_coordinator::driver::{
    GroupRules, RequestKind, TxnAttempt, ask_transaction, partition_of,
};
use skidway_coordinator::transaction::Protocol;
use skidway_metadata::Topic;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use skidway_security::acl::Operation::{Read, Write};

use super::{error_code, producer};
use crate::api::access::Resource::{Group, TransactionalId};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};
use crate::api::internal_topics::create_offsets_topic;

impl Api for AddOffsetsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let allowed = access
            .check(Write, TransactionalId(&self.transactional_id))
            .and_then(|()| access.check(Read, Group(&self.group_id)));
        Authorization::whole(allowed, |code| {
            AddOffsetsToTxnResponse::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> AddOffsetsToTxnResponse {
        let added = add(call, &request).await;
        let code = added.err().map_or(0, |error| error_code(error, call.version >= 2));
        AddOffsetsToTxnResponse::default().with_error_code(code)
    }
}

async fn add(call: &Call, request: &AddOffsetsToTxnRequest) -> Result<(), ResponseError> {
    let shard = &call.shard;
    // A producer looks for the group's coordinator only after this.
    create_offsets_topic(shard).await;
    let partition = partition_of::<GroupRules>(&shard.env.image(), &request.group_id);
    let partition = partition.ok_or(ResponseError::CoordinatorNotAvailable)?;
    let partitions = [(Topic::CONSUMER_OFFSETS.into(), partition.index)];
    let producer = producer(request.producer_id, request.producer_epoch);
    let add =
        move |it: TxnAttempt| it.rules.add(it.cx, it.id, producer, &partitions, Protocol::Old);
    ask_transaction(&shard.coordinators, &request.transactional_id, RequestKind::Write, add).await
}
