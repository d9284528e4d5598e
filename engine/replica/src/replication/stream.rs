//! One partition's batches on their way to one follower.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use skidway_metadata::FormatVersion;
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId};
use skidway_shard::ShardEnv;
use skidway_storage::{Log, ProducerCursor, ProducerPage, Read};
use smallvec::SmallVec;

use super::move_throttle::{MoveThrottle, move_rate};
use super::sender::ReplicationSender;
use crate::partition::{Confirmation, Partition};
use crate::rules::{
    Epochs, FollowerState, Position, Push, ReconcileStep, ReplicationAction, ReplicationRequest,
    Round, reconcile,
};

/// Version 1 of the peer protocol has no pages of producers: a follower takes all into memory.
const MOST_PRODUCERS_AT_ONCE: usize = 500_000;

/// Lives for one leader epoch. Dropping it ends it.
pub(crate) struct FollowerStream {
    id: PartitionId,
    partition: Weak<Partition>,
    sender: Rc<ReplicationSender>,
    round: Cell<Round>,
    phase: Cell<Phase>,
    /// Where the follower's log durably starts.
    start: Cell<Offset>,
    /// Whether it waits in the catch-up queue for followers that nobody waits for.
    paced: Cell<bool>,
    /// Whether it is in its sender's queue.
    queued: Cell<bool>,
    /// The page of producers that a follower which must begin again is to get next.
    next_page: Cell<Option<ProducerCursor>>,
    /// Where it is to begin, and that page, once it is read.
    page: Cell<Option<(Offset, ProducerPage)>>,
    /// What the follower's next position will confirm, since it has been asked for that.
    confirming: Cell<Option<Confirmation>>,
    confirmed: Cell<Confirmation>,
    /// Whether the follower has refused a request since it last gave its position.
    was_refused: Cell<bool>,
    pub(super) move_throttle: MoveThrottle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The follower is yet to be asked where its log ends.
    Unasked,
    /// It must cut its log, and hasn't been told yet.
    Diverged(ReplicationAction),
    /// Likewise, but it must drop all of it.
    NeedsReset,
    /// The producers that it must be told of first are being read.
    ReadingProducers,
    /// We wait for its position.
    Asked,
    /// It won't follow, or we can't read what it needs. The sender will try again later.
    BackingOff,
    /// It gets batches from memory, as they come.
    Streaming(Cursor),
    /// One of the sender's catch-up queues will send its next batches.
    CatchingUp(Cursor),
}

/// What the follower has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) next: Offset,
    /// The high watermark and the log start.
    told: Option<(Offset, Offset)>,
    /// Ours when the logs were compared.
    purged_below: Offset,
}

/// What a stream has for its sender.
pub(super) enum Outgoing {
    Nothing,
    Request(ReplicationRequest, SmallVec<[Bytes; 2]>),
    /// Its batches must come from disk, or wait their turn under a limit.
    Slow {
        in_sync: bool,
    },
}

/// Which of Kafka's replication throttles bind a follower.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Throttles {
    pub(super) leader: bool,
    pub(super) follower: bool,
}

impl FollowerStream {
    pub(crate) fn open(partition: &Rc<Partition>, follower: NodeId) -> Rc<Self> {
        let stream = Rc::new(Self {
            id: partition.id,
            partition: Rc::downgrade(partition),
            sender: partition.services.senders.to(follower),
            round: Cell::default(),
            phase: Cell::new(Phase::Unasked),
            start: Cell::default(),
            paced: Cell::new(false),
            queued: Cell::new(false),
            next_page: Cell::new(None),
            page: Cell::new(None),
            confirming: Cell::new(None),
            confirmed: Cell::default(),
            was_refused: Cell::new(false),
            move_throttle: MoveThrottle::default(),
        });
        stream.sender.add(partition.id, &stream);
        stream.schedule();
        stream
    }

    pub(crate) fn follower(&self) -> NodeId {
        self.sender.follower
    }

    pub(crate) fn follower_start(&self) -> Offset {
        self.start.get()
    }

    /// The latest confirmation that the follower has given of this leader epoch.
    pub(crate) fn confirmed(&self) -> Confirmation {
        self.confirmed.get()
    }

