//! The permissions that producer ids and transactions take.

use skidway_protocol::ResponseError;
use skidway_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use skidway_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use skidway_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use skidway_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use skidway_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use skidway_protocol::messages::*;
use skidway_security::acl::Operation::{
    Alter, ClusterAction, Describe, IdempotentWrite, Read, Write,
};

use super::Resource::{Cluster, Group, Topic, TransactionalId};
use super::{Access, Guarded, TOPIC_DENIED, Verdict, guard_whole};

guard_whole! {
    EndTxnRequest: Write TransactionalId(transactional_id);
}

impl Guarded for InitProducerIdRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let allowed = match &self.transactional_id {
            Some(id) => access.check(Write, TransactionalId(id)),
            None if access.may_write_some_topic() => Ok(()),
            None => access.check(IdempotentWrite, Cluster),
        };
        Verdict::whole(allowed, |code| {
            (InitProducerIdResponse::default().with_error_code(code)).with_producer_epoch(-1)
        })
    }
}

impl Guarded for AddPartitionsToTxnRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        let response = AddPartitionsToTxnResponse::default();
        // These versions are what one of Kafka's brokers sends another.
        if version >= 4 {
            let allowed = access.check(ClusterAction, Cluster);
            return Verdict::whole(allowed, |code| response.with_error_code(code));
        }
        let id = TransactionalId(&self.v3_and_below_transactional_id);
        let allowed = access.check(Write, id);
        let topics = &self.v3_and_below_topics;
        let check = |name| allowed.and_then(|()| access.check(Write, Topic(name)));
        let verdicts = Vec::from_iter(topics.iter().map(|it| check(&it.name)));
        if allowed.is_ok() && verdicts.iter().all(Result::is_ok) {
            return Verdict::Pass;
        }
        let results = topics.iter().zip(verdicts).map(|(topic, verdict)| {
            let error = verdict
                .err()
                .unwrap_or(ResponseError::OperationNotAttempted);
            let partitions = topic.partitions.iter().map(|&index| {
                (AddPartitionsToTxnPartitionResult::default().with_partition_index(index))
                    .with_partition_error_code(error.code())
            });
            (AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone()))
                .with_results_by_partition(partitions.collect())
        });
        Verdict::Refuse(response.with_results_by_topic_v3_and_below(results.collect()))
    }
}

impl Guarded for AddOffsetsToTxnRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let allowed = (access.check(Write, TransactionalId(&self.transactional_id)))
            .and_then(|()| access.check(Read, Group(&self.group_id)));
        Verdict::whole(allowed, |code| {
            AddOffsetsToTxnResponse::default().with_error_code(code)
        })
    }
}

impl Guarded for TxnOffsetCommitRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let refuse = |topics: Vec<TxnOffsetCommitRequestTopic>, code| {
            Vec::from_iter(topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    (TxnOffsetCommitResponsePartition::default().with_error_code(code))
                        .with_partition_index(it.partition_index)
                });
                (TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()))
                    .with_name(topic.name)
            }))
        };
        let allowed = (access.check(Write, TransactionalId(&self.transactional_id)))
            .and_then(|()| access.check(Read, Group(&self.group_id)));
        let refusals = match allowed {
            Ok(()) => refuse(
                access.sift(&mut self.topics, Read, |it| Topic(&it.name)),
                TOPIC_DENIED,
            ),
            Err(error) => refuse(std::mem::take(&mut self.topics), error.code()),
        };
        match self.topics.is_empty() {
            true => Verdict::Refuse(TxnOffsetCommitResponse::default().with_topics(refusals)),
            false => Verdict::<Self>::amend(|response| response.topics.extend(refusals)),
        }
    }
}

impl Guarded for WriteTxnMarkersRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        if access.allows(ClusterAction, Cluster) {
            return Verdict::Pass;
        }
        Verdict::whole(access.check(Alter, Cluster), |code| {
            let markers = self.markers.iter().map(|marker| {
                let topics = marker.topics.iter().map(|topic| {
                    let partitions = topic.partition_indexes.iter().map(|&index| {
                        (WritableTxnMarkerPartitionResult::default().with_error_code(code))
                            .with_partition_index(index)
                    });
                    (WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()))
                        .with_partitions(partitions.collect())
                });
                (WritableTxnMarkerResult::default().with_producer_id(marker.producer_id))
                    .with_topics(topics.collect())
            });
            WriteTxnMarkersResponse::default().with_markers(markers.collect())
        })
    }
}

impl Guarded for DescribeProducersRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.topics, Read, |it| Topic(&it.name));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                (PartitionResponse::default().with_error_code(TOPIC_DENIED))
                    .with_error_message(Some("Topic authorization failed.".into()))
                    .with_partition_index(index)
            });
            (TopicResponse::default().with_partitions(partitions.collect())).with_name(topic.name)
        });
        Verdict::<Self>::amend(|response| response.topics.extend(refusals))
    }
}

impl Guarded for DescribeTransactionsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.transactional_ids, Describe, |id| {
            TransactionalId(id)
        });
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            for state in &mut response.transaction_states {
                (state.topics).retain(|it| access.allows(Describe, Topic(&it.topic)));
            }
            (response.transaction_states).extend(denied.into_iter().map(|id| {
                describe_transactions_response::TransactionState::default()
                    .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                    .with_transactional_id(id)
            }));
        })
    }
}

impl Guarded for ListTransactionsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            let states = &mut response.transaction_states;
            states.retain(|it| access.allows(Describe, TransactionalId(&it.transactional_id)));
        })
    }
}
