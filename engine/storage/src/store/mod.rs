//! One shard's storage.

mod cache;
mod checkpointer;
mod compactor;
mod deleter;
mod disk_space;
mod drain;
mod failure;
mod files;
mod flush_ahead;
mod io;
mod read_pacer;
mod spiller;
mod txn_index_cache;
mod unlinked_file;
mod upkeep;
mod workers;
mod write_behind;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::lock::Mutex;
use skidway_host::{Histogram, Host};
use skidway_records::{Codecs, Offset, PartitionId, Timestamp};

pub(crate) use self::cache::Cache;
pub(crate) use self::checkpointer::CheckpointId;
pub(crate) use self::io::{Io, flush_dir, flush_file, if_present, is_full};
pub(crate) use self::read_pacer::ReadPacer;
pub(crate) use self::unlinked_file::UnlinkedFile;
pub(crate) use self::workers::Job;
use crate::checkpoint::CheckpointHeader;
use crate::journal::Journal;
use crate::layout::{Layout, LogName};
use crate::manifest::{LogManifest, Segment};
use crate::{DataDir, Log, LogConfig, Observer, StoreConfig};

const MOST_WRITERS: usize = 128;
const MOST_READERS: usize = 32;

/// What a store has done since it started, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Bytes of batches appended.
    pub appended_bytes: u64,
    /// Writes to the journal.
    pub journal_rounds: u64,
    /// Their bytes, with padding.
    pub journal_bytes: u64,
    /// Writes to segments.
    pub segment_writes: u64,
    /// Their bytes, with padding.
    pub segment_bytes: u64,
    /// Journal files freed for reuse.
    pub journal_recycles: u64,
    /// Flushes that were not part of a write.
    pub flushes: u64,
    /// Checkpoints written.
    pub checkpoints: u64,
    /// Bytes of batches read from disk.
    pub disk_read_bytes: u64,
    /// Segments that retention and DeleteRecords removed.
    pub segments_removed: u64,
    /// Ranges of offsets found damaged while running.
    pub damage_found: u64,
    /// Pieces of damage repaired.
    pub repairs: u64,
    /// Passes of compaction.
    pub compactions: u64,
    /// Bytes that they removed.
    pub compacted_bytes: u64,
    /// Truncations and resets.
    pub truncations: u64,
    /// Times that part of a log was read again to learn of its transactions.
    pub rereads: u64,
    /// Idle producers moved from memory to disk.
    pub producers_spilled: u64,
    /// Producers looked up there.
    pub producer_lookups: u64,
    /// Now: bytes of chunks alive, lent ones included.
    pub memory_bytes: u64,
    /// Now: bytes of chunks that wait to be written to segments.
    pub dirty_bytes: u64,
    /// Now: segment files kept open.
    pub open_files: u64,
    /// Now: whether appends are refused for want of disk.
    pub disk_full: bool,
}

/// A shard's logs in one directory, with the journal, cache and checkpoint that they share.
///
/// [`Store::start`] it, [`Store::open`] logs, append while it [`Store::has_room`], and
/// [`Store::close`] it last. An I/O error other than a full disk halts the node if the directory
/// is the main one. In another the store has then [failed](Store::failed): it never touches the disk
/// again, so nothing more is written or flushed, and reads from disk end in an error.
pub struct Store {
    pub(crate) host: Host,
    pub(crate) directory: DataDir,
    pub(crate) shard: usize,
    pub(crate) config: StoreConfig,
    pub(crate) io: Io,
    pub(crate) files: files::OpenFiles,
    pub(crate) cache: Cache,
    pub(crate) index_files: txn_index_cache::TxnIndexCache,
    pub(crate) journal: Journal,
    pub(crate) checkpointer: checkpointer::Checkpointer,
    pub(crate) drain: drain::Drain,
    pub(crate) workers: workers::Workers,
    pub(crate) write_behind: write_behind::WriteBehind,
    pub(crate) flush_ahead: flush_ahead::FlushAhead,
    pub(crate) deleter: deleter::FileDeleter,
    pub(crate) disk_space: disk_space::DiskSpace,
    pub(crate) spiller: spiller::Spiller,
    pub(crate) upkeep: upkeep::Upkeep,
    compaction_backoff: compactor::Backoff,
    producer_expiry: Cell<Duration>,
    /// A log reads the disk only while it holds its lane, which bounds memory and open files.
    pub(crate) read_locks: Vec<Mutex<()>>,
    pub(crate) read_pacer: Rc<ReadPacer>,
    pub(crate) codecs: RefCell<Codecs>,
    logs: RefCell<BTreeMap<PartitionId, Rc<Log>>>,
    counters: RefCell<Counters>,
}

