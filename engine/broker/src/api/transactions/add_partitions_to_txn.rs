//! AddPartitionsToTxn: names partitions that a transaction is about to write to.
//!
//! From version 4 it is what Kafka's brokers send each other: it takes several transactions, and may
//! only ask whether their partitions were added.

use std::ops::RangeInclusive;

use skidway_coordinator::Text;
use skidway_coordinator::driver::{RequestKind, TxnAttempt, ask_transaction};
use skidway_coordinator::transaction::Protocol;
use skidway_metadata::{Image, Topic};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use skidway_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use skidway_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use skidway_security::acl::Operation::{ClusterAction, Write};

use super::{error_code, producer};
use crate::api::access::Resource::{self, Cluster, TransactionalId};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for AddPartitionsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        let response = AddPartitionsToTxnResponse::default();
        // These versions are what one of Kafka's brokers sends another.
        if version >= 4 {
            let allowed = access.check(ClusterAction, Cluster);
            return Authorization::whole(allowed, |code| response.with_error_code(code));
        }
        let id = TransactionalId(&self.v3_and_below_transactional_id);
        let allowed = access.check(Write, id);
        let topics = &self.v3_and_below_topics;
        let check = |name| allowed.and_then(|()| access.check(Write, Resource::Topic(name)));
        let outcomes = Vec::from_iter(topics.iter().map(|it| check(&it.name)));
        if allowed.is_ok() && outcomes.iter().all(Result::is_ok) {
            return Authorization::Pass;
        }
        let results = topics.iter().zip(outcomes).map(|(topic, outcome)| {
            result(topic, || outcome.err().unwrap_or(ResponseError::OperationNotAttempted).code())
        });
        Authorization::Refuse(response.with_results_by_topic_v3_and_below(results.collect()))
    }

    async fn handle(call: &Call, request: Self) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if call.version < 4 {
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(request.v3_and_below_transactional_id)
                .with_producer_id(request.v3_and_below_producer_id)
                .with_producer_epoch(request.v3_and_below_producer_epoch)
                .with_topics(request.v3_and_below_topics);
            response.results_by_topic_v3_and_below = answer(call, &transaction).await;
        }
        for transaction in request.transactions {
            let result = AddPartitionsToTxnResult::default()
                .with_topic_results(answer(call, &transaction).await)
                .with_transactional_id(transaction.transactional_id);
            response.results_by_transaction.push(result);
        }
        response
    }
}

async fn answer(
    call: &Call,
    asked: &AddPartitionsToTxnTransaction,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut errors = add(call, asked).await.into_iter();
    let mut code = || errors.next().flatten().map_or(0, |it| error_code(it, call.version >= 2));
    asked.topics.iter().map(|topic| result(topic, &mut code)).collect()
}

fn result(
    topic: &AddPartitionsToTxnTopic,
    mut code: impl FnMut() -> i16,
) -> AddPartitionsToTxnTopicResult {
    let partitions = topic.partitions.iter().map(|&index| {
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(code())
    });
    AddPartitionsToTxnTopicResult::default()
        .with_name(topic.name.clone())
        .with_results_by_partition(partitions.collect())
}

/// The error of each partition, if any.
async fn add(call: &Call, asked: &AddPartitionsToTxnTransaction) -> Vec<Option<ResponseError>> {
    // Every shard has applied this image, so the coordinator's will know where the markers go.
    let image = &call.shard.env.image();
    let found = asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(move |&index| find(image, &topic.name, index))
    });
    let found: Vec<_> = found.collect();
    let count = found.len();
    if found.iter().any(Result::is_err) {
        let errors = found.into_iter().map(Result::err);
        return Vec::from_iter(errors.map(|it| it.or(Some(ResponseError::OperationNotAttempted))));
    }
    let partitions: Vec<_> = found.into_iter().flatten().collect();
    let producer = producer(asked.producer_id, asked.producer_epoch);
    let (protocol, adds) = match call.version {
        ..4 => (Protocol::Old, true),
        _ => (Protocol::Bumping, !asked.verify_only),
    };
    let job = move |it: TxnAttempt| {
        if adds {
            it.rules.add(it.cx, it.id, producer, &partitions, protocol)?;
        }
        it.rules.verify(it.id, producer, &partitions)
    };
    let kind = if adds { RequestKind::Write } else { RequestKind::Read };
    match ask_transaction(&call.shard.coordinators, &asked.transactional_id, kind, job).await {
        Ok((_, included)) => included
            .into_iter()
            .map(|included| (!included).then_some(ResponseError::TransactionAbortable))
            .collect(),
        Err(error) => vec![Some(error); count],
    }
}

fn find(image: &Image, name: &str, index: i32) -> Result<(Text, i32), ResponseError> {
    let topic = image.topic_named(name);
    match topic.filter(|topic| topic.partition(index).is_some()) {
        Some(_) if name == Topic::TRANSACTION_STATE => Err(ResponseError::InvalidTopicException),
        Some(topic) => Ok((topic.name.clone(), index)),
        None => Err(ResponseError::UnknownTopicOrPartition),
    }
}
