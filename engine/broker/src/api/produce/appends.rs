//! Appending one request's batches on one shard, within limits on what a request may cost.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use skidway_host::{Instant, LocalFuture};
use skidway_protocol::ResponseError;
use skidway_protocol::produce::{ErrorDetail, PartitionReply};
use skidway_records::{PartitionId, ProducerId, Timestamp};
use skidway_replica::{Acks, Partition, PendingAck, ProduceBatch, ProduceError, ShardReplicas};
use skidway_storage::AppendError;
use smallvec::SmallVec;

/// Once a request's batches have inflated to this much, the rest of them must be sent again.
const MAX_INFLATED: u64 = 64 << 20;

/// Likewise once recompression has added this much to them, if the disk is behind.
const MAX_GROWTH: usize = 1 << 20;

/// Refusals after this many get their error code alone.
const MAX_EXPLAINED: usize = 16;

/// What applies to every batch of a request.
#[derive(Clone, Copy)]
pub(super) struct ProduceOptions {
    pub(super) acks: Acks,
    pub(super) version: i16,
    /// Whether its transactional batches go past their coordinator.
    pub(super) is_transactional: bool,
    pub(super) deadline: Instant,
}

/// One partition's part of a request.
pub(super) struct PartitionBatches {
    pub(super) index: i32,
    pub(super) records: Bytes,
    pub(super) may_overtake: bool,
}

/// The batches of a request that go to one shard.
pub(super) type Parts = SmallVec<[(PartitionId, PartitionBatches); 1]>;

/// The replies to some batches, and the acknowledgements that they still wait for.
pub(super) struct Appends {
    pub(super) options: ProduceOptions,
    pub(super) replies: SmallVec<[PartitionReply; 1]>,
    pending_acks: SmallVec<[(usize, PendingAck); 1]>,
    /// For the final refusals among the replies, which stand only if this node really leads.
    confirmations: Vec<(usize, LocalFuture<Result<(), ResponseError>>)>,
    /// The places of the batches that wait for their disk or for a lookup, and their outcomes.
    pub(super) deferred: Vec<(usize, oneshot::Receiver<Self>)>,
    /// Not for a second time, nor once a transaction's batch has been cleared.
    may_defer: bool,
    /// Likewise, for a disk that is behind.
    may_wait_for_disk: bool,
    inflated_before: u64,
    growth: usize,
    explained: usize,
}

impl Appends {
    pub(super) fn new(shard: &ShardReplicas, options: ProduceOptions) -> Self {
        Self {
            options,
            replies: SmallVec::new(),
            pending_acks: SmallVec::new(),
            confirmations: Vec::new(),
            deferred: Vec::new(),
            may_defer: !options.is_transactional,
            may_wait_for_disk: !options.is_transactional,
            inflated_before: shard.env.inflated_bytes(),
            growth: 0,
            explained: 0,
        }
    }

    /// Makes room for this many batches.
    pub(super) fn reserve(&mut self, batches: usize) {
        self.replies.reserve(batches);
        if self.options.acks != Acks::None {
            self.pending_acks.reserve(batches);
        }
    }

    /// The first batch always passes, so a producer that retries gets everything through.
    fn has_cost_enough(&self, shard: &ShardReplicas, partition: &Partition) -> bool {
        shard.env.inflated_bytes() - self.inflated_before > MAX_INFLATED
            || self.growth > MAX_GROWTH && !shard.stores.get(partition.directory).has_capacity()
    }

