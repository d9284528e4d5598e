//! The limits that all stores of a node share, whatever their shard and directory.
//!
//! One store may use all of a limit. So that it never waits for another thread, a store may also
//! always use a small amount, and whoever holds more gives it up on a timer.

use std::sync::atomic::{AtomicI64, AtomicU64};

use skidway_host::NodeBudget;

use super::StoreConfig;

/// What one producer costs in one log, with its share of a snapshot.
pub(crate) const PRODUCER_BYTES: usize = 256;
const MAX_READERS: usize = 32;

/// See [`StoreConfig::shared`].
#[derive(Debug)]
pub struct NodeLimits {
    pub(crate) shards: usize,
    /// The memory that the stores' pools and bookkeeping hold. Its limit is that of `whole`.
    pub(crate) resident: NodeBudget,
    pub(crate) whole: NodeBudget,
    /// The next four count chunks, which `resident` has already charged to `whole`.
    pub(crate) dirty: NodeBudget,
    pub(crate) clean: NodeBudget,
    pub(crate) cold: NodeBudget,
    pub(crate) pinned: NodeBudget,
    pub(crate) key_maps: NodeBudget,
    pub(crate) producers: NodeBudget,
    pub(crate) txn_indexes: NodeBudget,
    /// How many logs are being appended to.
    pub(crate) busy_logs: NodeBudget,
    /// The segment files that stay open between uses.
    pub(crate) kept_files: NodeBudget,
    /// How many logs of each store may read the disk at once.
    pub(crate) readers: usize,
    pub(crate) directories: Box<[DirectoryLimits]>,
    /// For each store, when the oldest range that it could evict was written, in nanoseconds.
    pub(crate) cached_since: Box<[AtomicU64]>,
    /// Some store has had to spill producers that last wrote at this time.
    pub(crate) spilled_until: AtomicI64,
}

/// What the stores in one directory share.
#[derive(Debug)]
pub(crate) struct DirectoryLimits {
    pub(crate) dirty: NodeBudget,
    /// How many stores have reads in flight.
    pub(crate) reading: NodeBudget,
}

impl NodeLimits {
    pub(super) fn new(config: &StoreConfig, whole: &NodeBudget, directories: usize) -> Self {
        let (memory, shards) = (whole.limit(), whole.threads());
        let stores = shards * directories;
        let count = |limit| NodeBudget::new(limit, stores);
        let (dirty, cold) = (count(memory / 16 * 5), count(memory / 16));
        let readers = (config.open_files / stores / 8).min(cold.limit() / config.read_ahead_bytes);
        let readers = readers.clamp(1, MAX_READERS);
        let in_use = stores * (writers(config.open_files / stores) + readers);
        let directory = |_| DirectoryLimits {
            dirty: if directories == 1 { dirty.clone() } else { dirty.part(dirty.limit()) },
            reading: count(0),
        };
        Self {
            shards,
            resident: whole.part_among(memory, stores),
            whole: whole.clone(),
            clean: count(memory),
            pinned: count(memory / 4),
            key_maps: whole.part_among(memory / 8, stores),
            producers: whole.part_among(config.producers_in_memory * PRODUCER_BYTES, stores),
            txn_indexes: whole.part_among(memory / 64, stores),
            busy_logs: count(0),
            // The last quarter is for journals, checkpoints, indexes and directories.
            kept_files: count((config.open_files * 3 / 4).saturating_sub(in_use)),
            readers,
            directories: (0..directories).map(directory).collect(),
            cached_since: (0..stores).map(|_| AtomicU64::new(u64::MAX)).collect(),
            spilled_until: AtomicI64::new(i64::MIN),
            dirty,
            cold,
        }
    }

    pub(crate) fn stores(&self) -> usize {
        self.cached_since.len()
    }
}

/// How many segments a store with this share of the open files may write or flush at once.
pub(super) fn writers(open_files: usize) -> usize {
    (open_files / 4).clamp(2, 128)
}
