//! What a reader asks for.

use std::sync::Arc;

use skidway_host::Instant;
use skidway_records::{LeaderEpoch, Offset};

/// What applies to every partition of a fetch.
#[derive(Clone)]
pub struct ReadLimits {
    /// Whether a follower may serve it.
    pub allows_followers: bool,
    /// It waits until there are this many bytes to read.
    pub min_bytes: usize,
    /// The most for all partitions together. The first batch may be larger.
    pub max_bytes: usize,
    /// Whether a quota forbids even the first batch, which passes every other limit.
    pub withheld: bool,
    /// Whether the connection has taken a reply with records.
    pub is_proven: bool,
    /// It waits no longer than this.
    pub deadline: Instant,
    /// Whether it stops at the last stable offset.
    pub read_committed: bool,
    /// The consumer's rack, if it should be sent to a replica there.
    pub rack: Option<Arc<str>>,
}

/// What a consumer asks of one partition.
#[derive(Clone, Copy)]
pub struct PartitionRead {
    /// Where to start.
    pub offset: Offset,
    /// The most for this partition.
    pub max_bytes: usize,
    /// The leader epoch that the reader believes in.
    pub current_epoch: Option<LeaderEpoch>,
    /// The epoch of the reader's last record, to detect a truncation.
    pub last_fetched_epoch: Option<LeaderEpoch>,
}
