//! One replica of a partition: its log, and its role as the metadata gives it.

mod confirmation;
mod following;
mod handover;
mod leadership;
mod load;
mod markers;
mod produce;
mod suspension;
mod verifications;

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use skidway_host::{Budget, Instant, Signal};
use skidway_metadata::{EpochStart, LogEnd, LogReport, RemainingLog, Resignation};
use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId};
use skidway_settings::TopicConfig;
use skidway_shard::ShardEnv;
use skidway_storage::{Compaction, Log, LogConfig, Observer, ReadError, Store};
use slab::Slab;

use self::following::Following;
use self::load::LoadMeter;
use self::suspension::Suspension;
use crate::alter_partition::AlterPartitionQueue;
use crate::inspection_queue::{InspectionEntry, InspectionQueue};
use crate::replication::repair::repair;
use crate::replication::reports::ReportRouter;
use crate::replication::sender::ReplicationSenders;
use crate::rules::Stored;
use crate::traffic::{Traffic, TrafficByTopic};
use crate::update::PlacedTopic;

pub(crate) use self::confirmation::Confirmation;
pub(crate) use self::handover::ReplicaState;
pub use self::leadership::{Acks, Leadership, PendingAck};
pub use self::markers::TxnMarker;
pub use self::produce::{AppendInfo, ProduceBatch, ProduceError, append_error};
pub use self::verifications::{CoordinatorStamp, TxnVerifications, VerificationGuard};

/// What the controller has decided about a partition.
pub(crate) type Assignment = Arc<skidway_metadata::Partition>;

/// What all of a shard's partitions use.
pub(crate) struct PartitionServices {
    pub env: Rc<ShardEnv>,
    pub alter_partition: Rc<AlterPartitionQueue>,
    pub senders: Rc<ReplicationSenders>,
    pub reports: Rc<ReportRouter>,
    pub traffic: TrafficByTopic,
    pub inspections: InspectionQueue,
    /// For frames from leaders, and for what is read from disk for followers.
    pub replication_memory: Budget,
}

/// This node's replica of a partition.
pub struct Partition {
    /// The partition.
    pub id: PartitionId,
    /// Its records.
    pub log: Rc<Log>,
    /// The index of the store that has the log.
    pub directory: usize,
    /// Its topic's, on this shard.
    pub traffic: Rc<RefCell<Traffic>>,
    /// The shard that owns it.
    pub env: Rc<ShardEnv>,
    pub(crate) services: Rc<PartitionServices>,
    this: Weak<Self>,
    /// Whether the topic is the brokers' own, which is flushed whatever its config says.
    pub internal: bool,
    config: RefCell<Arc<TopicConfig>>,
    assignment: RefCell<Assignment>,
    role: RefCell<Role>,
    /// Raised when a consumer may have something to hear.
    watchers: RefCell<Slab<Rc<Signal>>>,
    /// The start that the log has been told to move to, and the one that it durably has.
    start_wanted: Cell<Offset>,
    start_stored: Cell<Offset>,
    /// The disk has refused an append since the last inspection.
    found_disk_full: Cell<bool>,
    repairing: Cell<bool>,
    wanted_confirmation: Cell<Confirmation>,
    suspension: Suspension,
    has_moved: Cell<bool>,
    /// Whether its log is being copied to another directory.
    pub(crate) is_changing_directory: Cell<bool>,
    /// A leader epoch that it has given up, and must not lead in again.
    ended_epoch: Cell<Option<LeaderEpoch>>,
    pub(crate) inspection: InspectionEntry,
    pub(crate) load: LoadMeter,
}

#[derive(Clone)]
enum Role {
    /// It has no leader, or has been deleted or moved.
    Idle,
    Leader(Rc<Leadership>),
    Follower(Rc<Following>),
    /// Its log is being cut back. Whatever the metadata says meanwhile takes effect afterwards.
    Cutting,
}

/// Keeps a signal among a partition's watchers.
pub struct Watch<'a> {
    partition: &'a Partition,
    key: usize,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.partition.watchers.borrow_mut().remove(self.key);
    }
}

