//! A producer that sends enough batches to one partition for the broker to move its connection to
//! that partition's shard, with requests in flight and often just as a fault begins.

use super::{BY_ID, Producer, SAFE};
use crate::Violation;
use crate::plan::one_of;
use crate::workload::Actor;
use crate::workload::queue::{BatchQueue, WINDOW};

/// The broker moves a connection after 64 batches, which is soon after this many full windows.
const ROUNDS_BEFORE_A_MOVE: usize = 12;
const ROUNDS: usize = 15;

pub(in crate::workload) async fn run(actor: Actor) -> Result<(), Violation> {
    let mut producer = Producer::new(actor, SAFE, BY_ID);
    let partitions = producer.actor.partitions(|topic| !topic.transient);
    let partition = one_of(&mut producer.actor.rng, &partitions);
    for round in 0..ROUNDS {
        if round == ROUNDS_BEFORE_A_MOVE && producer.actor.env.has_faults() {
            producer.actor.think(3 * producer.actor.env.plan.session).await;
        }
        producer.identify().await?;
        let Producer { actor, queues, identity, .. } = &mut producer;
        let queue = queues.entry(partition).or_insert_with(|| BatchQueue::new(&mut actor.rng));
        (queue.batches.len()..WINDOW).for_each(|_| queue.extend(actor, partition, *identity));
        while !producer.send_round().await? {
            producer.actor.back_off().await?;
        }
    }
    producer.drain().await
}
