//! Batches that are not appended on the spot: another shard's, those of a transaction, and those of
//! a replica that is moving.

use std::future::poll_fn;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Either;
use skidway_host::LocalFuture;
use skidway_protocol::produce::PartitionReply;
use skidway_records::PartitionId;
use skidway_replica::ShardReplicas;
use skidway_shard::CallResult;
use smallvec::SmallVec;

use super::appends::{Appends, PartitionBatches, Parts, ProduceOptions};
use super::transactional::{self, Transaction};
use crate::client::Client;
use crate::client::request_time::TimeAccount;
use crate::shard::Shard;

/// A shard that gets more than one batch of a request usually gets several.
const USUAL_BATCHES: usize = 8;

type Places = SmallVec<[u32; 4]>;
type Replies = SmallVec<[PartitionReply; 1]>;
type PendingReplies = Either<CallResult<Replies>, LocalFuture<Replies>>;

/// Where batches go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Shard(usize),
    /// Whichever shard has this partition once it has moved.
    Moving(PartitionId),
}

/// The batches of one request that are to be forwarded, by destination.
#[derive(Default)]
pub(super) struct Forwarding(SmallVec<[(Destination, Places, Parts); 1]>);

/// Batches on their way to the shard that owns them. Dropping it cancels nothing.
pub(super) struct ForwardedAppend {
    /// Where their replies belong among the request's.
    pub(super) places: Places,
    pub(super) replies: PendingReplies,
}

impl Forwarding {
    pub(super) fn add(
        &mut self,
        destination: Destination,
        place: usize,
        part: (PartitionId, PartitionBatches),
    ) {
        match self.0.iter_mut().find(|(known, ..)| *known == destination) {
            Some((_, places, parts)) => {
                places.push(place as u32);
                parts.reserve(USUAL_BATCHES.saturating_sub(parts.len()));
                parts.push(part);
            }
            None => self.0.push((destination, Places::from_slice(&[place as u32]), [part].into())),
        }
    }

    /// Sends one message to each shard.
    #[inline]
    pub(super) fn send(
        self,
        shard: &Rc<Shard>,
        client: &Client,
        transaction: Option<&Transaction>,
        options: ProduceOptions,
    ) -> SmallVec<[ForwardedAppend; 1]> {
        if self.0.is_empty() {
            return SmallVec::new();
        }
        let send = |(destination, places, parts)| {
            let append = ShardAppend { transaction: transaction.cloned(), parts, options };
            let replies = match destination {
                Destination::Shard(owner) => match client.throttle.time_account() {
                    Some(account) if owner != shard.env.index => {
                        append.send_timed(shard, owner, account)
                    }
                    _ => append.send(shard, owner),
                },
                Destination::Moving(id) => append.send_after_move(shard, id),
            };
            ForwardedAppend { places, replies }
        };
        self.0.into_iter().map(send).collect()
    }
}

/// The batches of one request that one shard owns.
struct ShardAppend {
    transaction: Option<Transaction>,
    parts: Parts,
    options: ProduceOptions,
}

impl ShardAppend {
    fn send(self, shard: &Rc<Shard>, owner: usize) -> PendingReplies {
        if owner != shard.env.index {
            shard.env.metrics().forwarded_batches.add(self.parts.len());
            return Either::Left(shard.env.mail.call(owner, move |shard| self.run(shard)));
        }
        let ((sender, receiver), work) = (oneshot::channel(), self.run(Rc::clone(shard)));
        let mut task = Box::pin(async move { drop(sender.send(work.await)) });
        // As with mail, the first poll happens at once, which keeps the order of requests.
        if task.as_mut().now_or_never().is_none() {
            shard.env.host.system.spawn(task);
        }
        let replies = receiver.map(|replies| replies.expect("its task runs to the end"));
        Either::Right(replies.boxed_local())
    }

    /// Checking compressed batches may be most of what a producer costs.
    #[cold]
    fn send_timed(self, shard: &Shard, owner: usize, account: TimeAccount) -> PendingReplies {
        shard.env.metrics().forwarded_batches.add(self.parts.len());
        let run = move |shard: Rc<Shard>| account.time(shard.env.host.clone(), self.run(shard));
        Either::Left(shard.env.mail.call(owner, run))
    }

    #[cold]
    fn send_after_move(self, shard: &Rc<Shard>, id: PartitionId) -> PendingReplies {
        let source = Rc::clone(shard);
        let send = move || {
            // If the replica is gone, this shard refuses the batches.
            let owner = source.replicas.topics.owner(id).unwrap_or(source.env.index);
            if owner != source.env.index || self.transaction.is_some() {
                return self.send(&source, owner);
            }
            // Not through the append queue, which the connection's next request may have passed.
            let mut appends = append(&source.replicas, self.parts, self.options);
            let replies = async move {
                acknowledge(&source.replicas, &mut appends).await;
                appends.replies
            };
            Either::Right(replies.boxed_local())
        };
        Either::Right(shard.replicas.moves.after_move(id, send).boxed_local())
    }

    async fn run(self, shard: Rc<Shard>) -> Replies {
        let Self { transaction, parts, options } = self;
        let pending = shard.replicas.moves.pending_append();
        let mut appends = match transaction {
            // Boxed, so that the future of every other forwarded append stays small.
            Some(it) => {
                Box::pin(transactional::append(Rc::clone(&shard), it, parts, options)).await
            }
            None => {
                let owner = Rc::clone(&shard.replicas);
                shard.replicas.append_queue.admit(move || append(&owner, parts, options)).await
            }
        };
        drop(pending);
        acknowledge(&shard.replicas, &mut appends).await;
        appends.replies
    }
}

fn append(shard: &Rc<ShardReplicas>, parts: Parts, options: ProduceOptions) -> Appends {
    let (mut appends, wall_clock) = (Appends::new(shard, options), shard.env.wall_clock());
    appends.reserve(parts.len());
    for (id, mut part) in parts {
        part.may_overtake |= shard.first_batches.may_overtake(id.index, &part.records);
        let partition = shard.topics.here(id);
        appends.append(shard, partition.as_ref().map_err(|&e| e), part, wall_clock);
    }
    appends
}

/// Completes once every reply is decided, or time is up.
async fn acknowledge(shard: &ShardReplicas, appends: &mut Appends) {
    let deadline = appends.options.deadline;
    let acknowledged = poll_fn(|cx| appends.poll(cx));
    if shard.timers.before(&shard.env.host, deadline, acknowledged).await.is_none() {
        appends.time_out();
    }
}
