//! One shard's part of a read: waiting for records, then reading them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use rustc_hash::FxHashMap;
use skidway_host::{Charge, LocalFuture, Signal};
use skidway_protocol::ResponseError;
use skidway_protocol::fetch::{self, AbortedTransaction, EpochEnd};
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId};
use skidway_shard::PerShard;

use super::request::{PartitionRead, ReadLimits};
use crate::partition::{Partition, read_error};
use crate::replicas::ShardReplicas;

/// How long a fetch that got nothing for want of memory waits between looks at that.
const STARVED_PAUSE: Duration = Duration::from_millis(100);

/// One shard's answers, in the order asked.
pub(super) struct ReadResult {
    pub(super) partitions: Vec<fetch::Partition>,
    /// About how many bytes there were to read; the maximum if something can't wait.
    pub(super) available: usize,
    pub(super) charges: Vec<Charge>,
}

/// The asking shard and its number for the fetch.
type ReadId = (usize, u64);

/// The fetches that wait on this shard.
#[derive(Default)]
pub(crate) struct WaitingReads {
    next: Cell<u64>,
    waiting: RefCell<FxHashMap<ReadId, Rc<Signal>>>,
}

/// Dropping it ends the wait of a shard's part of a read, which then answers with what it has.
pub(super) struct CompleteOnDrop {
    shard: Rc<ShardReplicas>,
    owner: usize,
    id: ReadId,
    answered: Rc<Cell<bool>>,
}

impl Drop for CompleteOnDrop {
    fn drop(&mut self) {
        let id = self.id;
        let complete = move |shard: &Rc<ShardReplicas>| {
            let watch = shard.waiting_reads.waiting.borrow_mut().remove(&id);
            watch.inspect(|signal| signal.raise());
        };
        match self.owner == self.shard.env.index {
            true => complete(&self.shard),
            false if self.answered.get() => {}
            false => self.shard.env.mail.tell(self.owner, complete),
        }
    }
}

/// Asks the shard at `owner` for its part of a read.
pub(super) fn ask(
    shard: &Rc<ShardReplicas>,
    owner: usize,
    wanted: Vec<(PartitionId, PartitionRead)>,
    limits: ReadLimits,
) -> (LocalFuture<ReadResult>, CompleteOnDrop) {
    let number = shard.waiting_reads.next.replace(shard.waiting_reads.next.get() + 1);
    let id = (shard.env.index, number);
    let share = shard.on(owner, move |shard| {
        let signal = Rc::<Signal>::default();
        shard.waiting_reads.waiting.borrow_mut().insert(id, Rc::clone(&signal));
        serve(shard, id, signal, wanted, limits)
    });
    let answered = Rc::<Cell<bool>>::default();
    let complete =
        CompleteOnDrop { shard: Rc::clone(shard), owner, id, answered: Rc::clone(&answered) };
    let share = async move {
        let share = share.await;
        answered.set(true);
        share
    };
    (Box::pin(share), complete)
}

struct Source {
    index: i32,
    partition: Result<Rc<Partition>, ResponseError>,
    wanted: PartitionRead,
}

/// What a partition has for a consumer.
enum ReadOutcome {
    Records,
    Diverged(LeaderEpoch, Offset),
    ReadFrom(NodeId),
}

async fn serve(
    shard: Rc<ShardReplicas>,
    id: ReadId,
    signal: Rc<Signal>,
    wanted: Vec<(PartitionId, PartitionRead)>,
    limits: ReadLimits,
) -> ReadResult {
    let source = |(id, wanted): (PartitionId, _)| Source {
        index: id.index,
        partition: shard.topics.here(id),
        wanted,
    };
    let sources: Vec<_> = wanted.into_iter().map(source).collect();
    let mut available = 0;
    let mut is_due = || {
        let sizes = sources.iter().map(|s| s.available(&limits));
        available = sizes.fold(0, usize::saturating_add);
        available >= limits.min_bytes || !shard.waiting_reads.waiting.borrow().contains_key(&id)
    };
    if !is_due() && shard.env.host.now() < limits.deadline {
        let partitions = sources.iter().flat_map(|source| &source.partition);
        let _watching: Vec<_> = partitions.map(|p| p.watch(&signal)).collect();
        shard.env.host.before(limits.deadline, signal.until(is_due)).await;
    }
    let (mut share, mut lacks) = read(&shard, &sources, &limits, available).await;
    while let Some(bytes) = lacks {
        shard.env.metrics().starved_fetches.add(1);
        if !await_memory(&shard, id, bytes, &limits).await {
            break;
        }
        (share, lacks) = read(&shard, &sources, &limits, available).await;
    }
    shard.waiting_reads.waiting.borrow_mut().remove(&id);
    share
}

/// Says whether there is room for `bytes` before the fetch must be answered. It pauses even past the
/// deadline, or the client would ask again at once.
async fn await_memory(
    shard: &ShardReplicas,
    id: ReadId,
    bytes: usize,
    limits: &ReadLimits,
) -> bool {
    loop {
        shard.env.host.sleep(STARVED_PAUSE).await;
        if shard.env.host.now() >= limits.deadline
            || !shard.waiting_reads.waiting.borrow().contains_key(&id)
        {
            return false;
        }
        if shard.env.reply_memory.room_for(bytes, limits.is_proven).is_some() {
            return true;
        }
    }
}

