//! Random work and random faults, checked against lists of batches.
//!
//! `SEEDS=1000..20000 cargo test -p skidway-storage model` runs more seeds.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use skidway_records::{BatchBuilder, CheckedBatch, LeaderEpoch, Offset, Timestamp};
use skidway_sim::{DiskOperation, PowerLoss};
use skidway_storage::{Log, ReadError, RecoveryLimits};

use crate::node::{Node, join, map_records, partition, seconds};
use crate::workers::Workers;

const PARTITIONS: i32 = 4;
const RUNS: usize = 5;

/// A change that takes a while, so that a crash may find it half done.
#[derive(Clone, Copy, Debug)]
enum Change {
    Truncate(Offset),
    Reset(Offset),
    AdvanceStart(Offset),
    Delete,
    /// To another shard, or to the same one again.
    Move,
}

/// What one log should hold.
#[derive(Clone, Debug, Default)]
struct Expected {
    batches: Vec<CheckedBatch>,
    start: Offset,
    end: Offset,
}

impl Expected {
    fn empty_at(start: Offset) -> Self {
        Self { batches: Vec::new(), start, end: start }
    }

    fn from(&self, offset: Offset) -> &[CheckedBatch] {
        let first = self.batches.partition_point(|batch| batch.header().end_offset() <= offset);
        &self.batches[first..]
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Truncate(to) if to < self.start => *self = Self::empty_at(to),
            Change::Truncate(to) => {
                if let Some(first_cut) = self.from(to).first() {
                    self.end = first_cut.header().base_offset();
                }
                self.batches.truncate(self.batches.len() - self.from(to).len());
                self.start = self.start.min(self.end);
            }
            Change::Reset(start) => *self = Self::empty_at(start),
            Change::AdvanceStart(start) => self.start = self.start.max(start),
            Change::Delete => *self = Self::default(),
            Change::Move => {}
        }
    }

    /// The offset and time of each record from the start on.
    fn times(&self) -> Vec<(Offset, Timestamp)> {
        let mut times = map_records(&self.batches, |record| (record.offset, record.timestamp));
        times.retain(|&(offset, _)| offset >= self.start);
        times
    }
}

#[derive(Default)]
struct Partition {
    expected: Expected,
    /// A change under way, and whether it has finished.
    change: Option<(Change, Rc<Cell<bool>>)>,
    /// What was last seen to be written, and flushed.
    written: Offset,
    flushed: Offset,
}

