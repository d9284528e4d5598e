//! TxnOffsetCommit: offsets that stand only if their transaction commits.

use std::iter::repeat;
use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_coordinator::driver::{Transaction, ask_group_in_transaction};
use skidway_coordinator::{Commit, MemberRef, NewOffset};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use skidway_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use skidway_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use skidway_records::{Producer, ProducerEpoch, ProducerId};
use skidway_security::acl::Operation::{Read, Write};

use super::fields::{codes, new_offset};
use crate::api::access::Resource::{Group, Topic, TransactionalId};
use crate::api::access::{Authorization, Authorizer, TOPIC_DENIED};
use crate::api::handler::{Api, Call};

impl Api for TxnOffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let allowed = access
            .check(Write, TransactionalId(&self.transactional_id))
            .and_then(|()| access.check(Read, Group(&self.group_id)));
        let (denied, code) = match allowed {
            Ok(()) => {
                (access.remove_denied(&mut self.topics, Read, |it| Topic(&it.name)), TOPIC_DENIED)
            }
            Err(error) => (std::mem::take(&mut self.topics), error.code()),
        };
        let refusals = reply(&denied, repeat(code));
        if self.topics.is_empty() {
            Authorization::Refuse(refusals)
        } else {
            Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
        }
    }

    async fn handle(call: &Call, request: Self) -> TxnOffsetCommitResponse {
        let request = Arc::new(request);
        let results = commit(call, Arc::clone(&request)).await;
        let results = results.map_err(|error| spoken(error, call.version));
        reply(&request.topics, codes(&results))
    }
}

fn reply(
    topics: &[TxnOffsetCommitRequestTopic],
    mut codes: impl Iterator<Item = i16>,
) -> TxnOffsetCommitResponse {
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    call: &Call,
    request: Arc<TxnOffsetCommitRequest>,
) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
    if request.group_id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let producer = Producer {
        id: ProducerId(request.producer_id.0),
        epoch: ProducerEpoch(request.producer_epoch),
    };
    let transaction = Transaction {
        id: request.transactional_id.0.clone(),
        producer,
        adds_partition: call.version >= 5,
    };
    let group = request.group_id.0.clone();
    let results = ask_group_in_transaction(
        &call.shard.coordinators,
        group,
        transaction,
        move |rules, cx, group| {
            let commit = Commit {
                sender: MemberRef {
                    member: &request.member_id,
                    instance: request.group_instance_id.as_deref(),
                    generation: request.generation_id,
                },
                supports_epochs: true,
                retention: None,
                producer: Some(producer),
                offsets: &Vec::from_iter(request.topics.iter().flat_map(offsets)),
            };
            rules.commit(cx, group, &commit)
        },
    );
    results.await
}

fn offsets(topic: &TxnOffsetCommitRequestTopic) -> impl Iterator<Item = NewOffset<'_>> {
    topic.partitions.iter().map(|it| {
        let position = (it.committed_offset, it.committed_leader_epoch);
        new_offset(&topic.name, it.partition_index, position, &it.committed_metadata)
    })
}

/// What a client of `version` understands by `error`.
fn spoken(error: ResponseError, version: i16) -> ResponseError {
    use ResponseError::*;
    match error {
        ProducerFenced => InvalidProducerEpoch,
        TransactionAbortable | InvalidTxnState if version < 4 => InvalidTxnState,
        InvalidTxnState => TransactionAbortable,
        NotLeaderOrFollower => NotCoordinator,
        ConcurrentTransactions => CoordinatorLoadInProgress,
        error => error,
    }
}