/// Logs and their store hold each other. This lets go when the thread drops its tasks.
struct Owner(Rc<Store>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.logs.take();
    }
}

impl Store {
    /// Starts the store of `shard`, which is below the count that `directory` was opened with.
    pub fn start(host: Host, directory: DataDir, shard: usize, config: StoreConfig) -> Rc<Self> {
        assert!(shard < directory.shards());
        let store = Rc::new(Self::new(host, directory, shard, config));
        store.spawn(async |store| store.journal.work(store).await);
        store.spawn(async |store| store.checkpointer.work(store).await);
        store.spawn(async |store| store.drain.work(store).await);
        store.spawn(async |store| store.write_behind.work().await);
        store.spawn(async |store| store.flush_ahead.work(store).await);
        store.spawn(async |store| store.deleter.work(store).await);
        store.spawn(async |store| store.upkeep.work(store).await);
        store.spawn(async |store| store.disk_space.work(store).await);
        store.spawn(async |store| store.spiller.work(store).await);
        store.spawn(compactor::work);
        store
    }

    /// Takes the place of [`StoreConfig::compaction_interval`], for the pause under way too.
    pub fn set_compaction_interval(&self, interval: Duration) {
        self.compaction_backoff.set(interval);
    }

    /// Takes the place of [`StoreConfig::producer_expiry`].
    pub fn set_producer_expiry(&self, expiry: Duration) {
        self.producer_expiry.set(expiry);
    }

    fn new(host: Host, directory: DataDir, shard: usize, mut config: StoreConfig) -> Self {
        let journal = Journal::new(config.journal_bytes, host.system.random());
        config.direct_bytes = config.direct_bytes.clamp(1, journal.largest_entry());
        let cache = Cache::new(&config);
        let writers = (config.open_files / 4).clamp(2, MOST_WRITERS);
        let readers = (config.open_files / 8).min(cache.cold.limit() / config.read_ahead_bytes);
        let readers = readers.clamp(1, MOST_READERS);
        // The rest is for the journal, checkpoints, indexes and directories.
        let kept_open = (config.open_files * 3 / 4).saturating_sub(writers + readers);
        Self {
            io: Io::new(host.clone(), directory.clone()),
            files: files::OpenFiles::new(kept_open),
            checkpointer: checkpointer::Checkpointer::new(CheckpointHeader {
                run: directory.run(),
                shards: directory.shards(),
                journal_salt: journal.salt,
                journal_floor: journal.next_round(),
                ..CheckpointHeader::default()
            }),
            index_files: txn_index_cache::TxnIndexCache::default(),
            drain: drain::Drain::default(),
            workers: workers::Workers::new(writers),
            write_behind: write_behind::WriteBehind::default(),
            flush_ahead: flush_ahead::FlushAhead::default(),
            deleter: deleter::FileDeleter::default(),
            disk_space: disk_space::DiskSpace::default(),
            spiller: spiller::Spiller::new(config.producers_in_memory),
            upkeep: upkeep::Upkeep::default(),
            compaction_backoff: compactor::Backoff::new(config.compaction_interval),
            producer_expiry: Cell::new(config.producer_expiry),
            read_locks: (0..readers).map(|_| Mutex::new(())).collect(),
            read_pacer: Rc::new(ReadPacer::new(host.clone(), config.read_depth_bytes)),
            codecs: RefCell::default(),
            logs: RefCell::default(),
            counters: RefCell::default(),
            host,
            directory,
            shard,
            config,
            cache,
            journal,
        }
    }

