//! Leading a partition: the streams to its followers, and the producers that wait for them.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use skidway_host::Instant;
use skidway_metadata::{IsrChange, IsrMember, Nodes};
use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, NodeId, Offset, ProducerId};
use slab::Slab;

use super::verifications::{CoordinatorStamp, TxnVerifications};
use super::{Assignment, Confirmation, Partition};
use crate::replication::stream::FollowerStream;
use crate::rules::{IsrState, Leader};

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Nothing.
    None,
    /// Our own write.
    Leader,
    /// The high watermark.
    All,
}

impl Acks {
    /// Reads the `acks` of a Produce.
    pub fn from_wire(acks: i16) -> Option<Self> {
        match acks {
            0 => Some(Self::None),
            1 => Some(Self::Leader),
            -1 => Some(Self::All),
            _ => None,
        }
    }
}

/// Lasts for as long as this replica leads without a break, over any number of leader epochs.
/// Its log only grows meanwhile, so an offset names the same record throughout.
pub struct Leadership {
    rules: RefCell<Leader>,
    epoch: Cell<Option<LeaderEpoch>>,
    isr: RefCell<Nodes>,
    streams: RefCell<Vec<Rc<FollowerStream>>>,
    written: Cell<Offset>,
    committed: Cell<Offset>,
    ended: Cell<bool>,
    suspended: Cell<bool>,
    waiting: RefCell<Slab<Waiter>>,
    verifications: Rc<TxnVerifications>,
}

/// What a leadership takes along to another shard.
pub(super) struct LeaderState {
    rules: Leader,
    epoch: Option<LeaderEpoch>,
    isr: Nodes,
    verified: Vec<(ProducerId, CoordinatorStamp)>,
}

struct Waiter {
    acks: Acks,
    end: Offset,
    waker: Waker,
}

fn membership(assignment: &Assignment) -> IsrState<'_> {
    IsrState {
        partition_epoch: assignment.epoch,
        replicas: &assignment.replicas,
        isr: &assignment.isr,
        min_isr: assignment.min_isr.into(),
    }
}

fn fresh_rules(partition: &Partition, assignment: &Assignment) -> Leader {
    let (log, membership) = (&partition.log, membership(assignment));
    Leader::new(partition.env.node_id(), membership, log.high_watermark(), log.end())
}

impl Leadership {
    pub(super) fn new(partition: &Partition, assignment: &Assignment) -> Rc<Self> {
        let (rules, isr) = (fresh_rules(partition, assignment), assignment.isr.clone());
        Self::with_state(LeaderState { rules, epoch: None, isr, verified: Vec::new() })
    }

    fn with_state(state: LeaderState) -> Rc<Self> {
        Rc::new(Self {
            rules: RefCell::new(state.rules),
            epoch: Cell::new(state.epoch),
            isr: RefCell::new(state.isr),
            streams: RefCell::default(),
            written: Cell::default(),
            committed: Cell::default(),
            ended: Cell::new(false),
            suspended: Cell::new(false),
            waiting: RefCell::default(),
            verifications: Rc::new(TxnVerifications::with_verified(state.verified)),
        })
    }

    /// Ends its streams, for a move of a log that is flushed up to its `end`. What its followers
    /// have acknowledged still counts afterwards, and so does a proposed ISR.
    pub(super) fn hand_over(&self, end: Offset) -> LeaderState {
        for stream in self.streams.take() {
            self.rules_mut().on_disconnected(stream.follower());
        }
        self.written.set(end);
        self.wake_settled();
        LeaderState {
            rules: self.rules().clone(),
            epoch: self.epoch.get(),
            isr: self.isr.borrow().clone(),
            verified: self.verifications.verified(),
        }
    }

    /// Goes on with a leadership that another shard has handed over. [`Self::adopt`] opens its streams.
    pub(super) fn take_over(partition: &Partition, state: LeaderState) -> Rc<Self> {
        if let Some(epoch) = state.epoch {
            partition.log.begin_epoch(epoch);
        }
        let leadership = Self::with_state(state);
        leadership.on_progress(partition);
        leadership
    }

