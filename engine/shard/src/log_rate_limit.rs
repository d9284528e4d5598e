//! A limit on the log lines that any client can cause.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::Instant;

const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);
/// For how long dropped lines are counted before their number is due.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);

/// Allows a burst of lines, and then one a second. It counts the others.
#[derive(Default)]
pub struct LogRateLimit {
    /// When the lines so far would have been allowed at one a second.
    settled_at: Cell<Option<Instant>>,
    /// Since when lines have been dropped, and how many.
    dropped: Cell<Option<(Instant, u64)>>,
}

impl LogRateLimit {
    /// Whether to log one more, which is then counted.
    pub fn has_room(&self, now: Instant) -> bool {
        let settled_at = self.settled_at.get().map_or(now, |at| at.max(now));
        let has_room = settled_at - now < BURST * INTERVAL;
        if has_room {
            self.settled_at.set(Some(settled_at + INTERVAL));
        } else {
            self.count_dropped(now);
        }
        has_room
    }

    /// Counts a line that is not logged.
    pub fn count_dropped(&self, now: Instant) {
        let (since, count) = self.dropped.get().unwrap_or((now, 0));
        self.dropped.set(Some((since, count + 1)));
    }

    /// How many lines had no room, once it is time to say so. At [`Instant::NEVER`] it always is.
    pub fn take_dropped(&self, now: Instant) -> Option<u64> {
        let (_, count) = self.dropped.get().filter(|it| now >= it.0 + SUMMARY_INTERVAL)?;
        self.dropped.set(None);
        Some(count)
    }
}