    /// The next offset to be sent, once the logs have been compared.
    pub(crate) fn next_offset(&self) -> Option<Offset> {
        match self.phase.get() {
            Phase::Streaming(cursor) | Phase::CatchingUp(cursor) => Some(cursor.next),
            _ => None,
        }
    }

    /// Whether the follower cannot be reached, or does not follow.
    pub(crate) fn is_lost(&self) -> bool {
        self.sender.is_unreachable() || self.was_refused.get()
    }

    /// Has the sender look at it, if it may have something to send.
    pub(crate) fn schedule(self: &Rc<Self>) {
        // Once the high watermark waits for its follower, it must not wait behind throttled others.
        if self.paced.get() && self.partition.upgrade().is_some_and(|it| self.is_in_sync(&it)) {
            self.paced.set(false);
            self.sender.prioritize(self);
        }
        let waits = matches!(
            self.phase.get(),
            Phase::Asked | Phase::ReadingProducers | Phase::BackingOff | Phase::CatchingUp(_)
        );
        if !waits && !self.queued.replace(true) {
            self.sender.enqueue(self);
        }
    }

    fn enter(self: &Rc<Self>, phase: Phase) {
        self.phase.set(phase);
        match phase {
            Phase::BackingOff => self.sender.retry_later(self),
            _ => self.schedule(),
        }
    }

    /// Goes back to comparing logs, in a new round.
    pub(super) fn restart(self: &Rc<Self>) {
        self.disconnect(Phase::Unasked);
    }

    /// Gives up for now.
    pub(super) fn back_off(self: &Rc<Self>) {
        self.disconnect(Phase::BackingOff);
    }

    fn disconnect(self: &Rc<Self>, phase: Phase) {
        if let Some(partition) = self.partition.upgrade()
            && let Ok(leadership) = partition.leadership()
        {
            leadership.rules_mut().on_disconnected(self.follower());
            partition.schedule_inspection();
        }
        self.round.set(self.sender.next_round());
        self.next_page.set(None);
        self.page.set(None);
        self.confirming.set(None);
        self.move_throttle.reset();
        self.enter(phase);
    }

    /// The next thing to send on a connection of this `version`, with batches up to about `room`
    /// bytes.
    pub(super) fn take_outgoing(
        self: &Rc<Self>,
        env: &ShardEnv,
        version: FormatVersion,
        room: usize,
    ) -> Outgoing {
        self.queued.set(false);
        let Some(partition) = self.partition.upgrade() else {
            return Outgoing::Nothing;
        };
        let mut payload = SmallVec::<[Bytes; 2]>::new();
        let action = match self.phase.get() {
            Phase::Streaming(_) if self.owes_confirmation(&partition) => {
                // In the same round, so that the batches flow on behind it.
                self.schedule();
                return Outgoing::Request(self.request(self.ask(&partition)), payload);
            }
            Phase::Streaming(cursor) => return self.push_cached(env, &partition, cursor, room),
            Phase::Asked | Phase::ReadingProducers | Phase::BackingOff | Phase::CatchingUp(_) => {
                return Outgoing::Nothing;
            }
            Phase::Diverged(action) => action,
            Phase::NeedsReset => {
                let Some((start, page)) = self.page.take() else {
                    self.read_producers(env, &partition, version);
                    return Outgoing::Nothing;
                };
                let size = page.body.len();
                payload.push(page.body);
                self.next_page.set(page.next);
                match page.next {
                    Some(_) => ReplicationAction::Producers(start, size),
                    None => ReplicationAction::Reset(start, size),
                }
            }
            Phase::Unasked => {
                self.round.set(self.sender.next_round());
                self.ask(&partition)
            }
        };
        self.phase.set(Phase::Asked);
        Outgoing::Request(self.request(action), payload)
    }

    fn owes_confirmation(&self, partition: &Partition) -> bool {
        partition.wanted_confirmation() > self.confirmed.get() && self.confirming.get().is_none()
    }