impl Partition {
    /// Opens its log. It has no role until it is [updated](Self::update).
    pub(crate) fn open(
        services: &Rc<PartitionServices>,
        id: PartitionId,
        (directory, store): (usize, &Rc<Store>),
        topic: &PlacedTopic,
        assignment: &Assignment,
    ) -> Rc<Self> {
        let config = log_config(&topic.config, topic.metadata.is_internal());
        let partition = Rc::new_cyclic(|this: &Weak<Self>| Self {
            id,
            log: store.open(id, &topic.metadata.name, config, this.clone()),
            directory,
            traffic: services.traffic.traffic_of(id.topic),
            env: Rc::clone(&services.env),
            services: Rc::clone(services),
            this: this.clone(),
            internal: topic.metadata.is_internal(),
            config: RefCell::new(Arc::clone(&topic.config)),
            assignment: RefCell::new(Arc::clone(assignment)),
            role: RefCell::new(Role::Idle),
            watchers: RefCell::default(),
            start_wanted: Cell::default(),
            start_stored: Cell::default(),
            found_disk_full: Cell::new(false),
            repairing: Cell::new(false),
            wanted_confirmation: Cell::default(),
            suspension: Suspension::default(),
            has_moved: Cell::new(false),
            is_changing_directory: Cell::new(false),
            ended_epoch: Cell::new(None),
            inspection: InspectionEntry::default(),
            load: LoadMeter::default(),
        });
        services.inspections.add(&partition);
        partition.note_start_stored();
        partition.repair_if_damaged();
        partition
    }

    /// Takes in the latest metadata.
    pub fn update(self: &Rc<Self>, config: &Arc<TopicConfig>, assignment: &Assignment) {
        if !Arc::ptr_eq(config, &self.config.replace(Arc::clone(config))) {
            self.log.set_config(log_config(config, self.internal));
            if self.awaits_flush() {
                self.log.request_flush();
            }
        }
        self.assignment.replace(Arc::clone(assignment));
        if !matches!(self.role(), Role::Cutting) {
            self.take_up_role();
        }
    }

    fn take_up_role(self: &Rc<Self>) {
        let assignment = self.assignment();
        let role = match (assignment.leader, self.role()) {
            (None, _) => Role::Idle,
            _ if self.awaits_new_epoch() => Role::Idle,
            (Some(leader), role) if leader == self.env.node_id() => Role::Leader(match role {
                Role::Leader(leadership) => leadership,
                _ => Leadership::new(self, &assignment),
            }),
            (Some(_), Role::Follower(following)) if following.epoch == assignment.leader_epoch => {
                Role::Follower(following)
            }
            (Some(leader), _) => Role::Follower(Following::new(leader, assignment.leader_epoch)),
        };
        self.set_role(role.clone());
        match role {
            Role::Leader(leadership) => leadership.adopt(self, &assignment),
            _ => self.ask_controller_if_due(),
        }
        self.review_suspension();
    }

    fn set_role(&self, role: Role) {
        let leads = matches!(role, Role::Leader(_));
        if let Role::Leader(leadership) = self.role.replace(role)
            && !leads
        {
            leadership.end();
            self.suspension.wake_waiting();
        }
        self.schedule_inspection();
        self.wake_watchers();
    }

    fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    /// Gives up its role now, and its files when the future is awaited, unless their disk has failed.
    pub fn delete(self: Rc<Self>) -> impl Future<Output = ()> {
        self.drop_assignment();
        self.set_role(Role::Idle);
        async move { self.log.delete().await }
    }

    fn drop_assignment(&self) {
        let gone = skidway_metadata::Partition {
            leader: None,
            replicas: Default::default(),
            ..(*self.assignment()).clone()
        };
        self.assignment.replace(Arc::new(gone));
    }

