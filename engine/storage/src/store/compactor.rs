//! Compacts a shard's logs, one at a time, the dirtiest first.

use std::time::Duration;

use crate::Store;

const LEAST_PAUSE: Duration = Duration::from_millis(10);

/// Compacts, for as long as the thread lives.
pub(super) async fn work(store: &Store) {
    loop {
        store
            .host
            .sleep(store.config.compaction_interval.max(LEAST_PAUSE))
            .await;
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
