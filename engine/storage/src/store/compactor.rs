//! Compacts a shard's logs, one at a time, the dirtiest first.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::Signal;

use crate::Store;

const LEAST_PAUSE: Duration = Duration::from_millis(10);

/// The time between two passes, which may change during it.
pub(crate) struct Backoff {
    interval: Cell<Duration>,
    changed: Signal,
}

impl Backoff {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval: Cell::new(interval),
            changed: Signal::default(),
        }
    }

    pub(super) fn set(&self, interval: Duration) {
        if self.interval.replace(interval) != interval {
            self.changed.raise();
        }
    }

    async fn wait(&self, store: &Store) {
        let start = store.host.now();
        let end = || start + self.interval.get().max(LEAST_PAUSE);
        while store
            .host
            .before(end(), self.changed.next())
            .await
            .is_some()
        {}
    }
}

/// Compacts, for as long as the thread lives.
pub(super) async fn work(store: &Store) {
    loop {
        store.compaction_backoff.wait(store).await;
        let logs = store.all_logs().into_iter();
        let mut due: Vec<_> = logs
            .filter_map(|log| Some((log.compaction_urgency()?, log)))
            .collect();
        due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (_, log) in due {
            log.compact().await;
        }
    }
}
