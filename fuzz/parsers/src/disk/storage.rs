//! The storage of one node in a simulation, and two data directories that it has left.

use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::LazyLock;
use std::time::Duration;

use skidway_protocol::Uuid;
use skidway_records::{
    BatchBuilder, Batches, CheckedBatch, LeaderEpoch, Offset, Outcome, PartitionId, Sequence,
    Timestamp, TopicId, ValidBatch,
};
use skidway_sim::{PowerLoss, Sim, SimMachine};
use skidway_storage::{
    DataDir, Log, LogConfig, Observer, OpenError, ReadError, Store, StoreConfig,
};

use super::files::Files;
use crate::batches::{PRODUCER, fill, marker};

const EVERYTHING: Offset = Offset(i64::MAX);
pub(super) const PARTITIONS: [PartitionId; 2] = [partition(0), partition(1)];

const fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(7)), index }
}

/// A data directory, and the batches of each partition in it, all of which were flushed.
pub(super) struct Fixture {
    pub(super) files: Files,
    pub(super) batches: [Vec<CheckedBatch>; 2],
}

/// After a loss of power, and after a clean stop.
pub(super) static FIXTURES: LazyLock<[Fixture; 2]> = LazyLock::new(|| [false, true].map(fixture));

/// One partition gets plain batches in two epochs, and the other transactions. The last of each
/// come after the checkpoint, both through the journal and directly to the segment.
fn fixture(is_stopped: bool) -> Fixture {
    let sim = Sim::new(1);
    let machine = sim.machine("node");
    let node = Node::start(&sim, &machine).unwrap();
    let (logs, mut batches) = (PARTITIONS.map(|it| node.log(it)), [vec![], vec![]]);
    for step in 0..7 {
        let epoch = LeaderEpoch(step / 3);
        let mut plain = fill(BatchBuilder::new());
        if step % 2 == 1 {
            plain.push(Timestamp(step.into()), None, Some(&[b'x'; 150]), &[]);
        }
        batches[0].push(node.append(&logs[0], plain.finish(), epoch));
        let data = BatchBuilder::new().producer(PRODUCER, Sequence(3 * step));
        batches[1].push(node.append(&logs[1], fill(data.transactional()).finish(), epoch));
        if step < 6 {
            let outcome = [Outcome::Abort, Outcome::Commit][step as usize % 2];
            batches[1].push(node.append(&logs[1], marker(outcome), epoch));
        }
        if step == 4 {
            sim.run_for(Duration::from_secs(7));
        }
    }
    // By then the journal has noted the last flush.
    sim.run_for(Duration::from_secs(1));
    if is_stopped {
        sim.block_on(node.store.close());
    }
    machine.lose_power_with(PowerLoss::LoseAll);
    Fixture { files: Files::of(&machine), batches }
}

struct NoObserver;

impl Observer for NoObserver {
    fn progressed(&self, _: PartitionId) {}

    fn damaged(&self, _: PartitionId, _: std::ops::Range<Offset>) {}
}

pub(super) struct Node<'a> {
    pub(super) directory: DataDir,
    store: Rc<Store>,
    sim: &'a Sim,
}

impl<'a> Node<'a> {
    pub(super) fn start(sim: &'a Sim, machine: &SimMachine) -> Result<Self, OpenError> {
        let host = machine.host();
        let directory = sim.block_on(DataDir::open(&host, Path::new("/data"), 1))?;
        let config = StoreConfig {
            direct_bytes: 256,
            index_interval_bytes: 100,
            ..StoreConfig::tiny(1 << 20, 32)
        };
        Ok(Self { store: Store::start(host, directory.clone(), 0, config), directory, sim })
    }

    pub(super) fn log(&self, partition: PartitionId) -> Rc<Log> {
        let config = LogConfig { segment_bytes: 800, retention: None, ..LogConfig::default() };
        self.store.open(partition, "a", config, Weak::<NoObserver>::new())
    }

    /// Appends and commits `batch`, and gives it as it is stored.
    pub(super) fn append(
        &self,
        log: &Log,
        batch: CheckedBatch,
        epoch: LeaderEpoch,
    ) -> CheckedBatch {
        let valid = ValidBatch::trusted(batch.clone());
        let appended = log.append(&valid, epoch, Timestamp(1), true).unwrap();
        self.sim.block_on(log.flush());
        log.set_high_watermark(appended.end);
        batch.stamped(appended.base, epoch)
    }

    /// Every batch that can be read. Each offset is in one of them, or else is said to be damaged.
    pub(super) fn read_all(&self, log: &Log) -> Vec<CheckedBatch> {
        let (mut next, mut batches) = (log.start(), Vec::new());
        while next < log.end() {
            match self.sim.block_on(log.read(next, EVERYTHING, 500, true)) {
                Ok(read) => {
                    assert!(read.size > 0);
                    for batch in read.slices.into_iter().flat_map(Batches::new) {
                        let header = *batch.as_ref().unwrap().header();
                        assert!((header.base_offset()..header.end_offset()).contains(&next));
                        next = header.end_offset();
                        batches.extend(batch);
                    }
                }
                Err(ReadError::Damaged(offsets)) if offsets.contains(&next) => next = offsets.end,
                Err(error) => panic!("at offset {next}: {error}"),
            }
        }
        batches
    }

    /// Uses the indexes by time and of aborted transactions, which may meet damage too.
    pub(super) fn search(&self, log: &Log) {
        log.set_high_watermark(log.end());
        log.bytes_between(log.start(), log.end());
        self.sim.block_on(async {
            _ = log.offset_at_time(Timestamp(1100), EVERYTHING).await;
            _ = log.latest_record(EVERYTHING).await;
            _ = log.read_committed(log.start(), 5000, true).await;
        });
    }
}