    /// A follower answers this with its position only while its metadata has our epoch.
    fn ask(&self, partition: &Partition) -> ReplicationAction {
        self.confirming.set(Some(partition.wanted_confirmation()));
        ReplicationAction::Ask(partition.leader_epoch())
    }

    /// The follower will never see the batches that retention took, yet must know their retries.
    fn read_producers(
        self: &Rc<Self>,
        env: &ShardEnv,
        partition: &Partition,
        version: FormatVersion,
    ) {
        self.phase.set(Phase::ReadingProducers);
        let (stream, round) = (Rc::downgrade(self), self.round.get());
        let (log, name) = (Rc::clone(&partition.log), partition.name());
        let cursor = self.next_page.get().unwrap_or(log.first_producer_page());
        let most = (version < FormatVersion::V2).then_some(MOST_PRODUCERS_AT_ONCE);
        env.host.spawn(async move {
            let read = log.producer_page(cursor, most).await;
            let Some(stream) = stream.upgrade().filter(|it| it.round.get() == round) else {
                return;
            };
            let Ok(page) = read else {
                return stream.back_off();
            };
            if most.is_some() && page.next.is_some() {
                // The sender restarts its streams when the version rises.
                return tracing::warn!(
                    "broker {} can copy {name} only once the cluster is at version 2, because it \
                     has more than {MOST_PRODUCERS_AT_ONCE} producers: finish the upgrade",
                    stream.follower(),
                );
            }
            stream.page.set(Some((cursor.start, page)));
            stream.enter(Phase::NeedsReset);
        });
    }

    fn push_cached(
        self: &Rc<Self>,
        env: &ShardEnv,
        partition: &Partition,
        cursor: Cursor,
        room: usize,
    ) -> Outgoing {
        let log = &partition.log;
        if cursor.next == log.end() {
            return if cursor.told == Some((log.high_watermark(), log.start())) {
                Outgoing::Nothing
            } else {
                Outgoing::Request(self.push(partition, cursor, None, false), SmallVec::new())
            };
        }
        let in_sync = self.is_in_sync(partition);
        let is_unthrottled = || {
            self.throttles(env, partition) == Throttles::default()
                && move_rate(env, partition, self.follower()).is_none()
        };
        if in_sync || is_unthrottled() {
            let cached = log.read_cached(cursor.next, log.end(), room, true);
            if let Ok(Some(read)) = cached
                && !self.missed_tombstones(log, cursor)
            {
                return Outgoing::Request(
                    self.push(partition, cursor, Some(&read), false),
                    read.slices,
                );
            }
        }
        self.phase.set(Phase::CatchingUp(cursor));
        self.paced.set(!in_sync);
        Outgoing::Slow { in_sync }
    }

    /// The request that carries `read`. The stream moves on past it.
    pub(super) fn push(
        self: &Rc<Self>,
        partition: &Partition,
        cursor: Cursor,
        read: Option<&Read>,
        throttled: bool,
    ) -> ReplicationRequest {
        let log = &partition.log;
        self.paced.set(false);
        let next = read.map_or(cursor.next, |read| read.end);
        self.phase.set(Phase::Streaming(Cursor {
            next,
            told: Some((log.high_watermark(), log.start())),
            ..cursor
        }));
        if next < log.end() {
            self.schedule();
        }
        self.request(ReplicationAction::Append(Push {
            from: cursor.next,
            size: read.map_or(0, |read| read.size),
            high_watermark: log.high_watermark(),
            log_start: log.start(),
            purged_below: log.purged_below(),
            flush: partition.awaits_flush(),
            throttled,
        }))
    }

    fn request(&self, action: ReplicationAction) -> ReplicationRequest {
        ReplicationRequest { partition: self.id, round: self.round.get(), action }
    }

    /// What a catch-up queue needs, if the stream still waits for one. The round tells if that
    /// changes.
    pub(super) fn catch_up_position(&self) -> Option<(Rc<Partition>, Cursor, Round)> {
        match self.phase.get() {
            Phase::CatchingUp(cursor) => {
                Some((self.partition.upgrade()?, cursor, self.round.get()))
            }
            _ => None,
        }
    }

