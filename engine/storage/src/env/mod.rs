//! What all logs of a store share: the disk, memory, the checkpoint, and requests for background work.
//!
//! Nothing here knows a log. The tasks that serve the requests are in [`crate::store`].

pub(crate) mod cache;
pub(crate) mod checkpointer;
pub(crate) mod counters;
mod dirty_limit;
pub(crate) mod eviction;
mod failure;
pub(crate) mod io;
mod open_files;
pub(crate) mod read_pacer;
mod spill_trigger;
mod triggers;
mod txn_index_cache;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use futures::lock::Mutex;
use skidway_host::{Budget, Host, Signal, Space};
use skidway_records::{ThreadCodecs, Timestamp};

use self::cache::Cache;
use self::checkpointer::Checkpointer;
use self::counters::Counters;
use self::dirty_limit::DirtyLimit;
use self::io::Io;
use self::open_files::OpenFiles;
use self::read_pacer::ReadPacer;
use self::spill_trigger::SpillTrigger;
use self::triggers::{DeleteQueue, DiskSpace, DrainQueue};
use self::txn_index_cache::TxnIndexCache;
use crate::checkpoint::CheckpointHeader;
use crate::config::StoreConfig;
use crate::data_dir::DataDir;
use crate::fs::if_present;
use crate::layout::{Layout, LogName};
use crate::volume::UNSTATED;

/// A drain that only bounds the time of recovery waits until this many times the size of its
/// checkpoint has been appended.
const APPENDED_PER_CHECKPOINT_BYTE: u64 = 64;

pub(crate) struct StoreEnv {
    pub(crate) host: Host,
    pub(crate) directory: DataDir,
    pub(crate) shard: usize,
    pub(crate) config: StoreConfig,
    pub(crate) io: Io,
    pub(crate) open_files: OpenFiles,
    pub(crate) cache: Cache,
    pub(crate) dirty_limit: DirtyLimit,
    /// The node's memory for the keys of compaction.
    pub(crate) key_maps: Budget,
    /// Whether an append has found no capacity, and no [`Cache::drained`] has been raised for it.
    pub(crate) is_capacity_awaited: Cell<bool>,
    pub(crate) capacity_awaited: Signal,
    pub(crate) txn_index_cache: TxnIndexCache,
    pub(crate) checkpointer: Checkpointer,
    pub(crate) drain: DrainQueue,
    pub(crate) delete_queue: DeleteQueue,
    pub(crate) disk_space: DiskSpace,
    pub(crate) spill_trigger: SpillTrigger,
    /// A log reads the disk only while it holds one of these, which bounds memory and open files.
    pub(crate) read_locks: Vec<Mutex<()>>,
    pub(crate) read_pacer: Rc<ReadPacer>,
    pub(crate) codecs: Rc<ThreadCodecs>,
    pub(crate) counters: RefCell<Counters>,
}

