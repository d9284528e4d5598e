//! One shard's storage in one directory: its logs, and the tasks that work on all of them.

mod checkpoint_writer;
mod compactor;
mod deleter;
mod disk_space;
mod drain;
mod retention_log;
mod spiller;
mod timers;

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use skidway_host::{Histogram, Host};
use skidway_records::{Offset, PartitionId, ThreadCodecs};

use crate::checkpoint::CheckpointHeader;
use crate::config::{LogConfig, StoreConfig};
use crate::data_dir::DataDir;
use crate::env::StoreEnv;
use crate::env::counters::Counters;
use crate::journal::Journal;
use crate::layout::LogName;
use crate::log::writer::queues::WriteQueues;
use crate::log::{FutureLog, Log, Observer, OpenLogs, ReleaseError, release};
use crate::manifest::{LogManifest, Segment};
use crate::recovery;
use crate::unopened_log::UnopenedLog;

/// A shard's logs in one directory, with the journal, cache and checkpoint that they share.
///
/// [`Store::start`] it, [`Store::open`] logs, append while it [`Store::has_capacity`], and
/// [`Store::close`] it last. An I/O error other than a full disk halts the node if the directory
/// is the main one. In another the store has then [failed](Store::failed): it never touches the disk
/// again, so nothing more is written or flushed, and reads from disk end in an error.
pub struct Store {
    env: Rc<StoreEnv>,
    queues: Rc<WriteQueues>,
    logs: Rc<OpenLogs>,
    compaction_backoff: compactor::Backoff,
    producer_expiry: Cell<Duration>,
}

impl Store {
    /// Starts the store of `shard`, which is below the count that `directory` was opened with.
    pub fn start(host: Host, directory: DataDir, shard: usize, config: StoreConfig) -> Rc<Self> {
        Self::start_with_codecs(host, directory, shard, config, Rc::default())
    }

    /// As [`Store::start`], on a thread that has its `codecs` already.
    pub fn start_with_codecs(
        host: Host,
        directory: DataDir,
        shard: usize,
        mut config: StoreConfig,
        codecs: Rc<ThreadCodecs>,
    ) -> Rc<Self> {
        assert!(shard < directory.shards());
        let journal = Journal::new(config.journal_bytes, config.direct_bytes, host.system.random());
        config.direct_bytes = config.direct_bytes.clamp(1, journal.largest_entry());
        let header = CheckpointHeader {
            run: directory.run(),
            shards: directory.shards(),
            journal_salt: journal.salt,
            journal_floor: journal.next_round(),
            ..CheckpointHeader::default()
        };
        let store = Rc::new(Self {
            queues: Rc::new(WriteQueues::new(journal, config.writers())),
            logs: Rc::default(),
            compaction_backoff: compactor::Backoff::new(config.compaction_interval),
            producer_expiry: Cell::new(config.producer_expiry),
            env: Rc::new(StoreEnv::new(host, directory, shard, config, header, codecs)),
        });
        store.spawn(async |it| it.queues.journal.work(&it.env).await);
        store.spawn(async |it| checkpoint_writer::work(&it.env, &it.logs).await);
        store.spawn(async |it| drain::work(&it.env, &it.queues, &it.logs).await);
        store.spawn(async |it| it.queues.write_behind.work().await);
        store.spawn(async |it| it.queues.flush_ahead.work(&it.env).await);
        store.spawn_background(async |it| deleter::work(&it.env, &it.logs).await);
        store.spawn(async |it| {
            timers::work(&it.env, &it.queues, &it.logs, &it.producer_expiry).await
        });
        store.spawn(async |it| disk_space::work(&it.env, &it.logs, &it.queues).await);
        store.spawn_background(async |it| spiller::work(&it.env, &it.logs).await);
        store.spawn_background(async |it| {
            compactor::work(&it.env.host, &it.logs, &it.compaction_backoff).await
        });
        store
    }

