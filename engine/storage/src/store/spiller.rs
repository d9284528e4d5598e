//! Keeps the producers in memory within their limit, by moving the longest idle ones to disk.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use futures::{StreamExt, stream};
use skidway_host::Signal;
use skidway_records::Timestamp;

use crate::{Log, Store};

/// Logs that spill at once.
const CONCURRENCY: usize = 8;

pub(crate) struct Spiller {
    /// The most producers in memory, counting one for each log that it has written to.
    limit: usize,
    /// Those that have come into memory since the last count.
    new_producers: Cell<usize>,
    wanted: Signal,
}

impl Spiller {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            new_producers: Cell::new(0),
            wanted: Signal::default(),
        }
    }

    pub(crate) fn count_new_producers(&self, count: usize) {
        self.new_producers.update(|sum| sum + count);
        if self.is_due() {
            self.wanted.raise();
        }
    }

    /// Whether producers come faster than they are spilled, so that appends must wait.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.new_producers.get() > self.limit
    }

    fn is_due(&self) -> bool {
        self.new_producers.get() > self.limit / 4
    }

    /// Spills, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        let mut has_spilled = false;
        loop {
            // A log that was busy at the last count gets another turn, even if no producer comes.
            let interval = store.config.retention_check_interval;
            (store
                .host
                .within(interval, self.wanted.until(|| self.is_due())))
            .await;
            self.new_producers.set(0);
            store.cache.drained.raise();
            let Some((time, logs)) = self.choose(store.all_logs()) else {
                continue;
            };
            if !std::mem::replace(&mut has_spilled, true) {
                tracing::info!(
                    "shard {} has more than {} idempotent producers, and keeps the longest idle \
                     ones on disk: if skidway_producer_lookups_total rises fast, raise --memory",
                    store.shard,
                    self.limit,
                );
            }
            let spill = async |log: Rc<Log>| _ = log.spill_producers(time).await;
            stream::iter(logs)
                .for_each_concurrent(CONCURRENCY, spill)
                .await;
            // The saved snapshots still hold them, and the checkpoint the files that were replaced.
            store.drain.request_if_any();
        }
    }

    /// If there are too many producers: up to which time they are idle, and which logs spill them.
    fn choose(&self, logs: Vec<Rc<Log>>) -> Option<(Timestamp, Vec<Rc<Log>>)> {
        let (mut times, mut shares) = (Vec::new(), Vec::new());
        for log in logs {
            let first = times.len();
            log.idle_producers(&mut times);
            shares.extend((times.len() > first).then_some((log, first..times.len())));
        }
        if times.len() <= self.limit {
            return None;
        }
        let last_idle = times.len() - self.limit / 2 - 1;
        let time = *times.clone().select_nth_unstable(last_idle).1;
        let idle = |times: &[Timestamp]| times.iter().filter(|&&it| it <= time).count();
        let logs = (shares.into_iter()).map(|(log, share)| (log, idle(&times[share])));
        let mut logs = Vec::from_iter(logs);
        // Each log writes a file of its own, so those go first that have the most to put in it.
        logs.sort_by_key(|&(_, idle)| Reverse(idle));
        let mut left = times.len();
        let needed = logs.into_iter().map_while(|(log, idle)| {
            let is_needed = left > self.limit / 4 * 3;
            left -= idle;
            is_needed.then_some(log)
        });
        Some((time, needed.collect()))
    }
}