    /// Runs a task that ends only with the thread.
    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        let owner = Owner(Rc::clone(self));
        self.host.spawn(async move {
            let owner = owner;
            task(&owner.0).await;
        });
    }

    /// The log of `partition`: the one on disk, all of which is flushed, or else an empty one.
    ///
    /// It can be used at once. A partition may be open on only one shard of a node; opening it
    /// again on the same one gives the same log, with the new `config` and `observer`.
    pub fn open(
        self: &Rc<Self>,
        partition: PartitionId,
        topic: &str,
        config: LogConfig,
        observer: Weak<dyn Observer>,
    ) -> Rc<Log> {
        if let Some(log) = self.logs.borrow().get(&partition) {
            log.set_config(config);
            log.set_observer(observer);
            return Rc::clone(log);
        }
        let manifest = self.directory.claim(partition).unwrap_or_else(|| {
            let name = LogName::new(self.directory.new_log_id(), partition, topic);
            LogManifest::new(name, Segment::new(Offset(0), self.host.system.random()))
        });
        self.journal.warm_up();
        self.spiller.count_new_producers(manifest.producers.len());
        let log = Log::new(self, manifest, config, observer);
        self.logs.borrow_mut().insert(partition, Rc::clone(&log));
        log.reread_if_due();
        log
    }

    /// Deletes one of [`DataDir::partitions`], durably. Its files go in the background.
    pub async fn delete(&self, partition: PartitionId) {
        if let Some(manifest) = self.directory.claim(partition) {
            self.unless_failed(pin!(self.commit_deletion(manifest.name)))
                .await;
        }
    }

    /// Moves one of [`DataDir::partitions`] to `set-aside/`, where nothing touches it again.
    pub async fn set_aside(&self, partition: PartitionId) {
        if let Some(LogManifest { name, .. }) = self.directory.claim(partition) {
            let layout = self.layout();
            let moved = async || crate::recovery::set_aside(&*self.host.disk, layout, &name).await;
            let work = async {
                self.io.retry("set aside", &layout.log(&name), moved).await;
                self.commit_deletion(name.clone()).await;
            };
            self.unless_failed(pin!(work)).await;
        }
    }

    /// Its directory.
    pub fn directory(&self) -> &DataDir {
        &self.directory
    }

    /// Gives up on a disk that has reported no error to this store, as if it had.
    pub fn fail(&self, reason: &str) {
        if !self.io.failure.has_happened() {
            self.io.fail(reason);
        }
    }

    /// Completes once it has failed.
    pub async fn failed(&self) {
        self.io.failure.unless(pending::<()>()).await;
    }

    /// Runs `work`, which would wait for ever on a failed disk, unless the node goes on without it.
    pub(crate) async fn unless_failed<F: Future + Unpin>(&self, work: F) -> Option<F::Output> {
        match self.directory.is_main() {
            true => Some(work.await),
            false => self.io.failure.unless(work).await,
        }
    }

    /// Whether to take more appends. It depends only on this node's own disk, never on readers.
    /// A full or failed disk counts as room, so that producers are refused instead of left waiting.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.cache.dirty.used() < self.disk_space.dirty_limit(self) && !self.spiller.is_behind()
            || self.io.is_full()
            || self.io.failure.has_happened()
    }

    /// Completes once the store [has room](Self::has_room).
    pub async fn room(&self) {
        let drained = self.cache.drained.until(|| self.has_room());
        self.unless_failed(drained).await;
    }

    /// Whether appends are refused for want of disk.
    pub fn is_full(&self) -> bool {
        self.io.is_full()
    }

    /// How long the oldest outstanding disk operation has taken.
    pub fn stalled_for(&self) -> Duration {
        self.io.stalled_for()
    }

    /// How long the disk took for its reads, its writes and its flushes.
    pub fn disk_latencies(&self) -> [(&'static str, Histogram); 3] {
        self.io.latencies()
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        Counters {
            memory_bytes: self.cache.memory.used() as u64,
            dirty_bytes: self.cache.dirty.used() as u64,
            open_files: self.files.len() as u64,
            disk_full: self.io.is_full(),
            ..*self.counters.borrow()
        }
    }

    /// Stops cleanly: refuses appends, and puts everything in flushed segments. Open no log after
    /// this. On a full disk it waits for room; giving up on it is as safe as a crash.
    pub async fn close(&self) {
        self.unless_failed(pin!(self.shut_down())).await;
    }

    async fn shut_down(&self) {
        let logs = self.all_logs();
        logs.iter().for_each(|log| log.close());
        self.drain.complete().await;
        for log in &logs {
            log.settle().await;
        }
        self.checkpointer.header.borrow_mut().closed = true;
        self.checkpointer.commit().await;
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.directory.layout()
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp(self.host.clock.unix_millis())
    }

    /// Tells the pool of chunks how busy they are. Reads count, since a disk fills huge pages faster.
    pub(crate) fn note_load(&self) {
        let counters = self.counters.borrow();
        (self.cache.memory).note_filled(counters.appended_bytes + counters.disk_read_bytes);
    }

    #[inline]
    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.counters.borrow_mut());
    }

    /// Takes a log out of every later checkpoint.
    pub(crate) fn forget(&self, name: &LogName) {
        self.logs.borrow_mut().remove(&name.partition);
        (self.checkpointer.header.borrow_mut().deleted).insert(name.id);
    }

    /// Makes the deletion of a log durable, and has its files removed.
    pub(crate) async fn commit_deletion(&self, name: LogName) {
        (self.checkpointer.header.borrow_mut().deleted).insert(name.id);
        self.checkpointer.commit().await;
        self.deleter.add_deleted(name);
    }

    fn all_logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().cloned().collect()
    }
}