    /// Runs a task that ends only with the thread.
    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        let store = Rc::clone(self);
        self.env.host.spawn(async move { task(&store).await });
    }

    /// The same, for a task that gives way to the others.
    fn spawn_background(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        let store = Rc::clone(self);
        self.env.host.spawn_background(async move { task(&store).await });
    }

    /// Replaces [`StoreConfig::compaction_interval`], for the pause under way too.
    pub fn set_compaction_interval(&self, interval: Duration) {
        self.compaction_backoff.set(interval);
    }

    /// Replaces [`StoreConfig::producer_expiry`].
    pub fn set_producer_expiry(&self, expiry: Duration) {
        self.producer_expiry.set(expiry);
    }

    /// The log of `partition`: the one on disk, all of which is flushed, or else an empty one.
    ///
    /// It can be used at once. A partition may be open on only one shard of a node; opening it
    /// again on the same one gives the same log, with the new `config` and `observer`.
    pub fn open(
        &self,
        partition: PartitionId,
        topic: &str,
        config: LogConfig,
        observer: Weak<dyn Observer>,
    ) -> Rc<Log> {
        if let Some(log) = self.logs.get(partition) {
            log.set_config(config);
            log.set_observer(observer);
            return log;
        }
        let unopened = self.claim(partition).unwrap_or_else(|| {
            let name = LogName::new(self.env.directory.new_log_id(), partition, topic);
            LogManifest::new(name, Segment::new(Offset(0), self.env.random())).into()
        });
        self.queues.journal.warm_up();
        self.env.spill_trigger.count_new_producers(unopened.manifest.producers.len());
        let log = Log::open(&self.env, &self.queues, &self.logs, unopened, config, observer);
        log.transactions.reread_if_due();
        log
    }

    /// Closes one of this store's logs, so that any store of the directory can [open](Self::open) it
    /// with nothing lost. It costs one flush of that log, during which appends are refused.
    ///
    /// Afterwards `log` acts as a deleted one. After an error, or if the future is dropped, it is
    /// still open here.
    pub async fn release(&self, log: &Log) -> Result<(), ReleaseError> {
        release::release(log).await
    }

    /// Begins a copy of `log`, which this shard has open in another directory.
    pub fn future_of(&self, log: &Rc<Log>) -> FutureLog {
        FutureLog::new(log, &self.env)
    }

    /// The bytes that may be moved here: what is free beyond twice the reserve, so that a move never
    /// makes the disk refuse appends. None if the store has failed.
    pub async fn room(&self) -> Option<u64> {
        self.env.io.failure.unless(pin!(self.env.room())).await
    }

    fn claim(&self, partition: PartitionId) -> Option<UnopenedLog> {
        let log = self.env.directory.claim(partition)?;
        if log.handoff.is_some() {
            self.env.checkpointer.note_adopted(log.manifest.name.id);
        }
        Some(log)
    }

    /// Deletes a released log or one of [`DataDir::partitions`], durably. Its files are removed in
    /// the background.
    pub async fn delete(&self, partition: PartitionId) {
        if let Some(UnopenedLog { manifest, .. }) = self.claim(partition) {
            self.env.unless_failed(pin!(self.env.commit_deletion(manifest.name))).await;
        }
    }

    /// Moves such a log to `set-aside/`, where nothing touches it again.
    pub async fn set_aside(&self, partition: PartitionId) {
        if let Some(name) = self.claim(partition).map(|log| log.manifest.name) {
            let layout = self.env.layout();
            let moved = async || recovery::set_aside(&*self.env.host.disk, layout, &name).await;
            let work = async {
                self.env.io.retry("set aside", &layout.log(&name), moved).await;
                self.env.commit_deletion(name.clone()).await;
            };
            self.env.unless_failed(pin!(work)).await;
        }
    }

    /// Its directory.
    pub fn directory(&self) -> &DataDir {
        &self.env.directory
    }

    /// Makes the store fail, as if its disk had reported an error.
    pub fn fail(&self, reason: &str) {
        if !self.env.io.failure.has_happened() {
            self.env.io.fail(reason);
        }
    }

    /// Completes once it has failed.
    pub async fn failed(&self) {
        self.env.io.failure.unless(pending::<()>()).await;
    }

    /// Whether to take more appends. It depends only on this node's own disk, never on readers. It
    /// is true for a full or failed disk, so that producers are refused instead of left waiting.
    #[inline]
    pub fn has_capacity(&self) -> bool {
        self.env.has_capacity()
    }

    /// Completes once [`Self::has_capacity`] is true.
    pub async fn wait_for_capacity(&self) {
        self.env.unless_failed(self.env.cache.drained.until(|| self.has_capacity())).await;
    }

    /// Whether appends are refused because the disk is full.
    pub fn is_full(&self) -> bool {
        self.env.io.is_full()
    }

    /// How long the oldest outstanding disk operation has taken.
    pub fn stalled_for(&self) -> Duration {
        self.env.io.stalled_for()
    }

    /// How long the disk took for its reads, its writes and its flushes.
    pub fn disk_latencies(&self) -> [(&'static str, Histogram); 3] {
        self.env.io.latencies()
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        Counters {
            memory_bytes: self.env.cache.chunk_bytes() as u64,
            dirty_bytes: self.env.cache.dirty.used_here() as u64,
            open_files: self.env.open_files.len() as u64,
            disk_full: self.env.io.is_full(),
            ..*self.env.counters.borrow()
        }
    }

    /// Stops cleanly: refuses appends, and puts everything in flushed segments. Open no log after
    /// this. On a full disk it waits for space; dropping the future is as safe as a crash.
    pub async fn close(&self) {
        self.env.unless_failed(pin!(self.shut_down())).await;
    }

    async fn shut_down(&self) {
        let logs = self.logs.all();
        logs.iter().for_each(|log| log.writer.close());
        self.env.drain.complete().await;
        for log in &logs {
            log.writer.trim_files().await;
        }
        self.env.checkpointer.note_closed();
        self.env.checkpointer.commit().await;
    }
}
