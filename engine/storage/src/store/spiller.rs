//! Keeps the producers in memory within their limit, by moving the longest idle ones to disk.

use std::cmp::Reverse;
use std::rc::Rc;

use futures::{StreamExt, stream};
use skidway_records::Timestamp;

use crate::env::StoreEnv;
use crate::log::{Log, OpenLogs};

/// Logs that spill at once.
const CONCURRENCY: usize = 8;
/// How many producers and logs are looked at before other tasks get a turn.
const STEPS_PER_TURN: usize = 4096;
/// The time up to which producers count as idle is chosen from at most about this many.
const SAMPLE: usize = 16 << 10;

pub(super) async fn work(env: &StoreEnv, logs: &OpenLogs) {
    let (trigger, mut has_spilled) = (&env.spill_trigger, false);
    loop {
        // A log that was busy last time gets another turn, even if no new producer comes.
        env.host.within(env.config.retention_check_interval, trigger.until_due()).await;
        let idle_elsewhere = trigger.begin_count();
        env.cache.drained.raise();
        let census = Census::take(env, logs).await;
        trigger.end_count(census.in_memory);
        let (count, limit) = (census.len(), trigger.limit());
        let (time, most_left) = match idle_elsewhere {
            _ if count > limit => {
                let time = census.time_that_leaves(limit / 2);
                trigger.announce_spill(time);
                (time, limit / 4 * 3)
            }
            // By halves, because the other store's producers last longer as it gains room.
            Some(time) if count > 1 => (time.min(census.time_that_leaves(count / 2)), count / 2),
            _ => continue,
        };
        let logs = census.logs_to_spill(env, time, most_left).await;
        if logs.is_empty() {
            continue;
        }
        if !std::mem::replace(&mut has_spilled, true) {
            tracing::info!(
                "the node has more than {} idempotent producers, and shard {} keeps the longest \
                 idle ones on disk: if skidway_producer_lookups_total rises fast, raise --memory",
                env.config.producers_in_memory,
                env.shard,
            );
        }
        let spill = async |log: Rc<Log>| _ = log.spill.spill_idle(time).await;
        stream::iter(logs).for_each_concurrent(CONCURRENCY, spill).await;
        // The saved snapshots still hold the producers, and the checkpoint lists the replaced files.
        env.drain.request_if_any();
    }
}

/// A store's producers at about one moment.
struct Census {
    /// For each log, when each producer that could be spilled last wrote.
    logs: Vec<(Rc<Log>, Vec<Timestamp>)>,
    /// It includes those with an open transaction.
    in_memory: usize,
}

impl Census {
    async fn take(env: &StoreEnv, logs: &OpenLogs) -> Self {
        let (mut census, mut steps) = (Self { logs: Vec::new(), in_memory: 0 }, 0);
        for log in logs.all() {
            let (in_memory, times) = log.spill.idle_producers();
            census.in_memory += in_memory;
            census.logs.extend((!times.is_empty()).then_some((log, times)));
            count_steps(env, &mut steps, 1 + in_memory).await;
        }
        census
    }

    fn len(&self) -> usize {
        self.logs.iter().map(|(_, times)| times.len()).sum()
    }

    /// The time after which about `count` producers have written. There must be more than that.
    fn time_that_leaves(&self, count: usize) -> Timestamp {
        let (all, stride) = (self.len(), self.len().div_ceil(SAMPLE));
        let times = self.logs.iter().flat_map(|(_, times)| times);
        let mut sample = Vec::from_iter(times.step_by(stride).copied());
        *sample.select_nth_unstable((all - count - 1) / stride).1
    }

    /// The fewest logs whose producers up to `time` must go, to leave at most `most_left`.
    async fn logs_to_spill(
        self,
        env: &StoreEnv,
        time: Timestamp,
        most_left: usize,
    ) -> Vec<Rc<Log>> {
        let (mut left, mut logs, mut steps) = (self.len(), Vec::new(), 0);
        for (log, times) in self.logs {
            logs.push((log, times.iter().filter(|&&it| it <= time).count()));
            count_steps(env, &mut steps, times.len()).await;
        }
        // Each log writes its own file, so the logs with the most idle producers go first.
        logs.sort_by_key(|&(_, idle)| Reverse(idle));
        let needed = logs.into_iter().map_while(|(log, idle)| {
            let is_needed = left > most_left && idle > 0;
            left -= idle;
            is_needed.then_some(log)
        });
        needed.collect()
    }
}

async fn count_steps(env: &StoreEnv, steps: &mut usize, more: usize) {
    *steps += more;
    if *steps >= STEPS_PER_TURN {
        *steps = 0;
        env.host.system.yield_now().await;
    }
}
