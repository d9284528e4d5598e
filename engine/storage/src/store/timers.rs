//! A store's periodic work.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join3;
use skidway_records::Timestamp;

use crate::config::millis;
use crate::env::StoreEnv;
use crate::log::OpenLogs;
use crate::log::writer::queues::WriteQueues;

const TICK: Duration = Duration::from_millis(500);
const TICKS_UNTIL_IDLE: u64 = 20;
/// How many logs are checked before other tasks get a turn.
const LOGS_PER_TURN: usize = 256;

pub(super) async fn work(
    env: &StoreEnv,
    queues: &WriteQueues,
    logs: &OpenLogs,
    producer_expiry: &Cell<Duration>,
) {
    let flush = queues.flush_timers.work(&env.host);
    join3(flush, tick(env, queues), sweep(env, logs, producer_expiry)).await;
}

async fn tick(env: &StoreEnv, queues: &WriteQueues) {
    for count in 1u64.. {
        env.host.sleep(TICK).await;
        let now = env.host.now();
        queues.request_marks();
        env.drain.on_tick(now, env.config.checkpoint_interval);
        env.cache.expire(now);
        env.cache.memory.tick();
        if count.is_multiple_of(TICKS_UNTIL_IDLE) {
            env.open_files.close_idle();
        }
        // Getting memory back from the system is slow, so a busy store releases it rarely.
        if count.is_multiple_of(TICKS_UNTIL_IDLE) || env.cache.memory.used() == 0 {
            env.cache.memory.shrink();
        }
    }
}

async fn sweep(env: &StoreEnv, logs: &OpenLogs, producer_expiry: &Cell<Duration>) {
    loop {
        env.host.sleep(env.config.retention_check_interval).await;
        env.txn_index_cache.clear();
        let forget_until = Timestamp(env.now().0.saturating_sub(millis(producer_expiry.get())));
        for some in logs.all().chunks(LOGS_PER_TURN) {
            some.iter().for_each(|log| log.sweep(forget_until));
            env.host.system.yield_now().await;
        }
    }
}
