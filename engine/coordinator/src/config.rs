//! Settings and fixed limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::consumer::assign::Assignor;

/// The longest group id, member id, instance id, rack, protocol type or protocol name.
pub const MAX_NAME_BYTES: usize = 1024;

/// The most bytes of one group's members, with their subscriptions and assignments. Also the most
/// that one commit writes. Each has to fit in one batch.
pub const MAX_GROUP_BYTES: usize = 8 << 20;

/// The settings of the group coordinator.
#[derive(Clone, Debug)]
pub struct Config {
    /// The session timeouts that a classic member may ask for.
    pub classic_session_timeouts: RangeInclusive<Duration>,
    /// How long an empty classic group waits for more members after each join.
    pub initial_rebalance_delay: Duration,
    /// The most members of a classic group.
    pub classic_max_size: usize,
    /// The session timeout in the consumer protocol.
    pub consumer_session_timeout: Duration,
    /// How often its members are told to send heartbeats.
    pub consumer_heartbeat_interval: Duration,
    /// The most members of a group in the consumer protocol.
    pub consumer_max_size: usize,
    /// The assignors that members may ask for. The first is the default.
    pub assignors: Vec<Assignor>,
    /// The longest metadata string that is stored with an offset.
    pub offset_metadata_max_bytes: usize,
    /// How long offsets are kept once nobody uses them.
    pub offsets_retention: Duration,
    /// How often to look for expired offsets.
    pub retention_check_interval: Duration,
}

/// The partition of `__consumer_offsets` that holds `group`, by Java's string hash, as in Kafka.
pub fn partition_for(group: &str, partitions: usize) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = group.encode_utf16().fold(0, step);
    hash.checked_abs().unwrap_or(0) % i32::try_from(partitions).unwrap_or(i32::MAX).max(1)
}

/// Whether each of `names` is within [`MAX_NAME_BYTES`].
pub(crate) fn names_fit<'a>(names: impl IntoIterator<Item = &'a str>) -> bool {
    names.into_iter().all(|name| name.len() <= MAX_NAME_BYTES)
}
