//! The requests about a producer's id and transactions, for transaction versions 1 and 2.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use skidway_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use skidway_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use skidway_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    InitProducerIdResponse, ProduceRequest, TransactionalId, TxnOffsetCommitRequest,
};
use skidway_protocol::{ApiRequest, ResponseError};
use skidway_records::{Outcome, Producer, ProducerEpoch, ProducerId};

use super::Shared;
use super::channel::ADDS_PARTITIONS_SINCE;
use super::state::QueueId;
use super::transaction::GroupOffsets;
use crate::cluster::CoordinatorKey;
use crate::network::Route;
use crate::time::millis;
use crate::types::{by_topic, text};
use crate::{Error, ErrorKind, Result};

/// Each method makes one attempt.
pub(super) struct Requests<'a> {
    shared: &'a Shared,
    id: &'a str,
    transaction_v2: bool,
}

impl<'a> Requests<'a> {
    pub(super) fn new(shared: &'a Shared, transaction_v2: bool) -> Self {
        let id = shared.config.transactional_id.as_deref();
        Self { shared, id: id.unwrap_or_default(), transaction_v2 }
    }

    /// Gets a new producer or the next epoch of `previous`, and whether to use version 2.
    pub(super) async fn init_producer_id(
        &self,
        previous: Option<Producer>,
    ) -> Result<(Producer, bool)> {
        let Shared { client, config, .. } = self.shared;
        let mut request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(millis(config.transaction_timeout));
        let read = |response: InitProducerIdResponse| {
            Error::check(response.error_code, None)?;
            producer(response.producer_id.0, response.producer_epoch)
        };
        let explain = |error: Error| error.context("getting a producer id");
        if config.transactional_id.is_none() {
            let response = client.call_any(0..=5, |_| request).await;
            return Ok((response.and_then(read).map_err(explain)?, false));
        }
        request.transactional_id = Some(self.id());
        if let Some(previous) = previous {
            request.producer_id = previous.id.0.into();
            request.producer_epoch = previous.epoch.0;
        }
        let node = client.coordinator(&self.key()).await?;
        let connection = client.connection(Route::general(node)).await;
        let connection = connection.inspect_err(|_| client.forget_coordinator(&self.key()))?;
        let v2_only = ADDS_PARTITIONS_SINCE..=ADDS_PARTITIONS_SINCE;
        let transaction_v2 = config.transaction_v2
            && connection.feature("transaction.version") >= 2
            && connection.version::<ProduceRequest>(v2_only).is_ok();
        let response = self.call(&self.key(), 3..=5, request, |it| it.error_code).await;
        Ok((response.and_then(read).map_err(explain)?, transaction_v2))
    }

    /// Adds partitions, sorted by topic, to a transaction of version 1.
    pub(super) async fn add_partitions(
        &self,
        producer: Producer,
        queue_ids: &[(Arc<str>, QueueId)],
    ) -> Result<()> {
        let topics = queue_ids.chunk_by(|a, b| a.0 == b.0).map(|queue_ids| {
            AddPartitionsToTxnTopic::default()
                .with_name(text(&queue_ids[0].0).into())
                .with_partitions(queue_ids.iter().map(|it| it.1.partition as i32).collect())
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(producer.id.0.into())
            .with_v3_and_below_producer_epoch(producer.epoch.0)
            .with_v3_and_below_topics(topics.collect());
        let key = self.key();
        let call = self.call(&key, 0..=3, request, |response| {
            let topics = response.results_by_topic_v3_and_below.iter();
            let partitions = topics.flat_map(|topic| &topic.results_by_partition);
            worst(partitions.map(|partition| partition.partition_error_code))
        });
        call.await.map(drop).map_err(|error| error.context("adding partitions to the transaction"))
    }

    pub(super) async fn commit_offsets(
        &self,
        producer: Producer,
        offsets: &GroupOffsets,
    ) -> Result<()> {
        let GroupOffsets { group, commits } = offsets;
        let group_key = CoordinatorKey::Group(group.group_id.clone());
        let explain = |error: Error| error.context(format!("committing offsets of {group_key}"));
        if !self.transaction_v2 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id())
                .with_producer_id(producer.id.0.into())
                .with_producer_epoch(producer.epoch.0)
                .with_group_id(text(&group.group_id).into());
            let added = self.call(&self.key(), 0..=4, request, |it| it.error_code).await;
            added.map_err(explain)?;
        }
        let entries = commits.iter().map(|(partition, commit)| {
            let entry = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(commit.offset)
                .with_committed_leader_epoch(commit.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(text(&commit.metadata)));
            (partition, entry)
        });
        let topics = by_topic(entries, |name, entries| {
            TxnOffsetCommitRequestTopic::default().with_name(name).with_partitions(entries)
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.0)
            .with_group_id(text(&group.group_id).into())
            .with_generation_id(group.generation)
            .with_member_id(text(&group.member_id))
            .with_group_instance_id(group.instance_id.as_deref().map(text))
            .with_topics(topics);
        let versions = if self.transaction_v2 { 5..=5 } else { 3..=4 };
        let call = self.call(&group_key, versions, request, |response| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            worst(partitions.map(|partition| partition.error_code))
        });
        call.await.map(drop).map_err(explain)
    }

    /// In transaction version 2, returns the producer of the next transaction.
    pub(super) async fn end(
        &self,
        current: Producer,
        outcome: Outcome,
    ) -> Result<Option<Producer>> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(current.id.0.into())
            .with_producer_epoch(current.epoch.0)
            .with_committed(outcome == Outcome::Commit);
        let versions = if self.transaction_v2 { 5..=5 } else { 0..=4 };
        let response = self.call(&self.key(), versions, request, |it| it.error_code).await;
        let response = response.map_err(|error| error.context("ending the transaction"))?;
        let next = || producer(response.producer_id.0, response.producer_epoch);
        self.transaction_v2.then(next).transpose()
    }

    /// Fails unless the reply's `code` is 0.
    async fn call<R: ApiRequest>(
        &self,
        key: &CoordinatorKey,
        versions: RangeInclusive<i16>,
        request: R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let client = &self.shared.client;
        let response =
            client.call_coordinator(key, Duration::ZERO, versions, |_| request, &code).await?;
        Error::check(code(&response), None).map(|()| response)
    }

    fn id(&self) -> TransactionalId {
        text(self.id).into()
    }

    fn key(&self) -> CoordinatorKey {
        CoordinatorKey::Transaction(self.id.to_owned())
    }
}

fn producer(id: i64, epoch: i16) -> Result<Producer> {
    let both = ProducerId::from_wire(id).zip(ProducerEpoch::from_wire(epoch));
    let reason = "the broker sent a negative producer id";
    let (id, epoch) = both.ok_or_else(|| Error::new(ErrorKind::Protocol, reason))?;
    Ok(Producer { id, epoch })
}

/// The most serious of a reply's error codes.
fn worst(codes: impl Iterator<Item = i16>) -> i16 {
    let weight = |code: &i16| match ResponseError::try_from_code(*code) {
        None => 0,
        Some(ResponseError::OperationNotAttempted) => 1,
        Some(error) if error.is_retriable() => 2,
        Some(_) => 3,
    };
    codes.max_by_key(weight).unwrap_or(0)
}
