//! A read of partitions on any of the node's shards.

use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Charge, Instant};
use skidway_protocol::{ResponseError, fetch};
use skidway_records::PartitionId;
use skidway_shard::ShardEnv;

use super::exchange::{Exchange, Inbox};
use super::plan::{Part, ReadPlan, Routes, Wanted};
use super::request::{PartitionRead, ReadLimits};
use super::shard_read::ReadResult;
use super::watches::Reader;
use crate::replicas::ShardReplicas;

/// How long a read that got nothing for want of memory waits between looks at that. Nothing wakes
/// it, since any shard may be the one to free some.
const STARVED_PAUSE: Duration = Duration::from_millis(100);

/// The waits for a replica that is moving between shards double from one to the other.
const FIRST_MOVE_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_MOVE_PAUSE: Duration = Duration::from_millis(100);
/// How far they may pass the deadline, unless the read has something else to tell.
const MOVE_GRACE: Duration = Duration::from_secs(1);

/// A read that waits until its partitions have enough bytes between them, or time is up.
/// [`add`](Self::add) each partition, then [`run`](Self::run) it.
pub struct DelayedRead {
    routes: Routes,
}

impl DelayedRead {
    /// For up to this many `partitions`.
    pub fn with_capacity(partitions: usize) -> Self {
        Self { routes: Routes::with_capacity(partitions) }
    }

    /// The most memory that such a read holds while it waits, on all shards together. It is the
    /// same for any number of shards.
    pub fn weight(partitions: usize) -> usize {
        // Lists that grow are half full at worst.
        let each = size_of::<Wanted>() + 2 * (size_of::<Part>() + size_of::<Option<Reader>>());
        size_of::<ReadPlan>() + 2 * size_of::<Inbox>() + partitions * each
    }

    /// Adds a partition. It fails if this node has no replica.
    pub fn add(
        &mut self,
        shard: &ShardReplicas,
        id: PartitionId,
        wanted: PartitionRead,
    ) -> Result<(), ResponseError> {
        self.routes.add(shard.topics.owner(id)?, id, wanted);
        Ok(())
    }

    /// How many of its partitions other shards own.
    pub fn forwarded(&self, env: &ShardEnv) -> usize {
        let elsewhere = (0..self.routes.parts()).filter(|&it| self.routes.owner(it) != env.index);
        elsewhere.map(|part| self.routes.of_part(part).len()).sum()
    }

    /// An answer for each partition that was added, in that order, and the charges to hold until
    /// the records are sent. It calls `on_records` with the shard of each partition that had
    /// records.
    pub async fn run(
        self,
        shard: &Rc<ShardReplicas>,
        mut limits: ReadLimits,
        mut on_records: impl FnMut(usize),
    ) -> (Vec<fetch::Partition>, Vec<Charge>) {
        let (mut routes, mut move_pause) = (self.routes, FIRST_MOVE_PAUSE);
        if routes.parts() == 0 {
            return Default::default();
        }
        loop {
            let exchange = Exchange::begin(shard, routes, limits);
            let mut result = exchange.finish().await;
            let plan = &exchange.plan;
            if !awaits_retry(&shard.env, &result, &plan.limits, &mut move_pause).await {
                let answers = plan.routes.wanted().iter().zip(&result.partitions);
                for (wanted, _) in answers.filter(|(_, answer)| !answer.records.is_empty()) {
                    on_records(plan.routes.owner(wanted.part()));
                }
                if result.met_move {
                    Box::pin(fill_in_offsets(shard, plan, &mut result.partitions)).await;
                }
                return (result.partitions, result.charges);
            }
            (routes, limits) = (route(shard, plan.routes.wanted().iter()), plan.limits.clone());
        }
    }
}

/// If the read found nothing only for now, this waits, and says whether to try again.
async fn awaits_retry(
    env: &ShardEnv,
    result: &ReadResult,
    limits: &ReadLimits,
    move_pause: &mut Duration,
) -> bool {
    if result.bytes > 0 {
        return false;
    }
    if let Some(bytes) = result.lacks {
        env.metrics().starved_fetches.add(1);
        return await_memory(env, bytes, limits.is_proven, limits.deadline).await;
    }
    let must_retry = result.met_move
        && result.partitions.iter().all(fetch::Partition::is_ordinary)
        && env.host.now() < limits.deadline + MOVE_GRACE;
    if must_retry {
        env.host.sleep(*move_pause).await;
        *move_pause = LONGEST_MOVE_PAUSE.min(2 * *move_pause);
    }
    must_retry
}

/// Says whether there is room for `bytes` before the `deadline`. It pauses even past that, or the
/// client would ask again at once.
async fn await_memory(env: &ShardEnv, bytes: usize, is_proven: bool, deadline: Instant) -> bool {
    loop {
        env.host.sleep(STARVED_PAUSE).await;
        if env.host.now() >= deadline {
            return false;
        }
        if env.reply_memory.room_for(bytes, is_proven).is_some() {
            return true;
        }
    }
}

/// Asks the replicas that were between shards for their offsets alone, since a consumer takes its
/// lag from every answer. One that is slow to arrive gets an error which the consumer retries.
async fn fill_in_offsets(
    shard: &Rc<ShardReplicas>,
    plan: &ReadPlan,
    answers: &mut [fetch::Partition],
) {
    let (host, mut pause) = (&shard.env.host, FIRST_MOVE_PAUSE);
    let is_unanswered = |it: &fetch::Partition| it.is_ordinary() && it.high_watermark < 0;
    let mut missing = Vec::from_iter(plan.routes.wanted().iter().zip(answers));
    loop {
        missing.retain(|(_, answer)| is_unanswered(answer));
        if missing.is_empty() || pause > LONGEST_MOVE_PAUSE {
            break;
        }
        host.sleep(pause).await;
        pause *= 2;
        let limits =
            ReadLimits { min_bytes: 0, max_bytes: 0, withheld: true, ..plan.limits.clone() };
        let routes = route(shard, missing.iter().map(|&(wanted, _)| wanted));
        let result = Exchange::begin(shard, routes, limits).finish().await;
        missing.iter_mut().zip(result.partitions).for_each(|((_, old), new)| **old = new);
    }
    for (_, answer) in missing {
        answer.error_code = ResponseError::NotLeaderOrFollower.code();
    }
}

fn route<'a>(shard: &ShardReplicas, all: impl ExactSizeIterator<Item = &'a Wanted>) -> Routes {
    let mut routes = Routes::with_capacity(all.len());
    for wanted in all {
        // Any shard can answer for a replica that has left the node.
        let owner = shard.topics.owner(wanted.id).unwrap_or(shard.env.index);
        routes.add(owner, wanted.id, wanted.read);
    }
    routes
}
