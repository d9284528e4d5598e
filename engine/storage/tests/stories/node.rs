//! One node's storage in a simulation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use skidway_host::Host;
use skidway_records::{
    BatchBuilder, Batches, CheckedBatch, Codecs, LeaderEpoch, Offset, PartitionId, Producer,
    ProducerEpoch, ProducerId, Record, Timestamp, TopicId, ValidBatch,
};
use skidway_sim::{PowerLoss, Sim, SimDisk, SimMachine};
use skidway_storage::{
    AppendError, Appended, Compaction, DataDir, Log, LogConfig, Observer, ReadError,
    RecoveryLimits, ReleaseError, Store, StoreConfig,
};
use uuid::Uuid;

use crate::workers::Workers;

pub(crate) const ROOT: &str = "/data";
pub(crate) const EVERYTHING: Offset = Offset(i64::MAX);
/// Below and above the size from which the tiny configuration writes straight to a segment.
pub(crate) const SMALL: usize = 100;
pub(crate) const LARGE: usize = 3000;

pub(crate) fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(7)), index }
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// One record at `time`, whose value is `size` times `fill`.
pub(crate) fn record(time: i64, fill: u8, size: usize) -> CheckedBatch {
    let mut batch = BatchBuilder::new();
    batch.push(Timestamp(time), None, Some(&vec![fill; size]), &[]);
    batch.finish()
}

/// A record without a key or a value at each of `times`.
pub(crate) fn at_times(times: impl IntoIterator<Item = i64>) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    times.into_iter().for_each(|time| batch.push(Timestamp(time), None, None, &[]));
    batch
}

pub(crate) fn producer(id: i64) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(0) }
}

