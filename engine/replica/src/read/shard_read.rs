//! One shard's part of a read: counting its records, and reading them once the read is due.

use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use skidway_host::Charge;
use skidway_protocol::{ResponseError, fetch};
use skidway_records::PartitionId;

use super::exchange::{Exchanges, send_answer};
use super::plan::{Allowance, FirstBatch, ReadPlan};
use super::source::Source;
use super::watches::Watches;
use crate::partition::Partition;
use crate::replicas::ShardReplicas;

/// The reads that wait on this shard.
#[derive(Default)]
pub(crate) struct WaitingReads {
    /// For records in its partitions.
    pub(super) watches: Watches,
    /// For the answers of their partitions' owners.
    pub(super) exchanges: Exchanges,
}

/// The answers for some partitions, in the order asked.
#[derive(Default)]
pub(super) struct ReadResult {
    pub(super) partitions: Vec<fetch::Partition>,
    pub(super) charges: Vec<Charge>,
    /// The size of the records.
    pub(super) bytes: usize,
    /// The least reply memory that would have done for records which were left out.
    pub(super) lacks: Option<usize>,
    /// Whether some answer is empty because its replica is moving between shards.
    pub(super) met_move: bool,
}

/// Takes up `part` of a read, which it answers once: now, or when its wait ends.
pub(super) fn begin(shard: &Rc<ShardReplicas>, plan: Arc<ReadPlan>, part: usize) {
    for (_, wanted) in plan.routes.of_part(part) {
        // Once a read is due, the counts serve only to divide it among shards.
        if plan.routes.parts() == 1 && plan.is_due() {
            break;
        }
        let available = shard.topics.here(wanted.id).ok().and_then(|partition| {
            Source { partition: &partition, wanted: &wanted.read, limits: &plan.limits }.available()
        });
        plan.count(wanted, available);
    }
    if plan.begin_wait(part) {
        shard.waiting_reads.watches.add(shard, &plan, part);
    } else {
        answer(shard, plan, part);
    }
}

/// Answers `part`, if it still waits.
pub(super) fn end_wait(shard: &Rc<ShardReplicas>, plan: Arc<ReadPlan>, part: usize) {
    if plan.end_wait(part) {
        shard.waiting_reads.watches.remove(&plan, part);
        answer(shard, plan, part);
    }
}

fn answer(shard: &Rc<ShardReplicas>, plan: Arc<ReadPlan>, part: usize) {
    let room = plan.limits.max_bytes.min(shard.env.reply_memory.for_one_fetch());
    match plan.share(part, room) {
        Some(allowance) => answer_within(shard, plan, part, allowance),
        None => send_answer(shard, &plan, part, None),
    }
}

/// Reads `part`, and answers.
pub(super) fn answer_within(
    shard: &Rc<ShardReplicas>,
    plan: Arc<ReadPlan>,
    part: usize,
    allowance: Allowance,
) {
    let owner = Rc::clone(shard);
    let mut task = Box::pin(async move {
        let result = read(&owner, &plan, part, allowance).await;
        send_answer(&owner, &plan, part, result);
    });
    // Records that are in memory need no task.
    if task.as_mut().now_or_never().is_none() {
        shard.env.host.system.spawn(task);
    }
}

/// `None` if it declines, having read nothing, or if the read is abandoned.
async fn read(
    shard: &ShardReplicas,
    plan: &ReadPlan,
    part: usize,
    allowance: Allowance,
) -> Option<ReadResult> {
    let (limits, memory) = (&plan.limits, &shard.env.reply_memory);
    let all = plan.routes.of_part(part);
    let mut result =
        ReadResult { partitions: Vec::with_capacity(all.len()), ..ReadResult::default() };
    let mut confirmations = Vec::new();
    for (_, wanted) in all {
        if plan.is_abandoned() {
            return None;
        }
        let Ok(replica) = shard.topics.here(wanted.id) else {
            let absent = result.failure(shard, wanted.id, None, ResponseError::NotLeaderOrFollower);
            result.partitions.push(absent);
            continue;
        };
        let source = Source { partition: &replica, wanted: &wanted.read, limits };
        // Other fetches take memory while this one waits for the disk, and it must still leave half.
        let affordable = memory.for_one_fetch().saturating_sub(result.bytes / 2);
        let room = allowance.bytes.saturating_sub(result.bytes).min(affordable);
        // Short of memory, consumers still advance, by a batch at a time.
        let is_first = result.bytes == 0 && !limits.withheld && result.lacks.is_none();
        let read = source.read(room, is_first && allowance.first_batch == FirstBatch::Read).await;
        if is_first
            && allowance.first_batch == FirstBatch::Decline
            && read.as_ref().is_ok_and(|it| it.records.is_empty())
            && source.available().is_some_and(|bytes| bytes > 0)
        {
            return None;
        }
        if source.is_past_the_end(&read) {
            let (place, replica) = (result.partitions.len(), Rc::clone(&replica));
            let confirmed = replica.confirm_leadership();
            confirmations.push(async move { confirmed.await.err().map(|it| (place, replica, it)) });
        }
        let mut partition =
            read.unwrap_or_else(|error| result.failure(shard, wanted.id, Some(&replica), error));
        let size = partition.records_size();
        if size > 0 {
            if let Some(budget) = memory.room_for(size, limits.is_proven) {
                replica.traffic.borrow_mut().fetched_bytes += size as u64;
                replica.load.count_fetch(size);
                shard.env.metrics().fetched_bytes.add(size);
                result.charges.push(budget.charge(size));
                result.bytes += size;
            } else {
                partition.records.clear();
                partition.aborted.iter_mut().for_each(Vec::clear);
                // Memory that ran out during the read may still do for the first batch alone.
                result.lacks = Some(if size <= room { 0 } else { size });
            }
        }
        result.partitions.push(partition);
    }
    if !confirmations.is_empty() {
        for (place, replica, error) in Box::pin(join_all(confirmations)).await.into_iter().flatten()
        {
            result.partitions[place] = result.failure(shard, replica.id, Some(&replica), error);
        }
    }
    Some(result)
}

impl ReadResult {
    /// The answer for a partition whose replica is not here, or has given `error`. A client hears
    /// of neither if the replica is only moving to another shard.
    #[cold]
    fn failure(
        &mut self,
        shard: &ShardReplicas,
        id: PartitionId,
        replica: Option<&Rc<Partition>>,
        error: ResponseError,
    ) -> fetch::Partition {
        let here = shard.topics.here(id).ok();
        let has_stayed = here.as_ref().zip(replica).is_some_and(|(a, b)| Rc::ptr_eq(a, b));
        let is_moving = !has_stayed && shard.topics.owner(id).is_ok();
        self.met_move |= is_moving;
        fetch::Partition::empty(id.index, if is_moving { 0 } else { error.code() })
    }
}
