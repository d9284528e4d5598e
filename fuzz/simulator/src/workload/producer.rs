//! A producer that pipelines batches for many partitions to all their leaders at once.
//!
//! An idempotent one retries until it is acknowledged. Any other sends each batch once, so that a
//! duplicate is always the broker's doing.

pub(super) mod one_partition;
pub(super) mod short_lived;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{ProduceRequest, ProduceResponse};
use skidway_records::{NodeId, Offset, PartitionId};

use super::Actor;
use super::queue::{BatchQueue, WINDOW};
use crate::check::require;
use crate::client::topic_name;
use crate::history::{RecordOutcome, Time, TopicLifecycle};
use crate::plan::{one_in, one_of, up_to};
use crate::{Acks, Check, Client, ClientError, Violation};

/// From this version on, a request names topics by id.
const BY_ID: i16 = 13;

/// Most rounds are as large as if the run had at most this many partitions.
const USUAL_PARTITIONS: usize = 24;

#[derive(Clone, Copy, Debug)]
pub(super) struct ProducerConfig {
    pub(super) acks: Acks,
    pub(super) idempotent: bool,
}

/// The producer that loses and repeats nothing.
pub(super) const SAFE: ProducerConfig = ProducerConfig { acks: Acks::All, idempotent: true };

pub(super) async fn run(mut actor: Actor, config: ProducerConfig) -> Result<(), Violation> {
    let longest_pause = Duration::from_secs(one_of(&mut actor.rng, &[1, 3, 8]));
    let version = one_of(&mut actor.rng, &[7, 9, 12, BY_ID, BY_ID, BY_ID]);
    let mut producer = Producer::new(actor, config, version);
    let mut fault_is_near = false;
    while producer.actor.env.has_faults() {
        producer.identify().await?;
        let odds = producer.draw_rarity() * if fault_is_near { 2 } else { 4 };
        producer.make_batches(odds);
        fault_is_near = if producer.send_round().await? {
            producer.actor.think_up_to(longest_pause).await
        } else {
            producer.actor.back_off().await?;
            false
        };
    }
    producer.finish().await
}

struct Producer {
    actor: Actor,
    config: ProducerConfig,
    version: i16,
    identity: Option<skidway_records::Producer>,
    identified_at: Time,
    queues: BTreeMap<PartitionId, BatchQueue>,
}

/// The batches of one request, each as its partition and its index in that partition's queue.
type RequestBatches = Vec<(PartitionId, usize)>;

impl Producer {
    fn new(actor: Actor, config: ProducerConfig, version: i16) -> Self {
        Self {
            actor,
            config,
            version,
            identity: None,
            identified_at: Time::ZERO,
            queues: BTreeMap::new(),
        }
    }

    /// Shows that every partition serves again, by getting a new batch into each.
    async fn finish(mut self) -> Result<(), Violation> {
        if self.config.idempotent {
            self.identify().await?;
            self.make_batches(1);
        }
        self.drain().await
    }

    /// Sends until no batch is left.
    async fn drain(&mut self) -> Result<(), Violation> {
        while !self.send_round().await? || self.queues.values().any(|it| !it.batches.is_empty()) {
            self.actor.back_off().await?;
        }
        Ok(())
    }

    async fn identify(&mut self) -> Result<(), Violation> {
        while self.config.idempotent && self.identity.is_none() {
            let via = self.actor.any_broker();
            let Ok(identity) = self.actor.client.new_producer(via).await else {
                self.actor.back_off().await?;
                continue;
            };
            self.actor.env.history.borrow_mut().saw_producer_id(identity.id)?;
            (self.identity, self.identified_at) = (Some(identity), self.actor.env.now());
        }
        Ok(())
    }

    /// How much rarer a partition's batches are in this round, because the run has many partitions.
    fn draw_rarity(&mut self) -> u32 {
        let rarity = self.actor.partitions(|_| true).len() / USUAL_PARTITIONS;
        if rarity <= 1 || one_in(&mut self.actor.rng, 16) { 1 } else { rarity as u32 }
    }

