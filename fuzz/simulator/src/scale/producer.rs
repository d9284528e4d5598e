//! An idempotent producer that, like a stock client, has one connection to each broker and knows
//! nothing of shards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures::future::join_all;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{ProduceRequest, ProduceResponse};
use skidway_records::{BatchBuilder, NodeId, Offset, Sequence, Timestamp};

use super::topics::{Slot, Topics, value};
use crate::check::require;
use crate::client::topic_name;
use crate::plan::one_of;
use crate::{Acks, Check, Client, Cluster, Violation};

/// Java's `request.timeout.ms` and `retry.backoff.ms`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Producer<'a> {
    topics: &'a Topics,
    client: Client,
    brokers: Vec<NodeId>,
    identity: skidway_records::Producer,
    next_sequences: BTreeMap<Slot, i32>,
    rng: Rng,
}

/// A batch of one record.
struct Batch {
    slot: Slot,
    record: usize,
    bytes: Bytes,
}

impl<'a> Producer<'a> {
    pub(super) fn start(cluster: &Cluster, topics: &'a Topics) -> Result<Self, Violation> {
        let client = Client::new(cluster.client().host().clone(), REQUEST_TIMEOUT);
        let (brokers, mut rng) = (cluster.ids(), cluster.sim().rng());
        let ask = || cluster.block_on(client.new_producer(one_of(&mut rng, &brokers)));
        let identity = cluster.eventually(ask);
        let identity = identity.map_err(|why| Check::Recovers.fails(format!("no id: {why}")))?;
        Ok(Self { topics, client, brokers, identity, next_sequences: BTreeMap::new(), rng })
    }

    /// Sends a batch to each of these partitions, until all are acknowledged.
    pub(super) async fn send(&mut self, slots: Range<Slot>) -> Result<(), Violation> {
        let mut pending: Vec<_> = slots.map(|slot| self.new_batch(slot)).collect();
        let host = self.client.host().clone();
        let deadline = host.now() + Cluster::TIMEOUT;
        loop {
            let retry_at = host.now() + BACKOFF;
            pending = self.attempt(pending).await?;
            let Some(first) = pending.first() else {
                return Ok(());
            };
            let named = self.topics.named(first.slot);
            require!(Check::Recovers, host.now() < deadline, "{named:?} takes no batch");
            host.clock.sleep_until(retry_at).await;
            let source = one_of(&mut self.rng, &self.brokers);
            if let Ok(metadata) = self.client.metadata(source).await {
                self.topics.learn_leaders(&metadata);
            }
        }
    }

    fn new_batch(&mut self, slot: Slot) -> Batch {
        let sequence = self.next_sequences.entry(slot).or_default();
        let mut batch = BatchBuilder::new().producer(self.identity, Sequence(*sequence));
        *sequence += 1;
        let (record, now) = (self.topics.new_record(), self.client.host().clock.unix_millis());
        batch.push(Timestamp(now), None, Some(value(record).as_bytes()), &[]);
        Batch { slot, record, bytes: batch.finish().into_bytes() }
    }

    /// Sends one request to each leader, and returns the batches that must be sent again.
    async fn attempt(&self, batches: Vec<Batch>) -> Result<Vec<Batch>, Violation> {
        let mut routes = BTreeMap::<_, Vec<_>>::new();
        for batch in batches {
            routes.entry(self.topics.leader(batch.slot)).or_default().push(batch);
        }
        let calls = routes.iter().map(async |(&leader, batches)| {
            self.client.call(leader?, 12, &self.request(batches)).await.ok()
        });
        let replies = join_all(calls).await;
        let mut failed = Vec::new();
        for (batches, reply) in routes.into_values().zip(replies) {
            match reply {
                Some(reply) => failed.extend(self.take_reply(batches, &reply)?),
                None => failed.extend(batches),
            }
        }
        failed.sort_by_key(|batch| batch.slot);
        Ok(failed)
    }

    fn request(&self, batches: &[Batch]) -> ProduceRequest {
        let named = |batch: &Batch| self.topics.named(batch.slot);
        let partition = |batch: &Batch| {
            PartitionProduceData::default()
                .with_index(named(batch).1)
                .with_records(Some(batch.bytes.clone()))
        };
        let topics = batches.chunk_by(|one, next| named(one).0 == named(next).0).map(|batches| {
            TopicProduceData::default()
                .with_name(topic_name(named(&batches[0]).0))
                .with_partition_data(batches.iter().map(partition).collect())
        });
        ProduceRequest::default()
            .with_acks(Acks::All as i16)
            .with_timeout_ms(self.client.timeout_ms())
            .with_topic_data(topics.collect())
    }

    /// Notes what was acknowledged, and returns the rest.
    fn take_reply(
        &self,
        batches: Vec<Batch>,
        reply: &ProduceResponse,
    ) -> Result<Vec<Batch>, Violation> {
        let mut results = BTreeMap::new();
        for topic in &reply.responses {
            let partitions = topic.partition_responses.iter();
            results.extend(partitions.map(|it| ((topic.name.as_str(), it.index), it)));
        }
        let mut failed = Vec::new();
        for batch in batches {
            let named = self.topics.named(batch.slot);
            let result = results.get(&named).expect("a reply covers all of its request");
            let Some(error) = ResponseError::try_from_code(result.error_code) else {
                self.topics.acknowledge(batch.slot, Offset(result.base_offset), batch.record);
                continue;
            };
            require!(Check::KnownErrors, error.is_retriable(), "{named:?} gave {error:?}");
            failed.push(batch);
        }
        Ok(failed)
    }
}