    /// Answers the acknowledgements that waited when it was handed over, given whether the new shard
    /// saw the log committed up to where it ended then.
    pub(crate) fn settle(&self, outcome: Result<(), ResponseError>) {
        if outcome.is_ok() {
            self.committed.set(self.written.get());
        }
        self.end();
    }

    /// Takes in the controller's latest decision, which still has us lead.
    pub(super) fn adopt(&self, partition: &Rc<Partition>, assignment: &Assignment) {
        let epoch = assignment.leader_epoch;
        if self.epoch.replace(Some(epoch)) != Some(epoch) {
            // Another may have led in an epoch that we never saw, and cut the followers' logs.
            self.rules.replace(fresh_rules(partition, assignment));
            self.streams.take();
            partition.log.begin_epoch(epoch);
        }
        self.rules_mut().on_membership(membership(assignment));
        if self.isr.replace(assignment.isr.clone()) != assignment.isr {
            partition.env.metrics().isr_changes.add(1);
        }
        let mut streams = self.streams.take();
        streams.retain(|stream| assignment.replicas.contains(&stream.follower()));
        for &node in &assignment.replicas {
            if node != partition.env.node_id()
                && streams.iter().all(|stream| stream.follower() != node)
            {
                streams.push(FollowerStream::open(partition, node));
            }
        }
        self.streams.replace(streams);
        self.on_progress(partition);
    }

    pub(super) fn end(&self) {
        self.ended.set(true);
        self.streams.take();
        self.wake_settled();
    }

    /// While it is, nobody waits for an acknowledgement.
    pub(super) fn set_suspended(&self, suspended: bool) {
        if !self.suspended.replace(suspended) && suspended {
            self.wake_settled();
        }
    }

    /// Whether one of the followers that `matter` cannot be reached, or refuses our epoch.
    pub(super) fn has_lost_follower(&self, matters: impl Fn(NodeId) -> bool) -> bool {
        self.streams.borrow().iter().any(|it| it.is_lost() && matters(it.follower()))
    }

    /// Whether the replica has stopped leading.
    pub fn has_ended(&self) -> bool {
        self.ended.get()
    }

    /// What orders the verifications and markers of transactions.
    pub fn verifications(&self) -> &Rc<TxnVerifications> {
        &self.verifications
    }