    /// Adds batches for one in `odds` of the partitions that have room.
    fn make_batches(&mut self, odds: u32) {
        let (actor, by_id) = (&mut self.actor, self.version >= BY_ID);
        // The model of a compacted topic is exact only if each tombstone's outcome is known.
        let is_safe = self.config.acks == Acks::All && self.config.idempotent;
        let partitions =
            actor.partitions(|it| (by_id || !it.transient) && (is_safe || !it.compact));
        let surely = actor.rng.usize(..partitions.len().max(1));
        for (place, partition) in partitions.into_iter().enumerate() {
            if place != surely && !one_in(&mut actor.rng, odds) {
                continue;
            }
            let queue =
                self.queues.entry(partition).or_insert_with(|| BatchQueue::new(&mut actor.rng));
            let room = WINDOW.saturating_sub(queue.batches.len());
            for _ in 0..one_of(&mut actor.rng, &[1, 1, 1, 2, 3, WINDOW]).min(room) {
                queue.extend(actor, partition, self.identity);
            }
        }
    }

    /// Sends all that may be sent, and says whether all of it succeeded.
    async fn send_round(&mut self) -> Result<bool, Violation> {
        let (routes, all_routed) = self.route();
        let (sent, gap) = (self.actor.env.now(), Duration::from_millis(2));
        let gap = up_to(&mut self.actor.rng, gap);
        let exchanges = routes.iter().map(|(&node, contents)| {
            let requests = contents.iter().map(|it| self.request(it)).collect();
            exchange(&self.actor.client, node, self.version, requests, gap)
        });
        let replies = join_all(exchanges).await;

        let mut succeeded = all_routed;
        for ((node, contents), (replies, is_complete)) in routes.into_iter().zip(replies) {
            succeeded &= is_complete;
            for (contents, reply) in contents.iter().zip(&replies) {
                for &(partition, place) in contents {
                    let result = self.result_for(partition, reply);
                    succeeded &= result.is_ok();
                    self.settle(partition, place, result.map(|offset| (node, offset)), sent)?;
                }
            }
        }
        self.queues.values_mut().for_each(BatchQueue::forget_settled);
        if self.identity.is_none() {
            self.queues.clear();
        }
        Ok(succeeded)
    }

    /// The requests for each leader, and whether every batch has one.
    fn route(&mut self) -> (BTreeMap<NodeId, Vec<RequestBatches>>, bool) {
        let history = self.actor.env.history.borrow();
        self.queues.retain(|id, _| history.topics[&id.topic].lifecycle == TopicLifecycle::Created);
        let (mut routes, mut all_routed) = (BTreeMap::<_, Vec<RequestBatches>>::new(), true);
        for (&partition, queue) in &self.queues {
            for (depth, place) in queue.sendable(self.config.idempotent).enumerate() {
                let Some((leader, _)) = self.actor.leader(partition) else {
                    all_routed = false;
                    break;
                };
                let requests = routes.entry(leader).or_default();
                requests.resize(requests.len().max(depth + 1), RequestBatches::new());
                requests[depth].push((partition, place));
            }
        }
        (routes, all_routed)
    }

    fn request(&self, contents: &RequestBatches) -> ProduceRequest {
        let data = |&(partition, place): &(PartitionId, usize)| {
            PartitionProduceData::default()
                .with_index(partition.index)
                .with_records(Some(self.queues[&partition].batches[place].bytes.clone()))
        };
        let topic = |batches: &[(PartitionId, usize)]| {
            let topic =
                TopicProduceData::default().with_partition_data(batches.iter().map(data).collect());
            match self.version {
                BY_ID.. => topic.with_topic_id(batches[0].0.topic.0),
                _ => topic.with_name(topic_name(&self.actor.topic_name(batches[0].0))),
            }
        };
        let topics = contents.chunk_by(|one, next| one.0.topic == next.0.topic);
        ProduceRequest::default()
            .with_acks(self.config.acks as i16)
            .with_timeout_ms(self.actor.client.timeout_ms())
            .with_topic_data(topics.map(topic).collect())
    }

