//! What brokers ask of the controller, and what it answers.
//!
//! Any request may be repeated, delayed or reordered without harm.

use std::ops::Range;

use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId, ProducerId};

use crate::{
    BrokerEpoch, BrokerState, BrokerUsage, FormatVersion, Generation, Nodes, PartitionEpoch,
    Profile,
};

/// One run of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sender {
    /// The broker.
    pub node: NodeId,
    /// Its registration.
    pub epoch: BrokerEpoch,
}

/// A request to the controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// A broker has recovered its logs and wants an epoch. Answered by [`Reply::Registered`].
    Register(Registration),
    /// Goes to every voter. The active one answers with [`Reply::State`].
    Heartbeat(Sender, Heartbeat),
    /// A leader wants other ISRs. It learns the outcome from the metadata: a change is settled,
    /// one way or the other, once the partition's epoch is past the one that it named.
    ChangeIsr(Sender, Vec<IsrChange>),
    /// A broker can't go on with these replicas, as leader or as follower.
    Resign(Sender, Vec<Resignation>),
    /// Sent about once a second, since a new controller must hear it too, by every replica of a
    /// partition that [awaits log ends](crate::Partition::awaits_log_ends).
    ReportLogEnds(Sender, Vec<LogReport>),
    /// Answered by [`Reply::ProducerIds`].
    AllocateProducerIds(Sender),
    /// The named broker's process seems to be gone: its connection was reset, and a new one was
    /// refused. Any node may say so, to every voter. The broker's next heartbeat refutes it.
    Gone(Sender),
    /// A node, broker or not, has durably reached this generation. Only from version 2.
    RecordGeneration(NodeId, Generation),
    /// The leaders of these epochs lack committed records that the sender holds. Only from version 2.
    RejectLeaders(Sender, Vec<(PartitionId, LeaderEpoch)>),
    /// Sent every `balancer.interval.ms`. Only from version 2.
    ReportUsage(Sender, BrokerUsage),
}

/// A broker's account of itself and of what happened since it last registered.
///
/// `stopped_cleanly`, `intact` and `damaged` cover the whole time since the last registration that
/// was answered, so a loss must be remembered across restarts until then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// The broker.
    pub node: NodeId,
    /// Its addresses and abilities.
    pub profile: Profile,
    /// The generation that its data directory has.
    pub generation: Generation,
    /// It closed its logs, so its directory is no snapshot of a node that went on writing.
    pub stopped_cleanly: bool,
    /// Everything that it wrote is still there, flushed or not: it stopped cleanly, or the kernel
    /// and the mount are the same and no I/O failed.
    pub intact: bool,
    /// The replicas that may have lost even flushed data: recovery cut them or found them damaged.
    pub damaged: Vec<PartitionId>,
    /// The replicas whose data directory is missing or has failed.
    pub offline: Vec<PartitionId>,
}

/// A sign of life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// `Fenced` until its shards have applied its registration, then `Active`, and `ShuttingDown`
    /// to hand its leadership over.
    pub wanted: BrokerState,
    /// Its shards and disks make progress. A heartbeat without this keeps no session alive.
    pub progressing: bool,
    /// Its disk has room for more replicas.
    pub has_room: bool,
    /// The active brokers that it has tried to lead, and to which its connections don't work.
    pub unreachable: Nodes,
}

/// A leader's proposal for one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    /// The partition.
    pub partition: PartitionId,
    /// The epoch that it leads in.
    pub leader_epoch: LeaderEpoch,
    /// The state that it wants to replace.
    pub partition_epoch: PartitionEpoch,
    /// The whole new ISR, the leader included.
    pub isr: Vec<IsrMember>,
}

/// A member of a proposed ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IsrMember {
    /// The replica.
    pub node: NodeId,
    /// For a replica that joins, the run of it that caught up.
    pub epoch: Option<BrokerEpoch>,
}

/// A replica's withdrawal from the ISR. The partition gets a new leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resignation {
    /// The partition.
    pub partition: PartitionId,
    /// The latest leader epoch that the replica knows.
    pub leader_epoch: LeaderEpoch,
    /// What it still holds.
    pub remains: RemainingLog,
}

/// What is left of the log of a replica that resigns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemainingLog {
    /// All that it ever acknowledged, as after a write that found the disk full.
    Whole,
    /// It is damaged.
    Part,
    /// Its disk has failed, so that it could lead only with an empty log.
    Offline,
}

/// One replica's answer to a partition that awaits log ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogReport {
    /// The partition.
    pub partition: PartitionId,
    /// The leaderless epoch in the replica's metadata. It takes no record from earlier leaders.
    pub leader_epoch: LeaderEpoch,
    /// What it holds.
    pub log: LogEnd,
}

/// The end of a log, with enough history to tell whether another log extends it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogEnd {
    /// One past the last record.
    pub end: Offset,
    /// Its latest epochs, oldest first. Only the last [`LogEnd::MAX_EPOCHS`] are sent.
    pub epochs: Vec<EpochStart>,
}

impl LogEnd {
    /// How much history a report carries.
    pub const MAX_EPOCHS: usize = 32;
}

/// Where a leader epoch begins in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochStart {
    /// The epoch.
    pub epoch: LeaderEpoch,
    /// Its first offset.
    pub start: Offset,
}

/// The controller's answer. It holds only once the entry that it was decided in is committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The request was heard. The metadata shows what came of it.
    Done,
    /// The broker's new epoch.
    Registered(BrokerEpoch),
    /// The broker's state. One that wanted to shut down may stop once this is not `Active`.
    State(BrokerState),
    /// Producer ids that nobody else gets.
    ProducerIds(Range<ProducerId>),
    /// Nothing changed.
    Refused(RegistrationError),
}

/// Why the controller turned a broker away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistrationError {
    /// The broker was unregistered, or a later registration took its id.
    #[error("this broker's registration was removed or replaced")]
    StaleEpoch,
    /// The broker is too old or too new for the cluster.
    #[error("the cluster has format version {}: run a Skidway release that supports it", .0.0)]
    UnsupportedFormat(FormatVersion),
    /// The broker was unregistered while it was cordoned. Since version 2.
    #[error(
        "broker {0} was decommissioned: choose another --node-id or, to let it join again, run \
         `skidway cluster decommission {0} --cancel`"
    )]
    Decommissioned(NodeId),
}