    pub(super) fn append(
        &mut self,
        shard: &Rc<ShardReplicas>,
        partition: Result<&Rc<Partition>, ResponseError>,
        part: PartitionBatches,
        now: Timestamp,
    ) {
        let partition = match partition {
            Ok(it) if self.has_cost_enough(shard, it) => Err(ResponseError::RequestTimedOut),
            Ok(it) if self.may_wait_for_disk && shard.append_queue.is_behind(it.directory) => {
                return self.wait_for_disk(shard, it, part);
            }
            other => other,
        };
        let offer = ProduceBatch {
            records: &part.records,
            acks: self.options.acks,
            allow_zstd: self.options.version >= 7,
            may_overtake: part.may_overtake,
            allow_transactional: self.options.is_transactional,
        };
        let accepted = partition
            .map_err(ProduceError::from)
            .and_then(|partition| partition.produce(offer, now));
        match accepted {
            Ok(accepted) => {
                self.growth += accepted.size.saturating_sub(part.records.len());
                let place = self.replies.len();
                self.pending_acks
                    .extend(accepted.pending_ack.map(|pending_ack| (place, pending_ack)));
                self.replies.push(PartitionReply {
                    base_offset: accepted.base.0,
                    log_append_time: Timestamp::to_wire(accepted.append_time),
                    log_start_offset: accepted.log_start.0,
                    ..PartitionReply::error(part.index, 0)
                });
            }
            Err(refusal) => match (refusal, partition) {
                (ProduceError::Log(AppendError::NeedsLookup(id)), Ok(partition))
                    if self.may_defer =>
                {
                    self.defer(shard, partition, id, part);
                }
                (refusal, _) => self.reject(shard, partition.ok(), &part, &refusal),
            },
        }
    }

    /// Appends `part` once its producer has been looked up. Its later batches queue behind it.
    #[cold]
    fn defer(
        &mut self,
        shard: &Rc<ShardReplicas>,
        partition: &Rc<Partition>,
        id: ProducerId,
        part: PartitionBatches,
    ) {
        let (bytes, job) = (part.records.len(), self.append_later(shard, partition, part, false));
        partition.log.after_lookup(id, bytes, move || job(Ok(())));
    }

    /// Appends `part` once its disk has caught up. Later batches for that disk queue behind it.
    #[cold]
    fn wait_for_disk(
        &mut self,
        shard: &Rc<ShardReplicas>,
        partition: &Rc<Partition>,
        part: PartitionBatches,
    ) {
        let (bytes, job) = (part.records.len(), self.append_later(shard, partition, part, true));
        shard.append_queue.defer(partition.directory, bytes, self.options.deadline, move |turn| {
            job(turn.or(Err(ResponseError::RequestTimedOut)));
        });
    }

    /// Keeps a place for the reply to `part`. The result appends it, or refuses it with an error.
    fn append_later(
        &mut self,
        shard: &Rc<ShardReplicas>,
        partition: &Rc<Partition>,
        mut part: PartitionBatches,
        may_defer: bool,
    ) -> impl FnOnce(Result<(), ResponseError>) + use<> {
        let (sender, outcome) = oneshot::channel();
        self.deferred.push((self.replies.len(), outcome));
        self.replies.push(PartitionReply::error(part.index, 0));
        let pending = shard.moves.pending_append();
        let (shard, target, options) =
            (Rc::downgrade(shard), Rc::downgrade(partition), self.options);
        move |turn| {
            let Some(shard) = shard.upgrade() else {
                return;
            };
            let (mut later, target) = (Self::new(&shard, options), target.upgrade());
            (later.may_defer, later.may_wait_for_disk) = (may_defer, false);
            part.may_overtake |= shard.first_batches.may_overtake(part.index, &part.records);
            let target = turn.and(target.as_ref().ok_or(ResponseError::NotLeaderOrFollower));
            later.append(&shard, target, part, shard.env.wall_clock());
            drop((pending, sender.send(later)));
        }
    }

    /// Takes in what became of the deferred batch at `place`, if anything did.
    fn resume(&mut self, place: usize, outcome: Option<Self>) {
        let Some(mut later) = outcome else {
            self.replies[place].error_code = ResponseError::RequestTimedOut.code();
            return;
        };
        self.replies[place] = later.replies.remove(0);
        self.deferred.extend(later.deferred.pop().map(|(_, outcome)| (place, outcome)));
        self.pending_acks
            .extend(later.pending_acks.pop().map(|(_, pending_ack)| (place, pending_ack)));
        self.confirmations.extend(later.confirmations.pop().map(|(_, it)| (place, it)));
    }