    /// The ISR and the followers' progress.
    pub fn rules(&self) -> Ref<'_, Leader> {
        self.rules.borrow()
    }

    pub(crate) fn rules_mut(&self) -> RefMut<'_, Leader> {
        self.rules.borrow_mut()
    }

    /// Has every follower sent whatever it hasn't heard yet.
    pub(super) fn schedule_followers(&self) {
        self.streams.borrow().iter().for_each(FollowerStream::schedule);
    }

    /// Moves the high watermark and completes acknowledgements, after any replica has stored more.
    pub(crate) fn on_progress(&self, partition: &Partition) {
        let stored = partition.stored();
        let committed = self.rules_mut().advance(partition.durable(stored));
        self.written.set(stored.written);
        self.committed.set(committed);
        self.wake_settled();
        partition.raise_high_watermark(committed);
        partition.schedule_inspection();
        self.schedule_followers();
    }

    /// An in-sync follower that is `suitable`, and whose log has `offset` or ends there.
    pub(super) fn follower_serving(
        &self,
        offset: Offset,
        suitable: impl Fn(&NodeId) -> bool,
    ) -> Option<NodeId> {
        let (rules, streams) = (self.rules(), self.streams.borrow());
        let has_kept = |&node: &NodeId| {
            streams.iter().any(|it| it.follower() == node && it.follower_start() <= offset)
        };
        let mut followers = rules.readable_followers(offset);
        followers.find(|node| suitable(node) && has_kept(node))
    }

    /// Whether every follower that is in the ISR, or may be by now, has given `wanted`.
    pub(super) fn is_confirmed(&self, wanted: Confirmation) -> bool {
        let (rules, streams) = (self.rules(), self.streams.borrow());
        streams.iter().all(|it| it.confirmed() >= wanted || !rules.waits_for(it.follower()))
    }

    /// The first offset that a connected follower is yet to be sent.
    pub(super) fn least_sent(&self) -> Option<Offset> {
        let streams = self.streams.borrow();
        streams.iter().filter_map(|it| it.next_offset()).min()
    }

    /// The lowest start of any replica that could take over.
    pub fn low_watermark(&self, partition: &Partition) -> Offset {
        let streams = self.streams.borrow();
        let counted = streams.iter().filter(|it| self.rules().waits_for(it.follower()));
        let starts = counted.map(|stream| stream.follower_start());
        starts.fold(partition.stored().start, Offset::min)
    }

    /// Proposes a new ISR, if it should change.
    pub fn review(&self, partition: &Partition, now: Instant) {
        if self.streams.borrow().is_empty() {
            return;
        }
        let may_join = |node, epoch| {
            let image = &partition.env.view().image;
            image.is_active(node)
                && image.broker(node).is_some_and(|it| it.epoch == epoch)
                // The controller would only take it out again.
                && !partition.env.contact.has_reported_unreachable(node)
        };
        let (end, max_lag) = (partition.log.end(), partition.env.settings.replica_lag_time_max);
        if let Some(proposal) = self.rules_mut().review(now, end, max_lag, may_join) {
            let members = proposal.isr.into_iter();
            let members = members.map(|(node, epoch)| IsrMember { node, epoch });
            partition.services.alter_partition.change_isr(IsrChange {
                partition: partition.id,
                leader_epoch: partition.leader_epoch(),
                partition_epoch: proposal.partition_epoch,
                isr: members.collect(),
            });
        }
        if self.rules().is_under_replicated() {
            self.on_progress(partition);
        }
    }

    /// Completes when the records before `end` may be acknowledged, or never can be by us.
    pub fn pending_ack(self: &Rc<Self>, acks: Acks, end: Offset) -> PendingAck {
        PendingAck { leadership: Rc::clone(self), acks, end, key: None }
    }

    fn outcome(&self, acks: Acks, end: Offset) -> Option<Result<(), ResponseError>> {
        let reached = match acks {
            Acks::None => end,
            Acks::Leader => self.written.get(),
            Acks::All => self.committed.get(),
        };
        if reached >= end {
            Some(Ok(()))
        } else if self.ended.get() || self.suspended.get() {
            Some(Err(ResponseError::NotLeaderOrFollower))
        } else if acks == Acks::All && !self.rules().has_min_isr() {
            Some(Err(ResponseError::NotEnoughReplicasAfterAppend))
        } else {
            None
        }
    }

    fn wake_settled(&self) {
        let waiting = self.waiting.borrow();
        for (_, waiter) in waiting.iter().take(waiting.len()) {
            if self.outcome(waiter.acks, waiter.end).is_some() {
                waiter.waker.wake_by_ref();
            }
        }
    }
}

/// An acknowledgement that waits for the disk or for followers.
pub struct PendingAck {
    leadership: Rc<Leadership>,
    acks: Acks,
    end: Offset,
    key: Option<usize>,
}

impl PendingAck {
    /// What has come of it, if anything yet.
    pub fn outcome(&self) -> Option<Result<(), ResponseError>> {
        self.leadership.outcome(self.acks, self.end)
    }
}

impl Future for PendingAck {
    type Output = Result<(), ResponseError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        let mut waiting = this.leadership.waiting.borrow_mut();
        match this.key {
            Some(key) => waiting[key].waker.clone_from(cx.waker()),
            None => {
                let (acks, end, waker) = (this.acks, this.end, cx.waker().clone());
                this.key = Some(waiting.insert(Waiter { acks, end, waker }));
            }
        }
        Poll::Pending
    }
}

impl Drop for PendingAck {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.leadership.waiting.borrow_mut().remove(key);
        }
    }
}
