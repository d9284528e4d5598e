//! What a broker tells the balancer of its load. None of it is stored.

use skidway_records::PartitionId;

/// A broker's totals, and some of its replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerUsage {
    /// The sums over all its replicas.
    pub total: Usage,
    /// Its data directories together, unless their file systems state no size.
    pub disk: Option<DiskUsage>,
    /// Up to [`BrokerUsage::MAX_SAMPLE`] of the replicas that the balancer may move.
    pub sample: Vec<ReplicaUsage>,
}

impl BrokerUsage {
    /// This bounds a report, and the work of choosing a move, however many replicas there are.
    pub const MAX_SAMPLE: usize = 256;
}

/// What one or more replicas take of their broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The size of their logs.
    pub bytes: u64,
    /// Bytes a second that are appended to them.
    pub write_rate: u64,
    /// Bytes a second that clients write to and read from those that lead.
    pub leader_rate: u64,
}

/// One replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaUsage {
    /// The partition.
    pub partition: PartitionId,
    /// What it takes.
    pub usage: Usage,
    /// Whether it is the leader.
    pub leads: bool,
}

/// The space of a broker's data directories, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUsage {
    /// Their size. It is not 0.
    pub capacity: u64,
    /// What is taken of it, by anything.
    pub used: u64,
    /// What is free in the fullest directory that may be given a new replica.
    pub room: u64,
}