    pub(super) fn reject(
        &mut self,
        shard: &ShardReplicas,
        partition: Option<&Rc<Partition>>,
        part: &PartitionBatches,
        refusal: &ProduceError,
    ) {
        if refusal.is_retriable() {
            shard.first_batches.refuse(shard.env.host.now(), part.index, &part.records);
        }
        let partition = partition.filter(|_| refusal.concerns_the_batch());
        if let Some(partition) = partition
            && refusal.needs_confirmed_leader()
            && self.options.acks != Acks::None
        {
            let confirmation = partition.confirm_leadership().boxed_local();
            self.confirmations.push((self.replies.len(), confirmation));
        }
        let reply = PartitionReply {
            log_start_offset: partition.map_or(-1, |partition| partition.log.start().0),
            ..self.refuse(part.index, refusal)
        };
        self.replies.push(reply);
    }

    /// Whether any reply is yet to be decided.
    pub(super) fn is_waiting(&self) -> bool {
        !self.pending_acks.is_empty() || !self.confirmations.is_empty() || !self.deferred.is_empty()
    }

    /// One partition is waited for at a time: the reply needs them all anyway.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some((place, outcome)) = self.deferred.last_mut() {
            let (place, outcome) = (*place, ready!(outcome.poll_unpin(cx)));
            self.deferred.pop();
            self.resume(place, outcome.ok());
        }
        while let Some((place, pending_ack)) = self.pending_acks.last_mut() {
            if let Err(error) = ready!(pending_ack.poll_unpin(cx)) {
                self.replies[*place].error_code = error.code();
            }
            self.pending_acks.pop();
        }
        while let Some((place, confirmation)) = self.confirmations.last_mut() {
            if let Err(error) = ready!(confirmation.poll_unpin(cx)) {
                let reply = &mut self.replies[*place];
                *reply = PartitionReply::error(reply.index, error.code());
            }
            self.confirmations.pop();
        }
        Poll::Ready(())
    }

    pub(super) fn time_out(&mut self) {
        while let Some((place, mut outcome)) = self.deferred.pop() {
            self.resume(place, outcome.try_recv().ok().flatten());
        }
        for (place, _) in self.confirmations.drain(..) {
            let reply = &mut self.replies[place];
            *reply = PartitionReply::error(reply.index, ResponseError::RequestTimedOut.code());
        }
        for (place, pending_ack) in self.pending_acks.drain(..) {
            let outcome = pending_ack.outcome();
            if let Err(error) = outcome.unwrap_or(Err(ResponseError::RequestTimedOut)) {
                self.replies[place].error_code = error.code();
            }
        }
    }

    fn refuse(&mut self, index: i32, refusal: &ProduceError) -> PartitionReply {
        let records = match refusal {
            &ProduceError::Plain(error @ ResponseError::InvalidProducerIdMapping) => {
                let cause = "a batch is not from the producer that holds the transactional id";
                return self.refuse(index, &ProduceError::Explained(error, cause));
            }
            ProduceError::Plain(error) => return PartitionReply::error(index, error.code()),
            _ if self.explained == MAX_EXPLAINED => {
                return PartitionReply::error(index, refusal.code());
            }
            ProduceError::Invalid(invalid) => invalid.record_errors(),
            ProduceError::Log(_) | ProduceError::Explained(..) => &[],
        };
        self.explained += 1;
        let records = records.iter().map(|bad| (bad.index, bad.fault.to_string()));
        let detail = ErrorDetail {
            message: Some(refusal.to_string()),
            records: records.collect(),
            current_leader: None,
        };
        PartitionReply {
            detail: Some(Box::new(detail)),
            ..PartitionReply::error(index, refusal.code())
        }
    }
}