/// If it gets no records only for want of memory, it also gives the least that it would need.
async fn read(
    shard: &ShardReplicas,
    sources: &[Source],
    limits: &ReadLimits,
    available: usize,
) -> (ReadResult, Option<usize>) {
    let memory = &shard.env.reply_memory;
    let mut share = ReadResult {
        partitions: Vec::with_capacity(sources.len()),
        available,
        charges: Vec::new(),
    };
    let max_bytes = limits.max_bytes.min(memory.for_one_fetch());
    let (mut total, mut lacks, mut confirmations) = (0, None, Vec::new());
    for source in sources {
        let room = max_bytes.saturating_sub(total).min(memory.available());
        // Short of memory, consumers still advance, by a batch at a time.
        let at_least_one = total == 0 && !limits.withheld && lacks.is_none();
        let read = source.read(limits, room, at_least_one).await;
        if let Ok(replica) = &source.partition
            && source.is_past_the_end(replica, &read)
        {
            let (place, confirmed) = (share.partitions.len(), replica.confirm_leadership());
            confirmations.push(async move { confirmed.await.map_err(|error| (place, error)) });
        }
        let mut partition =
            read.unwrap_or_else(|e| fetch::Partition::empty(source.index, e.code()));
        let size = partition.records_size();
        let budget = memory.room_for(size, limits.is_proven);
        if size > 0 && budget.is_none() {
            partition.records.clear();
            partition.aborted.iter_mut().for_each(Vec::clear);
            // Memory that ran out during the read may still do for the first batch alone.
            lacks = Some(if size <= room { 0 } else { size });
        } else if let (1.., Ok(replica), Some(budget)) = (size, &source.partition, budget) {
            replica.traffic.borrow_mut().fetched_bytes += size as u64;
            share.charges.push(budget.charge(size));
            total += size;
        }
        share.partitions.push(partition);
    }
    if !confirmations.is_empty() {
        let outcomes = Box::pin(join_all(confirmations)).await;
        for (place, error) in outcomes.into_iter().filter_map(Result::err) {
            share.partitions[place] = fetch::Partition::empty(sources[place].index, error.code());
        }
    }
    shard.env.metrics().fetched_bytes.add(total);
    (share, lacks.filter(|_| total == 0))
}

impl Source {
    fn outcome(&self, limits: &ReadLimits) -> Result<(&Partition, ReadOutcome), ResponseError> {
        let partition = self.partition.as_deref().map_err(|&error| error)?;
        let (log, offset) = (&partition.log, self.wanted.offset);
        partition.check_epoch(self.wanted.current_epoch)?;
        if partition.is_suspended() {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if partition.leadership().is_err() && !(limits.allows_followers && partition.is_following())
        {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if offset < log.start() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if let Some(last) = self.wanted.last_fetched_epoch {
            let (epoch, end) = log.end_of_epoch(last).ok_or(partition.past_the_end())?;
            if (epoch < last || end < offset) && partition.leadership().is_ok() {
                return Ok((partition, ReadOutcome::Diverged(epoch, end)));
            }
        }
        if offset > log.end() {
            return Err(partition.past_the_end());
        }
        let rack = limits.rack.as_deref();
        let nearer = rack.and_then(|rack| partition.follower_in_rack(rack, offset));
        Ok((partition, nearer.map_or(ReadOutcome::Records, ReadOutcome::ReadFrom)))
    }

    /// Whether `read` makes the consumer give up a position that a later leader may well have.
    fn is_past_the_end(
        &self,
        partition: &Partition,
        read: &Result<fetch::Partition, ResponseError>,
    ) -> bool {
        match read {
            Ok(reply) => reply.diverging_epoch.is_some(),
            Err(ResponseError::OffsetOutOfRange) => self.wanted.offset >= partition.log.start(),
            Err(_) => false,
        }
    }

    fn available(&self, limits: &ReadLimits) -> usize {
        let Ok((partition, ReadOutcome::Records)) = self.outcome(limits) else {
            return usize::MAX;
        };
        let (from, to) = (self.wanted.offset, partition.readable(limits.read_committed));
        if from >= to {
            return 0;
        }
        let bytes = partition.log.bytes_between(from, to) as usize;
        bytes.min(self.wanted.max_bytes).max(1)
    }

    async fn read(
        &self,
        limits: &ReadLimits,
        room: usize,
        at_least_one: bool,
    ) -> Result<fetch::Partition, ResponseError> {
        let (partition, outcome) = self.outcome(limits)?;
        let (log, below) = (&partition.log, partition.readable(limits.read_committed));
        let mut reply = fetch::Partition {
            log_start_offset: log.start().0,
            aborted: limits.read_committed.then(Vec::new),
            ..fetch::Partition::empty(self.index, 0)
        };
        let (from, max_bytes) = (self.wanted.offset, room.min(self.wanted.max_bytes));
        match outcome {
            ReadOutcome::ReadFrom(node) => reply.preferred_read_replica = Some(node.0),
            ReadOutcome::Diverged(epoch, end) => {
                let (epoch, end_offset) = (epoch.0, end.0);
                reply.diverging_epoch = Some(EpochEnd { epoch, end_offset });
            }
            ReadOutcome::Records if from >= below || max_bytes == 0 && !at_least_one => {}
            ReadOutcome::Records if limits.read_committed => {
                let read = log.read_committed(from, max_bytes, at_least_one);
                let read = partition.unless_suspended(read).await?;
                let (read, aborted) = read.map_err(read_error)?;
                let aborted = aborted.into_iter().map(|it| AbortedTransaction {
                    producer_id: it.producer.0,
                    first_offset: it.first.0,
                });
                (reply.records, reply.aborted) = (read.slices.into_vec(), Some(aborted.collect()));
            }
            ReadOutcome::Records => {
                let read = log.read(from, below, max_bytes, at_least_one);
                let read = partition.unless_suspended(read).await?;
                reply.records = read.map_err(read_error)?.slices.into_vec();
            }
        }
        // Taken last, so that they cover the records even if the read had to wait.
        reply.high_watermark = log.high_watermark().0;
        reply.last_stable_offset = log.last_stable_offset().0;
        Ok(reply)
    }
}
