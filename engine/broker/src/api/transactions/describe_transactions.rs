//! DescribeTransactions: the state of transactional ids.

use std::ops::RangeInclusive;

use skidway_controller::api::{distinct, topic_name};
use skidway_coordinator::driver::{RequestKind, TxnAttempt, ask_transaction};
use skidway_coordinator::transaction::TransactionMetadata;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use skidway_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use skidway_records::Timestamp;
use skidway_security::acl::Operation::Describe;

use crate::api::access::Resource::{Topic, TransactionalId};
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied =
            access.remove_denied(&mut self.transactional_ids, Describe, |id| TransactionalId(id));
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for state in &mut response.transaction_states {
                state.topics.retain(|it| access.allows(Describe, Topic(&it.topic)));
            }
            response.transaction_states.extend(denied.into_iter().map(|id| {
                TransactionState::default()
                    .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                    .with_transactional_id(id)
            }));
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        for id in distinct(&request.transactional_ids, |id| id) {
            let look = |it: TxnAttempt| {
                let found = it.rules.describe(it.id).map(describe);
                found.ok_or(ResponseError::TransactionalIdNotFound.into())
            };
            let state =
                ask_transaction(&call.shard.coordinators, id, RequestKind::Read, look).await;
            let state = state
                .unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
            states.push(state.with_transactional_id(id.clone()));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }
}

fn describe(it: &TransactionMetadata) -> TransactionState {
    let topics = it.partitions.topics().map(|(topic, indexes)| {
        TopicData::default()
            .with_topic(topic_name(topic))
            .with_partitions(indexes.iter().copied().collect())
    });
    TransactionState::default()
        .with_transaction_state(it.state.name().into())
        .with_transaction_timeout_ms(it.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(Timestamp::to_wire(it.started))
        .with_producer_id(it.producer.id.0.into())
        .with_producer_epoch(it.producer.epoch.0)
        .with_topics(topics.collect())
}
