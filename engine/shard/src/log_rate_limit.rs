//! A limit on the log lines that any client can cause.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::Instant;

const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);

/// Allows a burst of lines, and then one a second.
#[derive(Default)]
pub struct LogRateLimit {
    /// When the lines so far would have been allowed at one a second.
    settled_at: Cell<Option<Instant>>,
}

impl LogRateLimit {
    /// Whether to log one more, which is then counted.
    pub fn has_room(&self, now: Instant) -> bool {
        let settled_at = self.settled_at.get().map_or(now, |at| at.max(now));
        let has_room = settled_at - now < BURST * INTERVAL;
        if has_room {
            self.settled_at.set(Some(settled_at + INTERVAL));
        }
        has_room
    }
}