    /// Its topic's config.
    pub fn config(&self) -> Ref<'_, Arc<TopicConfig>> {
        self.config.borrow()
    }

    /// Its leader, replicas and ISR.
    pub fn assignment(&self) -> Assignment {
        Arc::clone(&self.assignment.borrow())
    }

    /// The leader epoch in our metadata.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.assignment.borrow().leader_epoch
    }

    /// Its leadership, if this replica leads.
    pub fn leadership(&self) -> Result<Rc<Leadership>, ResponseError> {
        match &*self.role.borrow() {
            Role::Leader(leadership) => Ok(Rc::clone(leadership)),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Whether a record counts as stored only once it is flushed.
    pub(crate) fn awaits_flush(&self) -> bool {
        self.internal || !self.config().write_caching
    }

    /// How far its log is on disk.
    pub fn stored(&self) -> Stored {
        Stored {
            start: self.start_stored.get(),
            written: self.log.written(),
            flushed: self.log.flushed(),
        }
    }

    /// How far a log that is `stored` so holds its records as durably as the topic promises.
    pub fn durable(&self, stored: Stored) -> Offset {
        if self.awaits_flush() { stored.flushed } else { stored.written }
    }

    /// The end of what a consumer may read.
    pub fn readable(&self, read_committed: bool) -> Offset {
        if read_committed { self.log.last_stable_offset() } else { self.log.high_watermark() }
    }

    /// Deletes the records before `start`. [`Partition::stored`] shows when that is durable.
    pub fn advance_start(self: &Rc<Self>, start: Offset) {
        if start <= self.start_wanted.get() {
            return;
        }
        self.start_wanted.set(start);
        drop(self.log.advance_start(start));
        let partition = Rc::clone(self);
        self.env.host.spawn(async move {
            partition.log.advance_start(start).await;
            let stored = partition.start_stored.get().max(start);
            partition.start_stored.set(stored.min(partition.log.start()));
            partition.progressed(partition.id);
            partition.wake_watchers();
        });
    }

    /// For a log that was just opened or cut, whose start is therefore durable.
    fn note_start_stored(&self) {
        self.start_wanted.set(self.log.start());
        self.start_stored.set(self.log.start());
    }

    /// Refuses a client that believes in another leader epoch than ours.
    pub fn check_epoch(&self, theirs: Option<LeaderEpoch>) -> Result<(), ResponseError> {
        match theirs {
            Some(epoch) if epoch < self.leader_epoch() => Err(ResponseError::FencedLeaderEpoch),
            Some(epoch) if epoch > self.leader_epoch() => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// The error for an offset beyond this log. A follower may merely be behind, and must not make
    /// a consumer reset its position.
    pub(crate) fn past_the_end(&self) -> ResponseError {
        self.leadership().err().unwrap_or(ResponseError::OffsetOutOfRange)
    }

    /// An in-sync follower in `rack` for a consumer at `offset`, if we lead from another rack.
    pub(crate) fn follower_in_rack(&self, rack: &str, offset: Offset) -> Option<NodeId> {
        let (leadership, view) = (self.leadership().ok()?, self.env.view());
        let in_rack = |&node: &NodeId| {
            let broker = view.image.broker(node);
            broker.is_some_and(|broker| broker.profile.rack.as_deref() == Some(rack))
        };
        let nearer = leadership.follower_serving(offset, in_rack);
        nearer.filter(|_| !in_rack(&self.env.node_id()))
    }

    /// Has `signal` raised whenever the high watermark, a replica's start or the role changes.
    pub fn watch(&self, signal: &Rc<Signal>) -> Watch<'_> {
        Watch { key: self.watchers.borrow_mut().insert(Rc::clone(signal)), partition: self }
    }

    pub(crate) fn wake_watchers(&self) {
        let watchers = self.watchers.borrow();
        if !watchers.is_empty() {
            watchers.iter().for_each(|(_, signal)| signal.raise());
        }
    }

    /// Says whether that raised it.
    fn raise_high_watermark(&self, offset: Offset) -> bool {
        let rises = offset > self.log.high_watermark();
        if rises {
            self.log.set_high_watermark(offset);
            self.wake_watchers();
        }
        rises
    }

    /// Call it whenever something happens that [`Self::inspect`] or the gauges depend on.
    #[inline]
    pub(crate) fn schedule_inspection(&self) {
        self.services.inspections.schedule(&self.inspection, &self.this);
    }

    /// The regular check for what only time brings about. Says whether it needs no more of them.
    pub(crate) fn inspect(self: &Rc<Self>, now: Instant) -> bool {
        if self.found_disk_full.take() {
            self.resign();
        }
        self.review_suspension();
        let leadership = self.leadership().ok();
        if self.is_following() {
            // Our own retention may be ahead of the leader's, which must not send consumers here.
            self.advance_start(self.log.start());
        }
        // A follower that misses a tombstone must start again, and might otherwise never finish.
        let unsent = leadership.as_ref().and_then(|it| it.least_sent());
        self.log.keep_tombstones_from(unsent);
        let has_settled = if let Some(leadership) = leadership {
            leadership.review(self, now);
            leadership.rules().is_settled(self.log.end())
        } else {
            self.ask_controller_if_due();
            let is_waiting = self.assignment.borrow().awaits_log_ends() || self.awaits_new_epoch();
            !is_waiting && !self.is_being_cut()
        };
        has_settled && !self.is_damaged()
    }

    /// Asks to leave the ISR, if that leaves anyone to carry on.
    pub fn resign(&self) {
        let assignment = self.assignment();
        // A last replica that is merely full can still serve reads, which an election would interrupt.
        let has_successor =
            assignment.isr.len() > 1 || self.is_damaged() && !assignment.eligible.is_empty();
        if has_successor && assignment.isr.contains(&self.env.node_id()) {
            self.services.alter_partition.resign(Resignation {
                partition: self.id,
                leader_epoch: assignment.leader_epoch,
                remains: if self.is_damaged() { RemainingLog::Part } else { RemainingLog::Whole },
            });
        }
    }

    fn ask_controller_if_due(&self) {
        self.ask_for_new_epoch_if_due();
        self.report_log_if_asked();
    }

    fn report_log_if_asked(&self) {
        if !self.assignment.borrow().awaits_log_ends() || !matches!(self.role(), Role::Idle) {
            return;
        }
        // A damaged log must not win against an eligible one merely by being longer.
        let eligible = &self.assignment().eligible;
        if self.is_damaged() && !eligible.is_empty() && !eligible.contains(&self.env.node_id()) {
            return;
        }
        // The controller will rely on what it hears, so it must hear only of what can't be lost.
        if self.log.flushed() < self.log.end() {
            return self.log.request_flush();
        }
        let epochs = self.log.epochs();
        let epochs = epochs.map(|(epoch, start)| EpochStart { epoch, start });
        self.services.alter_partition.report_log(LogReport {
            partition: self.id,
            leader_epoch: self.leader_epoch(),
            log: LogEnd { end: self.log.end(), epochs: epochs.collect() },
        });
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.repairing.get()
    }

    fn repair_if_damaged(self: &Rc<Self>) {
        if self.log.damage().is_empty() || self.repairing.replace(true) {
            return;
        }
        self.schedule_inspection();
        let partition = Rc::clone(self);
        self.env.host.spawn(async move {
            repair(&partition).await;
            partition.repairing.set(false);
        });
    }
}

impl Observer for Partition {
    fn progressed(&self, _: PartitionId) {
        self.schedule_inspection();
        match self.role() {
            Role::Leader(leadership) => leadership.on_progress(self),
            Role::Follower(following) => following.on_progress(self),
            Role::Idle | Role::Cutting => {}
        }
    }

    fn damaged(&self, _: PartitionId, _: Range<Offset>) {
        if let Some(partition) = self.this.upgrade() {
            partition.repair_if_damaged();
        }
    }
}

/// What a consumer is told when a read fails.
pub fn read_error(error: ReadError) -> ResponseError {
    match error {
        ReadError::OutOfRange => ResponseError::OffsetOutOfRange,
        ReadError::Damaged(_) => ResponseError::KafkaStorageError,
        ReadError::Deleted => ResponseError::NotLeaderOrFollower,
    }
}

/// An `internal` topic is compacted and nothing else, whatever its config says: it holds state.
fn log_config(config: &TopicConfig, internal: bool) -> LogConfig {
    let deletes = config.cleanup.delete && !internal;
    LogConfig {
        segment_bytes: config.segment_bytes,
        segment_age: config.segment_age,
        retention: config.retention.filter(|_| deletes),
        retention_bytes: config.retention_bytes.filter(|_| deletes),
        flush_interval: config.flush_interval,
        flush_messages: config.flush_messages,
        may_use_reserve: internal,
        compaction: (config.cleanup.compact || internal).then_some(Compaction {
            delete_retention: config.delete_retention,
            min_lag: config.min_compaction_lag,
            max_lag: config.max_compaction_lag,
            min_dirty_ratio: config.min_dirty_ratio,
        }),
    }
}
