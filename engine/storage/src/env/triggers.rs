//! How logs ask for the store's background work: drains, deletions and checks of free space.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use skidway_host::{Instant, Signal};

use crate::layout::{LogKey, LogName};

/// A drain takes one log at a time, as long as it progresses this many times as fast as the appends.
const DRAIN_LEAD: u64 = 4;
/// A file is preallocated by at most the headroom divided by this.
const PREALLOCATION_DIVISOR: u64 = 16;

/// The logs that wait for a drain, and the drains that have been asked for.
#[derive(Default)]
pub(crate) struct DrainQueue {
    /// The logs that differ from their saved snapshots.
    changed: RefCell<Vec<LogKey>>,
    /// How many logs the last drain had.
    last_count: Cell<usize>,
    /// When a tick first found a changed log.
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

impl DrainQueue {
    pub(crate) fn add(&self, log: LogKey) {
        self.changed.borrow_mut().push(log);
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.begun == self.finished
    }

    /// About how many logs are being appended to.
    pub(crate) fn busy_logs(&self) -> usize {
        let changed = self.changed.borrow().len();
        changed.max(self.last_count.get()).max(1)
    }

    /// At most this many logs have changes that are not in their segments yet.
    pub(crate) fn unsaved_logs(&self) -> usize {
        self.changed.borrow().len() + usize::from(!self.is_idle()) * self.last_count.get()
    }

    /// Gives the bytes appended since the last drain began.
    #[inline]
    pub(super) fn on_append(&self, bytes: u64) -> u64 {
        self.bytes.update(|sum| sum + bytes);
        self.bytes.get()
    }

    /// Requests a drain once a change has waited for `interval`.
    pub(crate) fn on_tick(&self, now: Instant, interval: Duration) {
        if !self.changed.borrow().is_empty() {
            let since = self.since.get().unwrap_or(now);
            self.since.set(Some(since));
            if now - since >= interval {
                self.request();
            }
        }
    }

    pub(crate) fn request(&self) {
        if !self.wanted.replace(true) {
            self.progress.raise();
        }
    }

    pub(crate) fn request_if_any(&self) {
        if !self.changed.borrow().is_empty() {
            self.request();
        }
    }

    /// Completes once all that is appended by now is in flushed segments and in a checkpoint.
    pub(crate) async fn complete(&self) {
        let number = self.begun.get() + 1;
        self.awaited.set(number);
        self.request();
        self.progress.until(|| self.finished.get() >= number).await;
    }

    /// Waits for a request. Gives the logs to drain, and the bytes appended since the last drain began.
    pub(crate) async fn begin(&self) -> (Vec<LogKey>, u64) {
        self.progress.until(|| self.wanted.get()).await;
        self.wanted.set(false);
        self.begun.update(|count| count + 1);
        self.since.set(None);
        self.last_count.set(self.changed.borrow().len());
        (self.changed.take(), self.bytes.take())
    }

    /// Whether the drain under way may go slowly, if its next log brings it to about `drained` bytes.
    pub(crate) fn has_time(&self, drained: u64) -> bool {
        DRAIN_LEAD * self.bytes.get() <= drained && self.awaited.get() < self.begun.get()
    }

    pub(crate) fn finish(&self) {
        self.finished.set(self.begun.get());
        self.progress.raise();
    }
}

/// The logs that have files to be removed.
#[derive(Default)]
pub(crate) struct DeleteQueue {
    /// Logs with segments before their start.
    pub(crate) expiring: RefCell<Vec<LogKey>>,
    /// Logs whose deletion is in a checkpoint.
    pub(crate) deleted: RefCell<Vec<LogName>>,
    pub(crate) added: Signal,
}

impl DeleteQueue {
    pub(crate) fn add_expiring(&self, log: LogKey) {
        self.expiring.borrow_mut().push(log);
        self.added.raise();
    }

    pub(super) fn add_deleted(&self, name: LogName) {
        self.deleted.borrow_mut().push(name);
        self.added.raise();
    }
}

/// What the last check of the disk's free space allows.
pub(crate) struct DiskSpace {
    /// What was free beyond the reserve for each shard that appends, less what has been preallocated
    /// since.
    pub(crate) headroom: Cell<u64>,
    /// The next check comes early after this many more bytes, or with `max_dirty` bytes unwritten.
    pub(crate) allowance: Cell<u64>,
    pub(crate) max_dirty: Cell<usize>,
    pub(crate) check_wanted: Signal,
    /// The most unwritten bytes in this store for which the disk has space for a spare file.
    pub(crate) affordable: Cell<usize>,
}

impl Default for DiskSpace {
    fn default() -> Self {
        Self {
            headroom: Cell::new(u64::MAX),
            allowance: Cell::new(u64::MAX),
            max_dirty: Cell::new(usize::MAX),
            check_wanted: Signal::default(),
            affordable: Cell::new(usize::MAX),
        }
    }
}

impl DiskSpace {
    #[inline]
    pub(super) fn on_append(&self, bytes: u64, dirty: usize) {
        self.allowance.update(|it| it.saturating_sub(bytes));
        if self.allowance.get() == 0 || dirty > self.max_dirty.get() {
            self.check_wanted.raise();
        }
    }

    /// The most that a file may grow ahead of its data.
    pub(crate) fn largest_allocation(&self) -> u64 {
        self.headroom.get() / PREALLOCATION_DIVISOR
    }

    /// How much of `wanted` a file may be preallocated.
    pub(crate) fn allocate_ahead(&self, wanted: u64) -> u64 {
        let granted = wanted.min(self.largest_allocation());
        self.headroom.update(|it| it - granted);
        granted
    }
}
