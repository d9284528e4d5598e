//! Batches that are not appended on the spot: another shard's, and those of a transaction.

use std::future::poll_fn;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Either;
use skidway_protocol::produce::PartitionReply;
use skidway_records::PartitionId;
use skidway_replica::ShardReplicas;
use skidway_shard::CallResult;
use smallvec::SmallVec;

use super::appends::{Appends, PartitionBatches, ProduceOptions};
use super::transactional::{self, Transaction};
use crate::shard::Shard;

type Replies = SmallVec<[PartitionReply; 1]>;

/// The batches of one request that one shard owns.
#[derive(Default)]
pub(super) struct ShardBatches {
    /// Where their replies belong among the request's.
    pub(super) places: Vec<usize>,
    pub(super) parts: Vec<(PartitionId, PartitionBatches)>,
}

/// Batches on their way to the shard that owns them. Dropping it cancels nothing.
pub(super) struct ForwardedAppend {
    pub(super) places: Vec<usize>,
    pub(super) replies: Either<CallResult<Replies>, skidway_host::LocalFuture<Replies>>,
}

impl ForwardedAppend {
    pub(super) fn send(
        shard: &Rc<Shard>,
        owner: usize,
        ShardBatches { places, parts }: ShardBatches,
        transaction: Option<Transaction>,
        options: ProduceOptions,
    ) -> Self {
        let job = move |shard| run(shard, transaction, parts, options);
        if owner != shard.env.index {
            shard.env.metrics().forwarded_batches.add(places.len());
            let replies = Either::Left(shard.env.mail.call(owner, job));
            return Self { places, replies };
        }
        let ((sender, receiver), work) = (oneshot::channel(), job(Rc::clone(shard)));
        let mut task = Box::pin(async move { drop(sender.send(work.await)) });
        // As with mail, the first poll happens at once, which keeps the order of requests.
        if task.as_mut().now_or_never().is_none() {
            shard.env.host.system.spawn(task);
        }
        let replies = receiver.map(|replies| replies.expect("its task runs to the end"));
        let replies = Either::Right(replies.boxed_local());
        Self { places, replies }
    }
}

async fn run(
    shard: Rc<Shard>,
    transaction: Option<Transaction>,
    parts: Vec<(PartitionId, PartitionBatches)>,
    options: ProduceOptions,
) -> Replies {
    let owner = Rc::clone(&shard);
    let mut appends = match transaction {
        // Boxed, so that the future of every other forwarded append stays small.
        Some(transaction) => {
            Box::pin(transactional::append(owner, transaction, parts, options)).await
        }
        None => {
            shard.replicas.append_queue.admit(move || append(&owner.replicas, parts, options)).await
        }
    };
    let acknowledged = poll_fn(|cx| appends.poll(cx));
    if shard.env.host.before(options.deadline, acknowledged).await.is_none() {
        appends.time_out();
    }
    appends.replies
}

fn append(
    shard: &Rc<ShardReplicas>,
    parts: Vec<(PartitionId, PartitionBatches)>,
    options: ProduceOptions,
) -> Appends {
    let (mut appends, wall_clock) = (Appends::new(shard, options), shard.env.wall_clock());
    for (id, mut part) in parts {
        part.may_overtake |= shard.first_batches.may_overtake(id.index, &part.records);
        let partition = shard.topics.here(id);
        appends.append(shard, partition.as_ref().map_err(|&e| e), part, wall_clock);
    }
    appends
}
