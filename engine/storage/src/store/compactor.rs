//! Compacts a shard's logs, one at a time, the dirtiest first.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::{Host, Signal};

use crate::log::OpenLogs;

const MIN_PAUSE: Duration = Duration::from_millis(10);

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
        let logs = logs.compacted().into_iter();
        let mut due =
            Vec::from_iter(logs.filter_map(|log| Some((log.compactor().urgency()?, log))));
        due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (_, log) in due {
            log.compactor().compact().await;
        }
    }
}