struct Model {
    partitions: Vec<Partition>,
    epoch: LeaderEpoch,
    rng: Rng,
    node: Node,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut node = Node::stopped(seed);
        let mut rng = Rng::with_seed(seed);
        node.log_config.segment_bytes = rng.u64(2000..60_000);
        node.config.journal_bytes = rng.u64(16..100) << 10;
        // A drain by the clock would hide a stall.
        node.config.checkpoint_interval = seconds([3, 100_000][rng.usize(0..2)]);
        node.config.cache_bytes = rng.usize(0..100_000);
        node.config.open_files = rng.usize(4..40);
        node.shards = rng.usize(1..4);
        node.start();
        let partitions = (0..PARTITIONS).map(|_| Partition::default()).collect();
        Self { partitions, epoch: LeaderEpoch(0), rng, node }
    }

    /// The log, unless a change to it is under way or the node has halted.
    fn log(&mut self, index: i32) -> Option<Rc<Log>> {
        let partition = &mut self.partitions[index as usize];
        if let Some((change, _)) = partition.change.take_if(|(_, finished)| finished.get()) {
            partition.expected.apply(change);
        }
        let is_usable = partition.change.is_none() && self.node.machine.halted().is_none();
        let log = is_usable.then(|| self.node.log(index))?;
        assert_eq!((log.start(), log.end()), (partition.expected.start, partition.expected.end));
        (partition.written, partition.flushed) = (log.written(), log.flushed());
        assert!(log.flushed() <= log.written() && log.written() <= log.end());
        Some(log)
    }

    fn act(&mut self) {
        let index = self.rng.i32(0..PARTITIONS);
        if let Some(log) = self.log(index) {
            match self.rng.u8(0..100) {
                0..70 => self.append(index, &log),
                70..75 => self.start_move(index),
                75..84 => self.read(index, &log),
                84..88 => self.search(index, &log),
                88..92 => self.epoch.0 += 1,
                92..95 => self.flush(&log),
                _ => self.change(index, log),
            }
        }
        match self.rng.u8(0..100) {
            0..50 => {}
            50 => self.fill_disk(),
            // Long enough for the journal to shrink.
            51 if self.rng.u8(0..4) == 0 => self.node.sim.run_for(seconds(self.rng.u64(30..70))),
            51..98 => (0..self.rng.u8(0..12)).for_each(|_| _ = self.node.sim.step()),
            _ => self.node.sim.run_for(Duration::from_millis(self.rng.u64(0..4000))),
        }
    }

    /// Appends and changes logs without waiting for the disk, which may be full or failing.
    fn act_without_waiting(&mut self) {
        for _ in 0..self.rng.u8(0..40) {
            let index = self.rng.i32(0..PARTITIONS);
            match self.log(index) {
                Some(log) if self.rng.u8(0..20) == 0 => self.change(index, log),
                Some(_) if self.rng.u8(0..20) == 0 => self.start_move(index),
                Some(log) => self.append(index, &log),
                None => {}
            }
            self.node.sim.run_for(Duration::from_micros(self.rng.u64(0..20_000)));
        }
    }

    fn fill_disk(&mut self) {
        let capacity = self.node.disk().used() + self.rng.u64(0..30_000);
        self.node.disk().set_capacity(Some(capacity));
        self.act_without_waiting();
        self.node.disk().set_capacity(None);
        assert_eq!(self.node.machine.halted(), None);
    }

    fn fail_disk(&mut self) {
        use DiskOperation::*;
        self.node.disk().fail_next([Read, Write, Flush, FlushDir][self.rng.usize(0..4)]);
        self.act_without_waiting();
        self.node.disk().mend();
    }

    fn append(&mut self, index: i32, log: &Log) {
        let (rng, mut batch) = (&mut self.rng, BatchBuilder::new());
        let largest = [40, 40, 400, 4000][rng.usize(0..4)];
        for _ in 0..rng.u8(1..4) {
            let value = vec![rng.u8(..); rng.usize(0..largest)];
            batch.push(Timestamp(rng.i64(0..1000)), None, Some(&value), &[]);
        }
        if self.node.store(index).is_full() {
            return;
        }
        log.begin_epoch(self.epoch);
        let batch = self.node.append(log, &batch.finish(), rng.bool());
        let expected = &mut self.partitions[index as usize].expected;
        expected.end = batch.header().end_offset();
        expected.batches.push(batch);
    }

    fn flush(&self, log: &Log) {
        log.request_flush();
        let is_flushed = || log.flushed() == log.end();
        assert!(self.node.within(2, is_flushed), "it stalled");
    }

    fn any_offset(&mut self, log: &Log) -> Offset {
        Offset(self.rng.i64(log.start().0..=log.end().0))
    }

    fn read(&mut self, index: i32, log: &Log) {
        let from = self.any_offset(log);
        let expected = self.partitions[index as usize].expected.from(from);
        assert!(self.node.read_from(log, from).unwrap() == expected);
    }

    fn search(&mut self, index: i32, log: &Log) {
        let (time, below) = (Timestamp(self.rng.i64(800..1000)), self.any_offset(log));
        let mut times = self.partitions[index as usize].expected.times();
        times.retain(|&(offset, _)| offset < below);
        let sim = &self.node.sim;
        let found =
            [sim.block_on(log.offset_at_time(time, below)), sim.block_on(log.latest_record(below))];
        let first = times.iter().find(|record| record.1 >= time);
        let latest = times.iter().rev().max_by_key(|record| record.1);
        let found =
            found.map(|found| found.unwrap().map(|record| (record.offset, record.timestamp)));
        assert_eq!(found, [first.copied(), latest.copied()]);
    }

    fn change(&mut self, index: i32, log: Rc<Log>) {
        let change = match self.rng.u8(0..10) {
            0..3 => Change::Truncate((log.end() + -self.rng.i64(0..8)).max(Offset(0))),
            3..5 => Change::Truncate(self.any_offset(&log)),
            5..8 => Change::AdvanceStart(self.any_offset(&log)),
            8 => Change::Reset(Offset(self.rng.i64(0..log.end().0 + 20))),
            _ => Change::Delete,
        };
        // Whatever follows a truncation is in a new epoch, as it is in a cluster.
        self.epoch.0 += 1;
        let finished = Rc::new(Cell::new(false));
        self.partitions[index as usize].change = Some((change, Rc::clone(&finished)));
        self.node.host(index).spawn(async move {
            match change {
                Change::Truncate(to) => _ = log.truncate(to).await,
                Change::Reset(start) => log.reset(start, <_>::default(), <_>::default()).await,
                Change::AdvanceStart(start) => log.advance_start(start).await,
                Change::Delete => log.delete().await,
                Change::Move => unreachable!("it is not among those drawn"),
            }
            finished.set(true);
        });
    }

    fn start_move(&mut self, index: i32) {
        let release = self.node.release(index, self.rng.usize(0..self.node.shards));
        let finished = Rc::new(Cell::new(false));
        self.partitions[index as usize].change = Some((Change::Move, Rc::clone(&finished)));
        self.node.host(index).spawn(async move {
            // The log holds the same whether it has moved or not.
            _ = release.await;
            finished.set(true);
        });
    }

    fn lose_power(&mut self) {
        use PowerLoss::*;
        self.node.lose_power([LoseAll, KeepAll, Reorder, Tear][self.rng.usize(0..4)]);
    }

    /// Stops the node in a random way, and checks what the next run finds.
    fn restart(&mut self) {
        let ending = self.rng.u8(0..10);
        match ending {
            0 => self.node.sim.run_for(seconds(2)),
            1 => self.fail_disk(),
            _ => {}
        }
        (0..PARTITIONS).for_each(|index| _ = self.log(index));
        match ending {
            0 => self.node.stop(),
            1..4 => self.node.kill(),
            _ => self.lose_power(),
        }
        let flipped = self.rng.u8(0..3) == 0 && self.flip_bit();
        while self.rng.u8(0..4) == 0 {
            self.interrupt_recovery();
        }
        self.node.shards = self.rng.usize(1..4);
        self.node.start();
        for index in 0..PARTITIONS {
            self.check(index, flipped);
        }
        self.node.acknowledge();
    }

    fn flip_bit(&mut self) -> bool {
        let mut files = self.node.disk().files();
        files.retain(|(path, len)| *len > 0 && !path.ends_with("lock"));
        // With one copy of a checkpoint torn by the crash, a flip in the other is a second fault.
        files.retain(|(path, _)| path.extension().is_none_or(|copy| copy != "a" && copy != "b"));
        let Some((path, len)) = self.rng.choice(files) else {
            return false;
        };
        let is_journal = path.starts_with("/data/journal");
        let mut byte = self.rng.u64(0..len);
        if is_journal && self.rng.bool() {
            byte -= byte % 4096 / 128 * 128;
        }
        self.node.disk().flip_bit(path, 8 * byte + self.rng.u64(0..8));
        true
    }

    fn interrupt_recovery(&mut self) {
        let workers = Workers::new(&self.node.machine, self.rng.usize(1..4));
        let open = async { workers.open(RecoveryLimits::default()).await.unwrap() };
        self.node.interrupt(self.rng.u64(0..600), open);
        if self.rng.bool() {
            self.node.kill();
        } else {
            self.lose_power();
        }
    }

    fn check(&mut self, index: i32, flipped: bool) {
        let Partition { expected: before, change, written, flushed } =
            std::mem::take(&mut self.partitions[index as usize]);
        let (log, directory) = (self.node.log(index), self.node.directory());
        let mut after = before.clone();
        if let Some((change, _)) = change {
            after.apply(change);
        }
        let is_cleared =
            after.batches.is_empty() && (log.start(), log.end()) == (after.start, after.end);
        let mut expected = if is_cleared {
            after
        } else {
            let promised = if directory.is_intact() { written } else { flushed }.min(after.end);
            let is_excused = flipped && directory.lost().contains(&partition(index));
            let end = log.end();
            assert!(end >= promised || is_excused, "it ends at {end}, not {promised}");
            assert!(end <= before.end && [before.start, after.start].contains(&log.start()));
            let mut expected = before;
            expected.apply(Change::Truncate(end));
            Expected { start: log.start(), end, ..expected }
        };
        let batches = loop {
            match self.node.read_from(&log, log.start()) {
                Ok(batches) => break batches,
                Err(ReadError::Damaged(offsets)) if flipped => {
                    self.node.wait(log.repair(join(expected.from(offsets.start)))).unwrap();
                }
                Err(error) => panic!("{error}"),
            }
        };
        assert!(batches == expected.from(log.start()) || log.start() == log.end());

        expected.batches = expected.from(log.start()).to_vec();
        self.partitions[index as usize].expected = expected;
    }
}

/// The seeds named by the environment, or else the `usual` ones.
pub(crate) fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return usual;
    };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

fn run(seed: u64) -> u64 {
    let mut model = Model::new(seed);
    for _ in 0..RUNS {
        (0..model.rng.usize(0..150)).for_each(|_| model.act());
        model.restart();
    }
    model.node.sim.digest()
}

#[test]
fn logs_match_the_model_through_crashes_power_loss_and_flipped_bits() {
    for seed in seeds(0..60) {
        let outcome = std::panic::catch_unwind(|| run(seed));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(1), run(1));
}
