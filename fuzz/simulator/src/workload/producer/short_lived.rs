//! Many idempotent producers that send one batch each, and so evict one another and every other
//! producer from the brokers' memory. Some send theirs again later, as after a lost reply.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_records::{Offset, PartitionId};

use super::{BY_ID, Producer, SAFE};
use crate::check::require;
use crate::history::RecordOutcome;
use crate::plan::{one_in, one_of};
use crate::workload::Actor;
use crate::workload::queue::{Batch, BatchQueue};
use crate::{Check, Violation};

/// Several times what a shard with a tiny journal keeps in memory.
const MOST_PRODUCERS: usize = 150;

/// The only batch of a producer that has gone, and where it was acknowledged.
struct Acknowledged {
    partition: PartitionId,
    batch: Batch,
    offset: Offset,
}

pub(in crate::workload) async fn run(actor: Actor) -> Result<(), Violation> {
    let mut producer = Producer::new(actor, SAFE, BY_ID);
    let (mut count, mut gone) = (0, Vec::new());
    while producer.actor.env.has_faults() {
        if count < MOST_PRODUCERS {
            count += 1;
            gone.extend(producer.send_as_new().await?);
        }
        let rng = &mut producer.actor.rng;
        if !gone.is_empty() && (count == MOST_PRODUCERS || one_in(rng, 4)) {
            let chosen = rng.usize(..gone.len());
            producer.retry(&gone[chosen]).await?;
        }
        let pause = if count < MOST_PRODUCERS { 50 } else { 1000 };
        producer.actor.think_up_to(Duration::from_millis(pause)).await;
    }
    Ok(())
}

impl Producer {
    /// Sends one batch under a new producer id. Returns it if the partition must keep it forever.
    async fn send_as_new(&mut self) -> Result<Option<Acknowledged>, Violation> {
        self.identity = None;
        self.identify().await?;
        let actor = &mut self.actor;
        let partitions = actor.partitions(|topic| !topic.transient);
        if partitions.is_empty() {
            return Ok(None);
        }
        let partition = one_of(&mut actor.rng, &partitions);
        let mut queue = BatchQueue::new(&mut actor.rng);
        queue.extend(actor, partition, self.identity);
        let batch = queue.batches.remove(0).expect("it was just added");
        let offset = self.deliver(partition, &batch).await?;
        self.actor.env.count("client: short-lived producers", 1);
        let history = self.actor.env.history.borrow();
        let topic = &history.topics[&partition.topic].plan;
        let lasts = !topic.write_caching && topic.retention.is_none();
        Ok(offset.filter(|_| lasts).map(|offset| Acknowledged { partition, batch, offset }))
    }

    async fn retry(&mut self, first: &Acknowledged) -> Result<(), Violation> {
        let again = self.deliver(first.partition, &first.batch).await?;
        self.actor.env.count("client: late retries", 1);
        require!(
            Check::NoDuplicate,
            again == Some(first.offset),
            "records {:?} were acknowledged at offset {} of {}, and their retry at {again:?}",
            first.batch.records,
            first.offset,
            self.actor.env.history.borrow().name(first.partition)
        );
        Ok(())
    }

    /// Sends `batch` until it is acknowledged, and gives its offset.
    async fn deliver(
        &mut self,
        partition: PartitionId,
        batch: &Batch,
    ) -> Result<Option<Offset>, Violation> {
        let mut queue = BatchQueue::new(&mut self.actor.rng);
        queue.batches.push_back(batch.clone());
        self.queues = BTreeMap::from([(partition, queue)]);
        while !self.send_round().await? {
            self.actor.back_off().await?;
        }
        let history = self.actor.env.history.borrow();
        Ok(match history.records[batch.records.start].outcome {
            RecordOutcome::Acknowledged { offset, .. } => Some(offset),
            _ => None,
        })
    }
}