/// What `pick` makes of each record in `batches`.
pub(crate) fn map_records<T>(batches: &[CheckedBatch], pick: impl Fn(Record<'_>) -> T) -> Vec<T> {
    let (mut codecs, mut all) = (Codecs::default(), Vec::new());
    for batch in batches {
        all.extend(batch.records(&mut codecs).unwrap().map(|record| pick(record.unwrap())));
    }
    all
}

pub(crate) fn join(batches: &[CheckedBatch]) -> Bytes {
    batches.iter().flat_map(|batch| batch.bytes().to_vec()).collect()
}

#[derive(Default)]
pub(crate) struct Reports(pub(crate) RefCell<Vec<Range<Offset>>>);

impl Observer for Reports {
    fn progressed(&self, _: PartitionId) {}

    fn damaged(&self, _: PartitionId, offsets: Range<Offset>) {
        self.0.borrow_mut().push(offsets);
    }
}

struct Running {
    directory: DataDir,
    shards: Vec<(Host, Rc<Store>)>,
    /// The shards of the logs that have moved. The others are dealt out in turn.
    moved: Rc<RefCell<BTreeMap<i32, usize>>>,
}

pub(crate) struct Node {
    running: Option<Running>,
    pub(crate) config: StoreConfig,
    pub(crate) log_config: LogConfig,
    pub(crate) shards: usize,
    pub(crate) reports: Rc<Reports>,
    pub(crate) machine: SimMachine,
    pub(crate) sim: Sim,
}

impl Node {
    /// A node that has never run.
    pub(crate) fn stopped(seed: u64) -> Self {
        let sim = Sim::new(seed);
        Self {
            running: None,
            config: StoreConfig::tiny(1 << 20, 32),
            log_config: LogConfig {
                segment_bytes: 20_000,
                retention: None,
                ..LogConfig::default()
            },
            shards: 1,
            reports: Rc::default(),
            machine: sim.machine("node"),
            sim,
        }
    }

    pub(crate) fn new(seed: u64) -> Self {
        Self::with(seed, |_| {})
    }

    /// A running node whose settings `configure` has changed.
    pub(crate) fn with(seed: u64, configure: impl FnOnce(&mut Self)) -> Self {
        let mut node = Self::stopped(seed);
        configure(&mut node);
        node.start();
        node
    }

    /// A running node with `count` flushed records of `size` bytes in log 0, and their batches.
    pub(crate) fn with_records(seed: u64, count: usize, size: usize) -> (Self, Vec<CheckedBatch>) {
        let node = Self::new(seed);
        let batches = node.produce(&node.log(0), count, size);
        (node, batches)
    }

    /// A running node whose logs have small segments, and are compacted.
    pub(crate) fn compacting(seed: u64, settings: Compaction) -> Self {
        Self::with(seed, |node| {
            node.log_config.segment_bytes = 2000;
            node.log_config.compaction = Some(settings);
        })
    }

    pub(crate) fn start(&mut self) {
        let workers = Workers::new(&self.machine, self.shards);
        let directory = self.sim.block_on(workers.open(RecoveryLimits::default())).unwrap();
        let shards = (0..self.shards).map(|shard| {
            let host = self.machine.host();
            (host.clone(), Store::start(host, directory.clone(), shard, self.config.clone()))
        });
        self.running = Some(Running { shards: shards.collect(), directory, moved: Rc::default() });
    }

    pub(crate) fn kill(&mut self) {
        self.machine.crash();
        self.running = None;
    }

    pub(crate) fn lose_power(&mut self, loss: PowerLoss) {
        self.machine.lose_power_with(loss);
        self.running = None;
    }

    /// Stops cleanly.
    pub(crate) fn stop(&mut self) {
        for (_, store) in &self.running().shards {
            self.sim.block_on(store.close());
        }
        self.kill();
    }

    /// Stops cleanly, and starts again.
    pub(crate) fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Loses all that is not flushed, and starts again.
    pub(crate) fn reboot(&mut self) {
        self.lose_power(PowerLoss::LoseAll);
        self.start();
    }

    fn running(&self) -> &Running {
        self.running.as_ref().unwrap()
    }

    pub(crate) fn directory(&self) -> &DataDir {
        &self.running().directory
    }

    pub(crate) fn acknowledge(&self) {
        self.sim.block_on(self.directory().acknowledge(self.host(0))).unwrap();
    }

    pub(crate) fn disk(&self) -> &SimDisk {
        self.machine.disk()
    }

    fn shard_of(&self, index: i32) -> &(Host, Rc<Store>) {
        let moved = self.running().moved.borrow().get(&index).copied();
        &self.running().shards[moved.unwrap_or(index as usize % self.shards)]
    }

    pub(crate) fn host(&self, index: i32) -> &Host {
        &self.shard_of(index).0
    }

    pub(crate) fn store(&self, index: i32) -> &Rc<Store> {
        &self.shard_of(index).1
    }

    pub(crate) fn log(&self, index: i32) -> Rc<Log> {
        let (config, reports) = (self.log_config.clone(), Rc::downgrade(&self.reports));
        self.store(index).open(partition(index), "orders", config, reports)
    }

    /// Releases a log, so that [`Node::log`] opens it on `shard`.
    pub(crate) fn release(
        &self,
        index: i32,
        shard: usize,
    ) -> impl Future<Output = Result<(), ReleaseError>> + use<> {
        let (store, log) = (Rc::clone(self.store(index)), self.log(index));
        let moved = Rc::clone(&self.running().moved);
        async move {
            store.release(&log).await?;
            moved.borrow_mut().insert(index, shard);
            Ok(())
        }
    }

    pub(crate) fn move_log(&self, index: i32, shard: usize) -> Result<Rc<Log>, ReleaseError> {
        self.wait(self.release(index, shard)).map(|()| self.log(index))
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp(self.host(0).clock.unix_millis())
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.sim.block_on(work)
    }

    /// Runs `work` for up to this many steps of the simulation, and then drops it.
    pub(crate) fn interrupt<T>(&self, steps: u64, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        (0..steps).find_map(|_| {
            let output = work.as_mut().now_or_never();
            self.sim.step();
            output
        })
    }

    /// Runs until `is_done`, and says whether that took at most `limit` seconds.
    pub(crate) fn within(&self, limit: u64, is_done: impl FnMut() -> bool) -> bool {
        self.sim.run_until(seconds(limit), is_done)
    }

    pub(crate) fn replicate(&self, log: &Log, batches: Bytes) {
        log.append_replicated(batches, self.now(), true).unwrap();
    }

    /// Appends `batch` in epoch 0, and asks for a flush.
    pub(crate) fn try_append(
        &self,
        log: &Log,
        batch: CheckedBatch,
    ) -> Result<Appended, AppendError> {
        log.append(&ValidBatch::trusted(batch), LeaderEpoch(0), self.now(), true)
    }

    /// Appends `batch` in the log's last epoch, and gives it as it is stored.
    pub(crate) fn append(&self, log: &Log, batch: &CheckedBatch, flush: bool) -> CheckedBatch {
        let epoch = log.last_epoch().unwrap_or(LeaderEpoch(0));
        let valid = ValidBatch::trusted(batch.clone());
        let appended = log.append(&valid, epoch, self.now(), flush).unwrap();
        batch.stamped(appended.base, epoch)
    }

    /// Appends `count` records of `size` bytes, each flushed before the next.
    pub(crate) fn produce(&self, log: &Log, count: usize, size: usize) -> Vec<CheckedBatch> {
        let one = |_| {
            let batch = record(self.now().0, log.end().0 as u8 | 1, size);
            let batch = self.append(log, &batch, true);
            self.sim.block_on(log.flush());
            batch
        };
        (0..count).map(one).collect()
    }

    /// The batches from `from` to the end.
    pub(crate) fn read_from(
        &self,
        log: &Log,
        mut from: Offset,
    ) -> Result<Vec<CheckedBatch>, ReadError> {
        let mut batches = Vec::new();
        while from < log.end() {
            let read = self.sim.block_on(log.read(from, EVERYTHING, 5000, true))?;
            batches.extend(read.slices.into_iter().flat_map(Batches::new).map(Result::unwrap));
            from = read.end;
        }
        Ok(batches)
    }

    pub(crate) fn contents(&self, index: i32) -> Vec<CheckedBatch> {
        let log = self.log(index);
        self.read_from(&log, log.start()).unwrap()
    }

    /// The files under `directory` of the data directory whose names end in `suffix`, in order.
    pub(crate) fn files(&self, directory: &str, suffix: &str) -> Vec<PathBuf> {
        let files = self.disk().files().into_iter().map(|(path, _)| path);
        let under = files.filter(|path| path.starts_with(Path::new(ROOT).join(directory)));
        let mut files: Vec<_> =
            under.filter(|path| path.to_string_lossy().ends_with(suffix)).collect();
        files.sort();
        files
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        self.files("logs", ".log")
    }
}

/// Has `follower` begin where `leader` starts. Gives the size of each page of producers.
pub(crate) async fn reset_to_leader(leader: &Log, follower: &Log) -> Vec<usize> {
    let (mut cursor, mut staged) = (leader.first_producer_page(), <_>::default());
    let mut sizes = Vec::new();
    loop {
        let page = leader.producer_page(cursor, None).await.unwrap();
        sizes.push(page.body.len());
        let Some(next) = page.next else {
            follower.reset(cursor.start, staged, page.body).await;
            return sizes;
        };
        let staging = follower.stage_producers(staged, cursor.start, page.body);
        (staged, cursor) = (staging.await.unwrap(), next);
    }
}
