//! How a node's allowance of unwritten data is divided among its directories and shards.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use skidway_host::{Budget, Charge};

use crate::config::NodeLimits;

/// The chunks that a store's logs are filling add up to about this much, and those of the whole node
/// to an eighth of its allowance. With many partitions they are therefore small, and waste little.
const TOTAL_OPEN_CHUNK_BYTES: usize = 32 << 20;

pub(crate) struct DirtyLimit {
    node: Arc<NodeLimits>,
    /// This store's count in its directory's.
    dirty: Budget,
    /// What the store may always have. So one that waits has writes of its own under way, a busy
    /// shard cannot starve a quiet one, and a quiet one reads no shared count.
    assured: usize,
    /// What each directory may always have, however far behind the others are.
    reserved: usize,
    busy_logs: RefCell<Charge>,
    busy_logs_elsewhere: Cell<usize>,
}

impl DirtyLimit {
    pub(super) fn new(node: &Arc<NodeLimits>, dirty: &Budget) -> Self {
        Self {
            node: Arc::clone(node),
            dirty: dirty.clone(),
            assured: (dirty.limit() / 8 / node.stores()).max(1),
            reserved: dirty.limit() / 2 / node.directories.len(),
            busy_logs: RefCell::new(node.busy_logs.for_thread().charge(0)),
            busy_logs_elsewhere: Cell::new(0),
        }
    }

    /// What the other directories leave of the allowance.
    fn for_directory(&self) -> usize {
        let others = self.node.directories.len() - 1;
        if others == 0 {
            return self.dirty.limit();
        }
        let elsewhere = self.node.dirty.used().saturating_sub(self.dirty.used());
        let left = self.dirty.limit().saturating_sub(others * self.reserved + elsewhere);
        left.max(self.reserved)
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.dirty.used_here() < self.assured || self.dirty.used() < self.for_directory()
    }

    /// Whether the directory has used half of what it may, and this store is among the causes.
    #[inline]
    pub(crate) fn wants_drain(&self) -> bool {
        let here = self.dirty.used_here();
        here >= self.assured && {
            let (used, limit) = (self.dirty.used(), self.for_directory());
            used >= limit || used > limit / 2 && here > limit / 2 / self.node.shards
        }
    }

    /// Tells the node how many of the store's logs are being appended to.
    pub(crate) fn report_busy_logs(&self, count: usize) {
        self.busy_logs.borrow_mut().resize(count);
        self.busy_logs_elsewhere.set(self.node.busy_logs.used().saturating_sub(count));
    }

    /// The largest chunk for each of the store's `busy_logs` to fill.
    pub(crate) fn open_chunk_bytes(&self, busy_logs: usize) -> usize {
        let on_node = busy_logs + self.busy_logs_elsewhere.get();
        (TOTAL_OPEN_CHUNK_BYTES / busy_logs).min(self.dirty.limit() / 8 / on_node)
    }
}
