//! Logs with the default settings, on a simulated machine. Its disk works only while awaited.

use std::hint::black_box;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use skidway_protocol::Uuid;
use skidway_records::{CheckedBatch, LeaderEpoch, Offset, PartitionId, TopicId, ValidBatch};
use skidway_sim::Sim;
use skidway_storage::{DataDir, Log, LogConfig, Observer, Store, StoreConfig};

use crate::records::SMALL;
use crate::samples::{NOW, Samples};
use crate::{ROUND, Workload};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

/// The simulated disk is memory, so a log that has reached this size starts again.
const LARGEST_LOG: u64 = 32 << 20;

struct NoObserver;

impl Observer for NoObserver {
    fn progressed(&self, _: PartitionId) {}

    fn damaged(&self, partition: PartitionId, _: Range<Offset>) {
        panic!("{partition:?} is damaged");
    }
}

/// One store's logs, which always end at the same offset between operations.
struct Shard {
    logs: Vec<Rc<Log>>,
    _store: Rc<Store>,
    _observer: Rc<NoObserver>,
    sim: Sim,
}

impl Shard {
    fn new(partitions: usize) -> Self {
        let (sim, observer) = (Sim::new(1), Rc::new(NoObserver));
        let host = sim.machine("node").host();
        let directory = sim.block_on(DataDir::open(&host, Path::new("/data"), 1));
        let config = StoreConfig::new(1 << 30, 1024);
        let store = Store::start(host, directory.unwrap(), 0, config);
        let open = |index| {
            let topic = TopicId(Uuid::from_u128(7));
            let (partition, observer) = (PartitionId { topic, index }, Rc::downgrade(&observer));
            store.open(partition, "orders", LogConfig::default(), observer)
        };
        let logs = (0..).take(partitions).map(open).collect();
        Self { logs, _store: store, _observer: observer, sim }
    }

    fn flush(&self) {
        for log in &self.logs {
            self.sim.block_on(log.flush());
        }
    }

    fn append(&self, batch: &ValidBatch) {
        for log in &self.logs {
            assert!(!log.append(batch, EPOCH, NOW, true).unwrap().duplicate);
        }
    }

    /// The next `count` batches of one idempotent producer, each with the offset that it will get.
    fn next_batches(&self, records: usize, count: u64) -> Vec<(Offset, CheckedBatch)> {
        let samples = Samples::new(records);
        let bases = (self.logs[0].end().0..).step_by(records);
        let batch = |base| (Offset(base), samples.batch(base).finish());
        bases.take(count as usize).map(batch).collect()
    }
}

/// Gives a shard a batch for each operation.
struct AppendWorkload<B> {
    shard: Shard,
    records: usize,
    prepare: fn(Offset, CheckedBatch) -> B,
    take: fn(&Shard, &B),
    /// They outlive their round, so that it does not pay for freeing them.
    batches: Vec<B>,
    taken: usize,
}

impl<B> AppendWorkload<B> {
    fn new(
        partitions: usize,
        records: usize,
        prepare: fn(Offset, CheckedBatch) -> B,
        take: fn(&Shard, &B),
    ) -> Self {
        let shard = Shard::new(partitions);
        Self { shard, records, prepare, take, batches: Vec::new(), taken: 0 }
    }
}

impl<B> Workload for AppendWorkload<B> {
    fn refill(&mut self) {
        self.shard.flush();
        if self.shard.logs.iter().map(|log| log.size()).sum::<u64>() >= LARGEST_LOG {
            self.shard = Shard::new(self.shard.logs.len());
        }
        let next = self.shard.next_batches(self.records, ROUND).into_iter();
        self.batches = Vec::from_iter(next.map(|(base, batch)| (self.prepare)(base, batch)));
        self.taken = 0;
    }

    fn operate(&mut self) {
        (self.take)(&self.shard, &self.batches[self.taken]);
        self.taken += 1;
    }
}

fn validated(_: Offset, batch: CheckedBatch) -> ValidBatch {
    ValidBatch::trusted(batch)
}

/// A leader's append: it checks the sequence, copies the batch into the tail, and asks for a flush.
pub fn append(records: usize) -> impl Workload {
    AppendWorkload::new(1, records, validated, Shard::append)
}

/// A follower's append, which also checks the CRC.
pub fn append_replicated(records: usize) -> impl Workload {
    let stamped = |base, batch: CheckedBatch| batch.stamped(base, EPOCH).into_bytes();
    AppendWorkload::new(1, records, stamped, |shard, batch: &Bytes| {
        shard.logs[0].append_replicated(batch.clone(), NOW, true).unwrap();
    })
}

/// Appends a small batch to each partition, and awaits the journal's round. That includes the
/// simulator's own work.
pub fn commit(partitions: usize) -> impl Workload {
    let mut workload = AppendWorkload::new(partitions, SMALL, validated, |shard, batch| {
        shard.append(batch);
        shard.flush();
    });
    // A new journal fills its second file with zeros once its first is half full. These rounds bring
    // that into the warm-up.
    workload.refill();
    (0..ROUND / 2).for_each(|_| workload.operate());
    workload
}

/// Reads up to 16 KiB from a random one of 10,000 small batches in memory.
pub fn read_tail() -> impl Workload {
    let (shard, mut rng) = (Shard::new(1), Rng::with_seed(1));
    for (base, batch) in shard.next_batches(SMALL, 10_000) {
        shard.append(&validated(base, batch));
    }
    shard.flush();
    move || {
        // The closure must capture the whole shard, to keep its simulation alive.
        let Shard { logs, .. } = black_box(&shard);
        let end = logs[0].end();
        let read = logs[0].read_cached(Offset(rng.i64(0..end.0)), end, 16 << 10, true);
        assert!(black_box(read).unwrap().unwrap().size > 0);
    }
}
