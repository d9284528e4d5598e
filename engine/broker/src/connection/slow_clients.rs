//! Detecting clients that hold memory for too long while others need it.

use std::time::Duration;

use skidway_host::Instant;
use skidway_shard::ReplyMemory;

use crate::shard::request_memory::RequestMemory;

/// How long a request or a reply may take while memory is short.
const SLOW: Duration = Duration::from_secs(5);

/// A reply may take longer if the client reads this many bytes a second. It was sized when memory
/// was plentiful, and a client that lost it part way would gain nothing from all that it had read.
const STEADY_READ: u64 = 256 << 10;

/// How long not a byte of it may move.
const SILENT: Duration = Duration::from_secs(2);

/// Nothing wakes a connection when memory gets short or plentiful, so it looks this often.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A wait for the client, with a request's or a reply's memory held.
#[derive(Clone, Copy)]
pub(super) struct ClientWait {
    pub(super) since: Instant,
    /// When bytes last came or went.
    pub(super) moved_at: Instant,
    /// How much of the reply the socket has taken.
    pub(super) sent: usize,
}

impl ClientWait {
    fn is_overdue(self, now: Instant) -> bool {
        let earned = Duration::from_millis(1000 * self.sent as u64 / STEADY_READ);
        now >= self.since + SLOW + earned || now >= self.moved_at + SILENT
    }

    pub(super) fn blocks_requests(self, now: Instant, memory: &RequestMemory) -> bool {
        self.is_overdue(now) && memory.is_short()
    }

    /// Fetches shrink long before memory is spent, so clients that have stopped for good don't get
    /// to keep more than half of it.
    pub(super) fn blocks_replies(self, now: Instant, memory: &ReplyMemory) -> bool {
        let has_stopped = now >= self.moved_at + SLOW;
        self.is_overdue(now) && (memory.is_spent() || has_stopped && memory.is_half_spent())
    }
}