    /// Gives up its turn in the paced queue for a while, so that other streams can go on.
    pub(super) fn pause_catching_up(self: &Rc<Self>, env: &ShardEnv, pause: Duration) {
        let (stream, host) = (Rc::downgrade(self), env.host.clone());
        env.host.spawn(async move {
            host.sleep(pause).await;
            if let Some(stream) = stream.upgrade().filter(|it| it.paced.get()) {
                stream.sender.pace(&stream);
            }
        });
    }

    /// Whether compaction has dropped tombstones that the follower had yet to be sent.
    pub(super) fn missed_tombstones(&self, log: &Log, cursor: Cursor) -> bool {
        log.purged_below() > cursor.purged_below.max(cursor.next)
    }

    fn is_in_sync(&self, partition: &Partition) -> bool {
        let leadership = partition.leadership();
        leadership.is_ok_and(|leadership| leadership.rules().waits_for(self.follower()))
    }

    pub(super) fn throttles(&self, env: &ShardEnv, partition: &Partition) -> Throttles {
        let (config, index) = (partition.config(), self.id.index);
        Throttles {
            leader: config.leader_throttled_replicas.contains(index, env.node_id()),
            follower: config.follower_throttled_replicas.contains(index, self.follower()),
        }
    }

    /// Hears what the follower said in `round`.
    pub(super) fn on_report(self: &Rc<Self>, env: &ShardEnv, round: Round, state: FollowerState) {
        let Some(partition) = self.partition.upgrade().filter(|_| round == self.round.get()) else {
            return;
        };
        let Ok(leadership) = partition.leadership() else {
            return;
        };
        if matches!(state, FollowerState::Position(_))
            && let Some(confirmed) = self.confirming.take()
            && self.confirmed.replace(confirmed) != confirmed
        {
            partition.wake_watchers();
        }
        let stored = match (state, self.phase.get()) {
            (FollowerState::Refused, _) => {
                self.was_refused.set(true);
                return self.back_off();
            }
            (FollowerState::Position(position), Phase::Asked) => {
                self.was_refused.set(false);
                let phase = compare(&partition.log, position);
                self.enter(phase);
                if !matches!(phase, Phase::Streaming(_)) {
                    return;
                }
                let (node, durable) = (self.follower(), partition.durable(position.stored));
                leadership.rules_mut().on_matched(node, position.broker_epoch, durable);
                position.stored
            }
            (
                FollowerState::Stored(stored),
                Phase::Streaming(cursor) | Phase::CatchingUp(cursor),
            ) => {
                let durable = partition.durable(stored).min(cursor.next);
                leadership.rules_mut().on_acknowledged(self.follower(), durable);
                stored
            }
            // Another confirmation may have been wanted meanwhile.
            (FollowerState::Position(_), _) => return self.schedule(),
            _ => return,
        };
        if self.start.replace(stored.start) != stored.start {
            partition.wake_watchers();
        }
        leadership.on_progress(&partition);
        if !self.is_in_sync(&partition) {
            leadership.review(&partition, env.host.now());
            self.schedule();
        }
    }
}

impl Drop for FollowerStream {
    fn drop(&mut self) {
        self.sender.remove(self.id, self);
    }
}

fn compare(log: &Log, position: Position) -> Phase {
    match reconcile(&History(log), position.last_epoch, position.end) {
        ReconcileStep::Truncate { epoch, end } => {
            Phase::Diverged(ReplicationAction::Truncate(epoch, end))
        }
        ReconcileStep::Reset => Phase::NeedsReset,
        ReconcileStep::Stream => Phase::Streaming(Cursor {
            next: position.end,
            told: None,
            purged_below: log.purged_below(),
        }),
    }
}

struct History<'a>(&'a Log);

impl Epochs for History<'_> {
    fn start(&self) -> Offset {
        self.0.start()
    }

    fn end(&self) -> Offset {
        self.0.end()
    }

    fn purged_below(&self) -> Offset {
        self.0.purged_below()
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        // Only a follower with records from after our own epoch would find none.
        let ours = self.0.last_epoch().unwrap_or_default();
        self.0.end_of_epoch(epoch).unwrap_or((ours, self.0.end()))
    }
}