    fn result_for(
        &self,
        id: PartitionId,
        reply: &ProduceResponse,
    ) -> Result<Offset, ResponseError> {
        let name = self.actor.topic_name(id);
        let mut topics = reply.responses.iter();
        let topic = topics.find(|it| it.topic_id == id.topic.0 || it.name.as_str() == name);
        let mut partitions = topic.into_iter().flat_map(|topic| &topic.partition_responses);
        let result = partitions.find(|it| it.index == id.index);
        let result = result.expect("a reply covers every partition of its request");
        ResponseError::try_from_code(result.error_code).map_or(Ok(Offset(result.base_offset)), Err)
    }

    fn settle(
        &mut self,
        partition: PartitionId,
        place: usize,
        result: Result<(NodeId, Offset), ResponseError>,
        sent: Time,
    ) -> Result<(), Violation> {
        tracing::debug!(
            "{} sent records {:?} to {}: {result:?}",
            self.actor.name,
            self.queues[&partition].batches[place].records,
            self.actor.env.history.borrow().name(partition)
        );
        let (node, base) = match result {
            Ok(acknowledged) => acknowledged,
            Err(error) => return self.note_error(partition, place, error),
        };
        let queue = self.queues.get_mut(&partition).expect("it sent from this queue");
        let (batch, acks) = (&mut queue.batches[place], self.config.acks);
        (batch.settled, queue.known) = (true, true);
        let records = &mut self.actor.env.history.borrow_mut().records[batch.records.clone()];
        self.actor.env.count("client: records acknowledged", records.len());
        for (record, offset) in records.iter_mut().zip((base.0..).map(Offset)) {
            record.outcome = RecordOutcome::Acknowledged { offset, acks, node, sent };
        }
        Ok(())
    }

    fn note_error(
        &mut self,
        partition: PartitionId,
        place: usize,
        error: ResponseError,
    ) -> Result<(), Violation> {
        let (batches, env) = (&self.queues[&partition].batches, &self.actor.env);
        let mut history = env.history.borrow_mut();
        env.count("client: batches refused", 1);
        match error {
            ResponseError::NotEnoughReplicas if !self.config.idempotent => {
                let records = &mut history.records[batches[place].records.clone()];
                records.iter_mut().for_each(|record| record.outcome = RecordOutcome::Refused);
            }
            // It merely follows a batch that failed.
            ResponseError::OutOfOrderSequenceNumber
                if batches.range(..place).any(|it| !it.settled) => {}
            ResponseError::OutOfOrderSequenceNumber => {
                let topic = &history.topics[&partition.topic];
                require!(
                    Check::Idempotence,
                    topic.promise(self.config.acks, self.identified_at).is_none(),
                    "{} refused records {:?} of {:?} as out of order",
                    history.name(partition),
                    batches[place].records,
                    self.identity
                );
                // Acknowledged batches were lost, as was allowed. Start afresh, as Java does.
                self.identity = None;
            }
            _ => require!(
                Check::KnownErrors,
                error.is_retriable() && error != ResponseError::CorruptMessage,
                "a produce to {} got {error:?}",
                history.name(partition)
            ),
        }
        Ok(())
    }
}

/// Sends `requests` on one connection, `gap` apart. Gives the replies that came, and
/// whether all did.
async fn exchange(
    client: &Client,
    node: NodeId,
    version: i16,
    requests: Vec<ProduceRequest>,
    gap: Duration,
) -> (Vec<ProduceResponse>, bool) {
    let mut replies = Vec::new();
    let talk = async {
        let mut connection = client.connect(node).await?;
        for request in &requests {
            match request.acks {
                0 => connection.tell(version, request),
                _ => connection.ask(version, request),
            }
            client.in_time(connection.flush()).await?;
            client.host().sleep(gap).await;
        }
        for _ in requests.iter().filter(|request| request.acks != 0) {
            replies.push(client.in_time(connection.receive::<ProduceRequest>(version)).await?);
        }
        client.keep(node, connection);
        Ok::<_, ClientError>(())
    };
    let is_complete = talk.await.is_ok();
    (replies, is_complete)
}
