//! Keeps the producers in memory within their limit, by moving the longest idle ones to disk.

use std::cmp::Reverse;
use std::rc::Rc;

use futures::{StreamExt, stream};
use skidway_records::Timestamp;

use crate::env::StoreEnv;
use crate::log::{Log, OpenLogs};

/// Logs that spill at once.
const CONCURRENCY: usize = 8;

pub(super) async fn work(env: &StoreEnv, logs: &OpenLogs) {
    let (limit, mut has_spilled) = (env.config.producers_in_memory, false);
    loop {
        // A log that was busy last time gets another turn, even if no new producer comes.
        let due = env.spill_trigger.until_due();
        env.host.within(env.config.retention_check_interval, due).await;
        env.spill_trigger.new_producers.set(0);
        env.cache.drained.raise();
        let Some((time, logs)) = choose(logs.all(), limit) else {
            continue;
        };
        if !std::mem::replace(&mut has_spilled, true) {
            tracing::info!(
                "shard {} has more than {limit} idempotent producers, and keeps the longest idle \
                 ones on disk: if skidway_producer_lookups_total rises fast, raise --memory",
                env.shard,
            );
        }
        let spill = async |log: Rc<Log>| _ = log.spill.spill_idle(time).await;
        stream::iter(logs).for_each_concurrent(CONCURRENCY, spill).await;
        // The saved snapshots still hold the producers, and the checkpoint lists the replaced files.
        env.drain.request_if_any();
    }
}

/// If there are more than `limit` producers: up to which time they count as idle, and which logs spill.
fn choose(logs: Vec<Rc<Log>>, limit: usize) -> Option<(Timestamp, Vec<Rc<Log>>)> {
    let (mut times, mut shares) = (Vec::new(), Vec::new());
    for log in logs {
        let first = times.len();
        log.spill.idle_producers(&mut times);
        shares.extend((times.len() > first).then_some((log, first..times.len())));
    }
    if times.len() <= limit {
        return None;
    }
    let last_idle = times.len() - limit / 2 - 1;
    let time = *times.clone().select_nth_unstable(last_idle).1;
    let idle = |times: &[Timestamp]| times.iter().filter(|&&it| it <= time).count();
    let logs = shares.into_iter().map(|(log, share)| (log, idle(&times[share])));
    let mut logs = Vec::from_iter(logs);
    // Each log writes its own file, so the logs with the most idle producers go first.
    logs.sort_by_key(|&(_, idle)| Reverse(idle));
    let mut left = times.len();
    let needed = logs.into_iter().map_while(|(log, idle)| {
        let is_needed = left > limit / 4 * 3;
        left -= idle;
        is_needed.then_some(log)
    });
    Some((time, needed.collect()))
}
