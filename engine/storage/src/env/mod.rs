//! What all logs of a store share: the disk, memory, the checkpoint, and requests for background work.
//!
//! Nothing here knows a log. The tasks that serve the requests are in [`crate::store`].

pub(crate) mod cache;
pub(crate) mod checkpointer;
pub(crate) mod counters;
mod failure;
pub(crate) mod io;
mod open_files;
pub(crate) mod read_pacer;
mod triggers;
mod txn_index_cache;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use futures::lock::Mutex;
use skidway_host::Host;
use skidway_records::{Codecs, Timestamp};

use self::cache::Cache;
use self::checkpointer::Checkpointer;
use self::counters::Counters;
use self::io::Io;
use self::open_files::OpenFiles;
use self::read_pacer::ReadPacer;
use self::triggers::{DeleteQueue, DiskSpace, DrainQueue, SpillTrigger};
use self::txn_index_cache::TxnIndexCache;
use crate::checkpoint::CheckpointHeader;
use crate::config::StoreConfig;
use crate::data_dir::DataDir;
use crate::fs::if_present;
use crate::layout::{Layout, LogName};

const MAX_READERS: usize = 32;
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
    pub(crate) txn_index_cache: TxnIndexCache,
    pub(crate) checkpointer: Checkpointer,
    pub(crate) drain: DrainQueue,
    pub(crate) delete_queue: DeleteQueue,
    pub(crate) disk_space: DiskSpace,
    pub(crate) spill_trigger: SpillTrigger,
    /// A log reads the disk only while it holds one of these, which bounds memory and open files.
    pub(crate) read_locks: Vec<Mutex<()>>,
    pub(crate) read_pacer: Rc<ReadPacer>,
    pub(crate) codecs: RefCell<Codecs>,
    pub(crate) counters: RefCell<Counters>,
}

impl StoreEnv {
    pub(crate) fn new(
        host: Host,
        directory: DataDir,
        shard: usize,
        config: StoreConfig,
        header: CheckpointHeader,
    ) -> Self {
        let cache = Cache::new(&config);
        let readers = (config.open_files / 8).min(cache.cold.limit() / config.read_ahead_bytes);
        let readers = readers.clamp(1, MAX_READERS);
        // The last quarter is for the journal, checkpoints, indexes and directories.
        let kept_open = (config.open_files * 3 / 4).saturating_sub(config.writers() + readers);
        Self {
            io: Io::new(host.clone(), directory.clone()),
            open_files: OpenFiles::new(kept_open),
            txn_index_cache: TxnIndexCache::default(),
            checkpointer: Checkpointer::new(header),
            drain: DrainQueue::default(),
            delete_queue: DeleteQueue::default(),
            disk_space: DiskSpace::default(),
            spill_trigger: SpillTrigger::new(config.producers_in_memory),
            read_locks: (0..readers).map(|_| Mutex::new(())).collect(),
            read_pacer: Rc::new(ReadPacer::new(host.clone(), config.read_depth_bytes)),
            codecs: RefCell::default(),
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

    /// Tells the pool of chunks how busy they are. Reads count, since a disk fills huge pages faster.
    pub(crate) fn note_load(&self) {
        let filled = self.appended_bytes() + self.counters.borrow().disk_read_bytes;
        self.cache.memory.note_filled(filled);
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
        self.disk_space.on_append(bytes, self.cache.dirty.used());
    }

    /// How many bytes may be unwritten. It falls as the disk fills, which slows producers down and
    /// frees part of the spare file for their data.
    #[inline]
    pub(crate) fn dirty_limit(&self) -> usize {
        self.cache.dirty.limit().min(self.disk_space.affordable.get())
    }

    #[inline]
    pub(crate) fn needs_memory(&self) -> bool {
        self.cache.dirty.used() > self.dirty_limit() / 2
    }

    /// See [`crate::Store::has_capacity`].
    #[inline]
    pub(crate) fn has_capacity(&self) -> bool {
        self.cache.dirty.used() < self.dirty_limit() && !self.spill_trigger.is_behind()
            || self.io.is_full()
            || self.io.failure.has_happened()
    }

    /// Runs `work`, which would wait for ever on a failed disk, and gives `None` if the disk fails.
    /// A failure of the main directory halts the node instead.
    pub(crate) async fn unless_failed<F: Future + Unpin>(&self, work: F) -> Option<F::Output> {
        if self.directory.is_main() {
            return Some(work.await);
        }
        self.io.failure.unless(work).await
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
