//! Detecting clients that hold memory for too long while others need it.

use std::time::Duration;

use skidway_host::Instant;
use skidway_shard::ReplyMemory;

use crate::shard::request_memory::RequestMemory;

/// How long a request or a reply may take while memory is short.
const SLOW: Duration = Duration::from_secs(5);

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
}

impl ClientWait {
    fn is_overdue(self, now: Instant) -> bool {
        now >= self.since + SLOW || now >= self.moved_at + SILENT
    }

    pub(super) fn blocks_requests(self, now: Instant, memory: &RequestMemory) -> bool {
        self.is_overdue(now) && memory.is_short()
    }

    /// A reply may be charged to any of the `shards`. Fetches shrink long before memory is spent,
    /// so clients that have stopped for good don't get to keep more than half of it.
    pub(super) fn blocks_replies(self, now: Instant, shards: &[ReplyMemory]) -> bool {
        let has_stopped = now >= self.moved_at + SLOW;
        let lacks =
            |memory: &ReplyMemory| memory.is_spent() || has_stopped && memory.is_half_spent();
        self.is_overdue(now) && shards.iter().any(lacks)
    }
}
