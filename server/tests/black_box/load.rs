//! Idempotent producers that write until told to stop, and remember what was acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use anyhow::ensure;
use skidway_records::Sequence;
use skidway_test_kit::client::{TopicClient, batch_of};
use skidway_test_kit::eventually;

const WRITERS: u64 = 6;

/// A record that was acknowledged. Its value follows from its seed.
struct Acknowledged {
    partition: i32,
    offset: i64,
    seed: u64,
}

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    acknowledged: [AtomicUsize; WRITERS as usize],
}

pub(crate) struct Load {
    partitions: i32,
    progress: Arc<Progress>,
    writers: Vec<JoinHandle<Vec<Acknowledged>>>,
}

impl Load {
    pub(crate) fn start(client: &TopicClient, partitions: i32) -> Self {
        let progress = Arc::new(Progress::default());
        let writer = |index| {
            let (client, progress) = (client.another(), Arc::clone(&progress));
            thread::spawn(move || write(client, partitions, index, &progress))
        };
        Self { partitions, writers: (0..WRITERS).map(writer).collect(), progress }
    }

    /// Waits until every writer has had `count` more records acknowledged.
    pub(crate) fn advance(&self, count: usize) {
        let counters = &self.progress.acknowledged;
        let goals = counters.each_ref().map(|it| it.load(Relaxed) + count);
        for ((counter, goal), writer) in counters.iter().zip(goals).zip(&self.writers) {
            eventually(|| {
                assert!(!writer.is_finished(), "a writer failed");
                ensure!(counter.load(Relaxed) >= goal, "a writer is stuck");
                Ok(())
            });
        }
    }

    /// Lets each writer finish the record that it is on.
    pub(crate) fn stop(mut self) -> Written {
        self.progress.stop.store(true, Relaxed);
        let mut partitions = Vec::from_iter((0..self.partitions).map(|_| BTreeMap::new()));
        for record in self.writers.drain(..).flat_map(|it| it.join().unwrap()) {
            let other = partitions[record.partition as usize].insert(record.offset, record.seed);
            assert_eq!(other, None, "two records were given offset {}", record.offset);
        }
        Written(partitions)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stop.store(true, Relaxed);
    }
}

/// For each partition, the seed of the record at each offset.
pub(crate) struct Written(Vec<BTreeMap<i64, u64>>);

impl Written {
    /// Checks that the topic holds each record where it was acknowledged, and nothing else.
    pub(crate) fn assert_kept(&self, client: &mut TopicClient) {
        for (partition, acknowledged) in (0..).zip(&self.0) {
            let values = client.read(partition, acknowledged.len());
            assert_eq!(values.len(), acknowledged.len(), "in partition {partition}");
            for (&offset, &seed) in acknowledged {
                let kept = values.get(offset as usize) == Some(&value(seed));
                assert!(kept, "offset {offset} of partition {partition} changed");
            }
        }
    }
}

fn write(
    mut client: TopicClient,
    partitions: i32,
    index: u64,
    progress: &Progress,
) -> Vec<Acknowledged> {
    let mut random = fastrand::Rng::with_seed(index);
    let producer = client.admin.new_producer().unwrap();
    let mut latest = vec![(0, -1); partitions as usize];
    let mut records = Vec::new();
    while !progress.stop.load(Relaxed) {
        let (partition, seed) = (random.i32(0..partitions), random.u64(..));
        let (sequence, previous) = latest[partition as usize];
        let batch = batch_of(&value(seed)).producer(producer, Sequence(sequence));
        let offset = client.produce(partition, &batch.finish());
        assert!(offset > previous, "partition {partition} went back");
        latest[partition as usize] = (sequence + 1, offset);
        records.push(Acknowledged { partition, offset, seed });
        progress.acknowledged[index as usize].fetch_add(1, Relaxed);
    }
    records
}

/// Mostly small, for the journal; now and then large, to go straight to a segment.
pub(crate) fn value(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let largest = if random.u8(..16) == 0 { 16_000 } else { 200 };
    seed.to_be_bytes().repeat(random.usize(1..largest))
}
