//! Compacts a shard's logs, one at a time, the dirtiest first.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::{Host, Signal};

use crate::log::OpenLogs;

const MIN_PAUSE: Duration = Duration::from_millis(10);
/// How many logs are checked before other tasks get a turn.
const LOGS_PER_TURN: usize = 256;

/// The time between two passes, which may change during it.
pub(super) struct Backoff {
    interval: Cell<Duration>,
    changed: Signal,
}

impl Backoff {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval: Cell::new(interval), changed: Signal::default() }
    }

    pub(super) fn set(&self, interval: Duration) {
        if self.interval.replace(interval) != interval {
            self.changed.raise();
        }
    }

    async fn wait(&self, host: &Host) {
        let start = host.now();
        let end = || start + self.interval.get().max(MIN_PAUSE);
        while host.before(end(), self.changed.next()).await.is_some() {}
    }
}

pub(super) async fn work(host: &Host, logs: &OpenLogs, backoff: &Backoff) {
    loop {
        backoff.wait(host).await;
        let mut due = Vec::new();
        for some in logs.compacted().chunks(LOGS_PER_TURN) {
            due.extend(some.iter().filter_map(|it| Some((it.compactor().urgency()?, it.clone()))));
            host.system.yield_now().await;
        }
        due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (_, log) in due {
            log.compactor().compact().await;
        }
    }
}