impl StoreEnv {
    pub(crate) fn new(
        host: Host,
        directory: DataDir,
        shard: usize,
        config: StoreConfig,
        header: CheckpointHeader,
        codecs: Rc<ThreadCodecs>,
    ) -> Self {
        let node = config.node_limits();
        let cache = Cache::new(&config, &node, shard);
        let reading = node.directories[config.directory].reading.for_thread();
        Self {
            io: Io::new(host.clone(), directory.clone()),
            open_files: OpenFiles::new(node.kept_files.for_thread()),
            dirty_limit: DirtyLimit::new(&node, &cache.dirty),
            key_maps: node.key_maps.for_thread(),
            is_capacity_awaited: Cell::new(false),
            capacity_awaited: Signal::default(),
            txn_index_cache: TxnIndexCache::new(node.txn_indexes.for_thread()),
            checkpointer: Checkpointer::new(header),
            drain: DrainQueue::default(),
            delete_queue: DeleteQueue::default(),
            disk_space: DiskSpace::default(),
            spill_trigger: SpillTrigger::new(&node),
            read_locks: (0..node.readers).map(|_| Mutex::new(())).collect(),
            read_pacer: Rc::new(ReadPacer::new(host.clone(), config.read_depth_bytes, reading)),
            codecs,
            counters: RefCell::default(),
            host,
            directory,
            shard,
            config,
            cache,
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.directory.layout()
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp(self.host.clock.unix_millis())
    }

    pub(crate) fn random(&self) -> u64 {
        self.host.system.random()
    }

    #[inline]
    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.counters.borrow_mut());
    }

    pub(crate) fn appended_bytes(&self) -> u64 {
        self.counters.borrow().appended_bytes
    }

    /// Counts an append. It starts a drain if memory is short, or if recovery would take too long.
    #[inline]
    pub(crate) fn on_append(&self, bytes: u64) {
        self.count(|counters| counters.appended_bytes += bytes);
        let appended = self.drain.on_append(bytes);
        let worthwhile = APPENDED_PER_CHECKPOINT_BYTE * self.checkpointer.size() as u64;
        let is_due = appended >= self.config.checkpoint_bytes.max(worthwhile);
        if self.drain.is_idle() && (is_due || self.needs_memory()) {
            self.drain.request();
        }
        self.disk_space.on_append(bytes, self.cache.dirty.used_here());
    }

    /// How many bytes the store may have unwritten at best. It falls as the disk fills, which slows
    /// producers down and frees part of the spare file for their data.
    #[inline]
    pub(crate) fn dirty_limit(&self) -> usize {
        self.cache.dirty.limit().min(self.disk_space.affordable.get())
    }

    /// The largest chunk for a log to fill.
    pub(crate) fn open_chunk_bytes(&self) -> usize {
        let busy_logs = self.drain.busy_logs();
        self.dirty_limit.open_chunk_bytes(busy_logs).min(self.dirty_limit() / 8 / busy_logs)
    }

    #[inline]
    pub(crate) fn needs_memory(&self) -> bool {
        self.dirty_limit.wants_drain() || self.cache.dirty.used_here() > self.dirty_limit() / 2
    }

    /// Starts a drain, unless one is under way or would find nothing.
    pub(crate) fn request_drain(&self) {
        if self.drain.is_idle() {
            self.drain.request_if_any();
        }
    }

    /// See [`crate::Store::has_capacity`]. If there is none, it has the store's timer watch for some,
    /// because nothing wakes the thread when another shard frees memory.
    #[inline]
    pub(crate) fn has_capacity(&self) -> bool {
        let has_capacity = self.dirty_limit.has_room()
            && self.cache.dirty.used_here() < self.dirty_limit()
            && !self.spill_trigger.is_behind()
            || self.io.is_full()
            || self.io.failure.has_happened();
        if !has_capacity && !self.is_capacity_awaited.replace(true) {
            self.capacity_awaited.raise();
        }
        has_capacity
    }

    /// Runs `work`, which would wait for ever on a failed disk, and gives `None` if the disk fails.
    /// A failure of the main directory halts the node instead.
    pub(crate) async fn unless_failed<F: Future + Unpin>(&self, work: F) -> Option<F::Output> {
        if self.directory.is_main() {
            return Some(work.await);
        }
        self.io.failure.unless(work).await
    }

    /// The bytes that are kept free on a disk of this size.
    pub(crate) fn reserve(&self, space: Space) -> u64 {
        self.config.reserve_bytes.min(space.total / 20)
    }

    /// See [`crate::Store::room`].
    pub(crate) async fn room(&self) -> u64 {
        let root = self.layout().root();
        let measure = async || self.host.disk.space(root).await;
        let space = self.io.retry("measure", root, measure).await.unwrap_or(UNSTATED);
        if self.io.is_refused() {
            0
        } else {
            space.available.saturating_sub(2 * self.reserve(space))
        }
    }

    /// Removes a file, if it exists.
    pub(crate) async fn remove_file(&self, path: &Path) {
        let remove = async || if_present(self.host.disk.remove_file(path).await);
        self.io.retry("remove", path, remove).await;
    }

    /// Makes the deletion of a log durable, and has its files removed.
    pub(crate) async fn commit_deletion(&self, name: LogName) {
        self.checkpointer.note_deleted(name.id);
        self.checkpointer.commit().await;
        self.delete_queue.add_deleted(name);
    }
}
