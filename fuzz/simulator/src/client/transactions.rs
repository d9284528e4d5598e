//! The requests of a transactional producer, in either generation of the protocol.

use std::time::Duration;

use skidway_protocol::StrBytes;
use skidway_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use skidway_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use skidway_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use skidway_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use skidway_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, OffsetCommitRequest, OffsetFetchRequest, ProduceRequest,
    TxnOffsetCommitRequest,
};
use skidway_records::{CheckedBatch, NodeId, Offset, Outcome, Producer, ProducerEpoch, ProducerId};

use super::records::base_offset;
use super::{Acks, Client, ClientError, topic_name};
use crate::TopicPartition;

/// A generation of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer adds its partitions itself, and keeps its epoch.
    Old,
    /// The broker adds them, and every end bumps the epoch (KIP-890).
    Bumping,
}

impl Protocol {
    fn version(self, old: i16) -> i16 {
        old + i16::from(self == Self::Bumping)
    }
}

/// The two kinds of coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coordinator {
    /// That of a group.
    Group = 0,
    /// That of a transactional id.
    Transaction = 1,
}

/// A producer as its coordinator knows it.
#[derive(Clone, Debug)]
pub struct TransactionalProducer {
    /// Its transactional id, which is also the name of the group for its offsets.
    pub id: StrBytes,
    /// Its producer id and epoch.
    pub producer: Producer,
    /// The protocol that it uses.
    pub protocol: Protocol,
}

pub(super) fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}

/// An OffsetCommit for one partition, from outside the group.
pub fn commit_request(
    group: StrBytes,
    (topic, index): TopicPartition<'_>,
    offset: i64,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(index)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic));
    OffsetCommitRequest::default()
        .with_group_id(group.into())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

impl Client {
    /// Asks `via` which node coordinates `key`.
    pub async fn coordinator(
        &self,
        via: NodeId,
        kind: Coordinator,
        key: &StrBytes,
    ) -> Result<NodeId, ClientError> {
        let request =
            FindCoordinatorRequest::default().with_key(key.clone()).with_key_type(kind as i8);
        let reply = self.call(via, 3, &request).await?;
        ClientError::check(reply.error_code, None).map(|()| NodeId(reply.node_id.0))
    }

    /// Takes over a transactional id, or gets a new epoch for the producer that is `claimed`.
    pub async fn init_transactions(
        &self,
        node: NodeId,
        id: &StrBytes,
        timeout: Duration,
        claimed: Option<Producer>,
    ) -> Result<Producer, ClientError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone().into()))
            .with_transaction_timeout_ms(timeout.as_millis() as i32)
            .with_producer_id(ProducerId::to_wire(claimed.map(|it| it.id)).into())
            .with_producer_epoch(ProducerEpoch::to_wire(claimed.map(|it| it.epoch)));
        let reply = self.call(node, 4, &request).await?;
        ClientError::check(reply.error_code, None)?;
        Ok(producer(reply.producer_id.0, reply.producer_epoch))
    }

    /// Adds partitions to a transaction, as the old protocol requires.
    pub async fn add_to_transaction(
        &self,
        node: NodeId,
        by: &TransactionalProducer,
        partitions: &[TopicPartition<'_>],
    ) -> Result<(), ClientError> {
        let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|run| {
            AddPartitionsToTxnTopic::default()
                .with_name(topic_name(run[0].0))
                .with_partitions(run.iter().map(|&(_, index)| index).collect())
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(by.id.clone().into())
            .with_v3_and_below_producer_id(by.producer.id.0.into())
            .with_v3_and_below_producer_epoch(by.producer.epoch.0)
            .with_v3_and_below_topics(topics.collect());
        let topics = self.call(node, 3, &request).await?.results_by_topic_v3_and_below;
        let mut results = topics.iter().flat_map(|topic| &topic.results_by_partition);
        results.try_for_each(|result| ClientError::check(result.partition_error_code, None))
    }

    /// Adds the producer's group to its transaction, as the old protocol requires.
    pub async fn add_group_to_transaction(
        &self,
        node: NodeId,
        by: &TransactionalProducer,
    ) -> Result<(), ClientError> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(by.id.clone().into())
            .with_producer_id(by.producer.id.0.into())
            .with_producer_epoch(by.producer.epoch.0)
            .with_group_id(by.id.clone().into());
        ClientError::check(self.call(node, 3, &request).await?.error_code, None)
    }

    /// Sends each of `batches` in a request of its own, all at once, and gives their base offsets.
    pub async fn produce_in(
        &self,
        node: NodeId,
        by: &TransactionalProducer,
        partition: TopicPartition<'_>,
        batches: &[CheckedBatch],
    ) -> Result<Vec<Result<Offset, ClientError>>, ClientError> {
        let (mut connection, version) = (self.connect(node).await?, by.protocol.version(11));
        for batch in batches {
            let request = self.produce_request(partition, batch, Acks::All);
            connection.ask(version, &request.with_transactional_id(Some(by.id.clone().into())));
        }
        let mut answers = Vec::new();
        for _ in batches {
            let reply = self.in_time(connection.receive::<ProduceRequest>(version)).await?;
            answers.push(base_offset(&reply));
        }
        self.keep(node, connection);
        Ok(answers)
    }

    /// Commits an offset of the producer's group, as part of its transaction.
    pub async fn commit_offset_in(
        &self,
        node: NodeId,
        by: &TransactionalProducer,
        (topic, index): TopicPartition<'_>,
        offset: i64,
    ) -> Result<(), ClientError> {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(topic));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(by.id.clone().into())
            .with_group_id(by.id.clone().into())
            .with_producer_id(by.producer.id.0.into())
            .with_producer_epoch(by.producer.epoch.0)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self.call(node, by.protocol.version(4), &request).await?;
        ClientError::check(reply.topics[0].partitions[0].error_code, None)
    }

    /// Ends a transaction, and gives the producer of the next.
    pub async fn end_transaction(
        &self,
        node: NodeId,
        by: &TransactionalProducer,
        outcome: Outcome,
    ) -> Result<Producer, ClientError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(by.id.clone().into())
            .with_producer_id(by.producer.id.0.into())
            .with_producer_epoch(by.producer.epoch.0)
            .with_committed(outcome == Outcome::Commit);
        let reply = self.call(node, by.protocol.version(4), &request).await?;
        ClientError::check(reply.error_code, None)?;
        Ok(match by.protocol {
            Protocol::Old => by.producer,
            Protocol::Bumping => producer(reply.producer_id.0, reply.producer_epoch),
        })
    }

    /// The offset of `group` in partition 0 of `topic`, if no transaction has one pending.
    pub async fn stable_offset(
        &self,
        node: NodeId,
        group: &StrBytes,
        topic: &str,
    ) -> Result<Option<i64>, ClientError> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(group.clone().into())
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let reply = self.call(node, 7, &request).await?;
        ClientError::check(reply.error_code, None)?;
        let found = &reply.topics[0].partitions[0];
        ClientError::check(found.error_code, None)?;
        Ok(Some(found.committed_offset).filter(|&offset| offset >= 0))
    }
}
