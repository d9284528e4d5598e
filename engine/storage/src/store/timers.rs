//! A store's periodic work.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join5;
use skidway_host::Signal;
use skidway_records::Timestamp;

use super::retention_log::log_expiries;
use crate::config::millis;
use crate::env::StoreEnv;
use crate::env::cache::Pressure;
use crate::log::OpenLogs;
use crate::log::writer::queues::WriteQueues;

const TICK: Duration = Duration::from_millis(500);
const TICKS_UNTIL_IDLE: u64 = 20;
/// Getting memory back from the system is slow, so a pool keeps it for this many ticks unused.
const TICKS_UNTIL_RELEASE: u64 = 10;
/// How often a store that could evict looks at a node whose memory is nearly all in use.
const NEAR_FULL_INTERVAL: Duration = Duration::from_millis(50);
/// How often a store looks at the node while it, or another store, waits for memory.
const SHORT_INTERVAL: Duration = Duration::from_millis(10);
/// How many logs are checked before other tasks get a turn.
const LOGS_PER_TURN: usize = 256;

pub(super) async fn work(
    env: &StoreEnv,
    queues: &WriteQueues,
    logs: &OpenLogs,
    producer_expiry: &Cell<Duration>,
) {
    let (flush, ticked) = (queues.flush_timers.work(&env.host), Signal::default());
    let (tick, sweep) = (tick(env, queues, logs, &ticked), sweep(env, logs, producer_expiry));
    join5(flush, tick, sweep, watch_pressure(env, &ticked), watch_capacity(env)).await;
}

async fn tick(env: &StoreEnv, queues: &WriteQueues, logs: &OpenLogs, ticked: &Signal) {
    let cache = &env.cache;
    for count in 1u64.. {
        env.host.sleep(TICK).await;
        let now = env.host.now();
        queues.request_marks();
        env.drain.on_tick(now, env.config.checkpoint_interval);
        cache.tick(now, logs.len());
        give_way(env);
        if count.is_multiple_of(TICKS_UNTIL_IDLE) {
            env.open_files.close_idle();
        }
        if count.is_multiple_of(TICKS_UNTIL_RELEASE) || cache.pressure() >= Pressure::Full {
            cache.review_pools(env.appended_bytes());
        }
        ticked.raise();
    }
}

/// Gives up what other stores need of the node's limits, though this one may be idle.
fn give_way(env: &StoreEnv) {
    env.open_files.close_surplus();
    env.txn_index_cache.shrink();
    env.spill_trigger.tick();
    let is_idle = env.drain.unsaved_logs() == 0;
    env.dirty_limit.report_busy_logs(if is_idle { 0 } else { env.drain.busy_logs() });
    if env.needs_memory() {
        env.request_drain();
    }
}

/// Gives memory back after each tick, and more often while the node may need it at short notice.
async fn watch_pressure(env: &StoreEnv, ticked: &Signal) {
    let (host, cache) = (&env.host, &env.cache);
    loop {
        while cache.give_back(host.now()) {
            host.system.yield_now().await;
        }
        match Some(cache.pressure()).filter(|_| cache.can_evict()) {
            None | Some(Pressure::Low) => ticked.next().await,
            Some(Pressure::Near | Pressure::Full) => host.sleep(NEAR_FULL_INTERVAL).await,
            Some(_) => host.sleep(SHORT_INTERVAL).await,
        }
    }
}

/// Wakes the appends that wait for capacity, once other stores have made some.
async fn watch_capacity(env: &StoreEnv) {
    loop {
        env.capacity_awaited.until(|| env.is_capacity_awaited.get()).await;
        while !env.has_capacity() {
            // Batches in the journal stay unwritten until a drain.
            if env.needs_memory() {
                env.request_drain();
            }
            env.host.sleep(SHORT_INTERVAL).await;
        }
        env.is_capacity_awaited.set(false);
        env.cache.drained.raise();
    }
}

async fn sweep(env: &StoreEnv, logs: &OpenLogs, producer_expiry: &Cell<Duration>) {
    loop {
        env.host.sleep(env.config.retention_check_interval).await;
        env.txn_index_cache.clear();
        let forget_until = Timestamp(env.now().0.saturating_sub(millis(producer_expiry.get())));
        let mut expiries = Vec::new();
        for some in logs.all().chunks(LOGS_PER_TURN) {
            expiries.extend(some.iter().filter_map(|log| log.sweep(forget_until)));
            env.host.system.yield_now().await;
        }
        log_expiries(expiries);
    }
}
