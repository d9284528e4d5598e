//! Moves what the journal holds into the segments, so that the journal and its memory can be reused.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use futures::{StreamExt, stream};
use skidway_host::{Instant, Signal};

use crate::{Log, Store};

/// Logs drained at once in a hurry. More would finish sooner, but hold up the journal's rounds.
const CONCURRENCY: usize = 16;
/// A drain takes one log at a time, so long as it gets on this many times as fast as the appends.
const LEAD: u64 = 4;
/// Checkpoints that only bound recovery may cost this fraction of what is appended.
const OVERHEAD: u64 = 64;

#[derive(Default)]
pub(crate) struct Drain {
    /// The logs that differ from their saved snapshots.
    changed: RefCell<Vec<Weak<Log>>>,
    /// How many the last drain had.
    last_width: Cell<usize>,
    /// When the first of them was noticed.
    since: Cell<Option<Instant>>,
    /// The bytes appended since the last drain began.
    bytes: Cell<u64>,
    wanted: Cell<bool>,
    /// The last drain that somebody waits for.
    awaited: Cell<u64>,
    begun: Cell<u64>,
    finished: Cell<u64>,
    progress: Signal,
}

impl Drain {
    pub(crate) fn add(&self, log: Weak<Log>) {
        self.changed.borrow_mut().push(log);
    }

    /// About how many logs are being appended to.
    pub(crate) fn busy_logs(&self) -> usize {
        self.changed
            .borrow()
            .len()
            .max(self.last_width.get())
            .max(1)
    }

    /// The logs that have changes which are not in their segments yet, at most.
    pub(super) fn unsaved_logs(&self) -> usize {
        let draining = usize::from(self.begun != self.finished) * self.last_width.get();
        self.changed.borrow().len() + draining
    }

    pub(super) fn request_if_any(&self) {
        if !self.changed.borrow().is_empty() {
            self.request();
        }
    }

    /// Counts an append, and starts a drain if memory or the time of a recovery call for one.
    #[inline]
    pub(crate) fn on_append(&self, store: &Store, bytes: usize) {
        self.bytes.update(|sum| sum + bytes as u64);
        let worthwhile = OVERHEAD * store.checkpointer.size() as u64;
        let is_idle = self.begun == self.finished;
        if is_idle
            && (self.bytes.get() >= store.config.checkpoint_bytes.max(worthwhile)
                || needs_memory(store))
        {
            self.request();
        }
    }

    pub(super) fn on_tick(&self, store: &Store, now: Instant) {
        if !self.changed.borrow().is_empty() {
            let since = self.since.get().unwrap_or(now);
            self.since.set(Some(since));
            if now - since >= store.config.checkpoint_interval {
                self.request();
            }
        }
    }

    pub(crate) fn request(&self) {
        if !self.wanted.replace(true) {
            self.progress.raise();
        }
    }

    /// Completes once all that is appended by now is in flushed segments and in a checkpoint.
    pub(crate) async fn complete(&self) {
        let number = self.begun.get() + 1;
        self.awaited.set(number);
        self.request();
        self.progress.until(|| self.finished.get() >= number).await;
    }

    /// Drains on request, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        loop {
            self.progress.until(|| self.wanted.get()).await;
            self.wanted.set(false);
            self.begun.update(|count| count + 1);
            self.since.set(None);
            let bytes = self.bytes.take();
            let changed = self.changed.take();
            self.last_width.set(changed.len());
            let logs: Vec<_> = changed.iter().filter_map(Weak::upgrade).collect();
            drain(store, &logs, bytes).await;
            self.finished.set(self.begun.get());
            self.progress.raise();
            if store.journal.is_half_full() || needs_memory(store) {
                self.request();
            }
        }
    }

    /// Whether the drain under way may spare the disk, with `done` of its `logs` and their `bytes`.
    fn has_time(&self, store: &Store, done: usize, logs: usize, bytes: u64) -> bool {
        let is_ahead = LEAD * self.bytes.get() <= bytes / logs as u64 * (done as u64 + 1);
        is_ahead && self.awaited.get() < self.begun.get() && store.has_room() && !store.io.is_full()
    }
}

fn needs_memory(store: &Store) -> bool {
    store.cache.dirty.used() > store.disk_space.dirty_limit(store) / 2
}

async fn drain(store: &Store, logs: &[Rc<Log>], bytes: u64) {
    // Each log's snapshot is taken after this, so it covers the log's entries in earlier rounds.
    let floor = store.journal.done().written + 1;
    let mut done = 0;
    while done < logs.len() && store.drain.has_time(store, done, logs.len(), bytes) {
        logs[done].write_behind().await;
        logs[done].save().await;
        done += 1;
    }
    let saves = stream::iter(&logs[done..]).for_each_concurrent(CONCURRENCY, |log| log.save());
    saves.await;
    store.checkpointer.header.borrow_mut().journal_floor = floor;
    store.checkpointer.commit().await;
    store.journal.release(store, floor);
    let indexes = stream::iter(logs).for_each_concurrent(CONCURRENCY, async |log| {
        log.save_indexes().await;
        log.save_txn_index().await;
        log.remove_spill_files().await;
    });
    indexes.await;
    logs.iter().for_each(|log| log.delete_expired_if_due());
}
