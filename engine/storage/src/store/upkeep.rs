//! What a store does by the clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Weak;
use std::time::Duration;

use futures::future::join3;
use skidway_host::{Instant, Signal};
use skidway_records::Timestamp;

use crate::config::millis;
use crate::layout::LogId;
use crate::{Log, Store};

const TICK: Duration = Duration::from_millis(500);
const TICKS_UNTIL_IDLE: u64 = 20;
/// Logs visited between two turns for other tasks.
const STRIDE: usize = 256;

#[derive(Default)]
pub(crate) struct Upkeep {
    flush_timers: RefCell<BTreeMap<(Instant, LogId), Weak<Log>>>,
    earlier_timer: Signal,
    /// Logs that are flushed further than the journal says.
    unmarked: RefCell<Vec<Weak<Log>>>,
}

impl Upkeep {
    pub(crate) fn flush_at(&self, deadline: Instant, id: LogId, log: Weak<Log>) {
        if deadline < self.next_flush() {
            self.earlier_timer.raise();
        }
        self.flush_timers.borrow_mut().insert((deadline, id), log);
    }

    pub(crate) fn cancel_flush(&self, deadline: Instant, id: LogId) {
        self.flush_timers.borrow_mut().remove(&(deadline, id));
    }

    pub(crate) fn mark_soon(&self, log: Weak<Log>) {
        self.unmarked.borrow_mut().push(log);
    }

    /// Keeps the store's timers, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        join3(self.flush(store), self.tick(store), self.sweep(store)).await;
    }

    fn next_flush(&self) -> Instant {
        let timers = self.flush_timers.borrow();
        (timers.first_key_value()).map_or(Instant::NEVER, |(&(deadline, _), _)| deadline)
    }

    async fn flush(&self, store: &Store) {
        loop {
            let earlier = self.earlier_timer.next();
            store.host.before(self.next_flush(), earlier).await;
            let now = store.host.now();
            while self.next_flush() <= now {
                let timer = self.flush_timers.borrow_mut().pop_first();
                if let Some(log) = timer.and_then(|(_, log)| log.upgrade()) {
                    log.request_flush();
                }
            }
        }
    }

    async fn tick(&self, store: &Store) {
        for count in 1u64.. {
            store.host.sleep(TICK).await;
            let now = store.host.now();
            for log in self.unmarked.take().iter().filter_map(Weak::upgrade) {
                log.request_mark();
            }
            store.drain.on_tick(store, now);
            store.cache.expire(now);
            store.cache.memory.tick();
            if count.is_multiple_of(TICKS_UNTIL_IDLE) {
                store.files.close_idle();
            }
            // Memory is slow to get back, so a store that is at work parts with it slowly.
            if count.is_multiple_of(TICKS_UNTIL_IDLE) || store.cache.memory.used() == 0 {
                store.cache.memory.shrink();
            }
        }
    }

    async fn sweep(&self, store: &Store) {
        loop {
            store
                .host
                .sleep(store.config.retention_check_interval)
                .await;
            store.index_files.clear();
            let logs = store.all_logs();
            let expiry = millis(store.producer_expiry.get());
            let forget_until = Timestamp(store.now().0.saturating_sub(expiry));
            for stride in logs.chunks(STRIDE) {
                stride.iter().for_each(|log| log.sweep(forget_until));
                store.host.system.yield_now().await;
            }
        }
    }
}
