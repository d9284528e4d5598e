//! Whether a node keeps to its memory budget with any number of shards, and gives memory back.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use skidway_records::{Codec, Codecs};
use skidway_test_kit::HANG_TIMEOUT;
use skidway_test_kit::client::{Connection, Topic, batch_of, encode_request};
use skidway_test_kit::system::interrupt;

use super::Workload;
use super::cluster_setup::{CONFINED_MEMORY_MIB, ClusterSetup};
use super::comparison::Comparison;
use super::crowd::connect_narrowly;
use super::trial::Trial;
use crate::load::{Limit, Shape};
use crate::report::Metric;
use crate::report::Target::AtMost;
use crate::system::usage;

const SHARDS: [usize; 3] = [1, 8, 64];
const PARTITIONS: i32 = 64;
const WAITING_CONSUMERS: usize = 2000;
const SLOW_READERS: usize = 16;
const OVERSIZED_WRITERS: i32 = 4;
/// Just under the most that a batch may decompress to.
const OVERSIZED_BYTES: usize = 60 << 20;
const REST: Duration = Duration::from_secs(30);

pub(super) fn run(comparison: &Comparison<'_>) -> Result<()> {
    let zeros = batch_of(&vec![0; OVERSIZED_BYTES]);
    let oversized = zeros.compress(Codec::Zstd.into(), &mut Codecs::default()).into_bytes();
    thread::scope(|scope| {
        // A node rests while the next ones are loaded.
        let mut resting = Vec::new();
        for build in comparison.implementations_for(Workload::Memory) {
            for shards in SHARDS {
                let setup = ClusterSetup::LittleMemory { shards };
                let mut trial = comparison.open(build, setup, 3 * resting.len() as u16)?;
                let case = format!("memory, {CONFINED_MEMORY_MIB} MiB, shards: {shards}");
                trial.attempt(|trial| load(trial, &case, &oversized))?;
                let node = trial.process_ids()[0];
                let left = scope.spawn(move || {
                    interrupt::sleep(REST)?;
                    resident_mebibytes(node)
                });
                resting.push((trial, case, shards, left));
            }
        }
        resting.into_iter().try_for_each(|(mut trial, case, shards, left)| {
            trial.attempt(|trial| judge(trial, &case, shards, left.join().expect("no panic")?))
        })
    })
}

fn judge(trial: &Trial<'_>, case: &str, shards: usize, left: f64) -> Result<()> {
    const PEAK: Metric = Metric::new("peak MiB resident", &[]);
    const LEFT: Metric = Metric::new("MiB resident after 30 s of rest", &[]);
    const PEAK_SHARE: Metric =
        Metric::new("peak against 1.25× the budget plus 2 MiB a shard", &[AtMost(1.0)]);
    const LEFT_SHARE: Metric = Metric::new("what is left against the same", &[AtMost(1.0)]);
    let bound = 1.25 * f64::from(CONFINED_MEMORY_MIB) + 2.0 * shards as f64;
    let peak = usage::peak_mebibytes(trial.process_ids()[0])?;
    for (metric, value) in
        [(PEAK, peak), (LEFT, left), (PEAK_SHARE, peak / bound), (LEFT_SHARE, left / bound)]
    {
        trial.record(case, metric, value);
    }
    Ok(())
}

fn resident_mebibytes(node: u32) -> Result<f64> {
    Ok(usage::resident_memory(node)? as f64 / f64::from(1 << 20))
}

/// Runs all three kinds of client at once.
fn load(trial: &mut Trial<'_>, case: &str, oversized: &Bytes) -> Result<()> {
    const BEFORE: Metric = Metric::new("MiB resident before", &[]);
    const TAKEN: Metric = Metric::new("oversized batches accepted", &[]);
    const READ: Metric = Metric::new("MB to slow readers", &[]);
    let (address, duration) = (trial.cluster.addresses[0], 3 * trial.options.seconds);
    let [backlog, empty, compressed] = [PARTITIONS; 3].map(|count| trial.topic(count));
    trial.admin.create(&empty)?;
    trial.admin.create(&compressed)?;
    let shape = Shape { partitions_per_producer: 4, ..Shape::BULK };
    let mut generator = trial.generator(backlog.clone(), shape)?;
    trial.record(case, BEFORE, resident_mebibytes(trial.process_ids()[0])?);
    // More than fills a fetch of every partition.
    generator.run(Limit::writing(2 * ((PARTITIONS as u64) << 20)))?;

    let readers = start_readers(address, &backlog)?;
    let wait = fetch_all(&empty).with_max_wait_ms(duration.as_millis() as i32 + 5000);
    let mut waiting = Vec::new();
    for _ in 0..WAITING_CONSUMERS {
        waiting.push_mut(Connection::open(address)?).send(12, &wait)?;
    }
    let until = Instant::now() + duration;
    let (read, taken) = thread::scope(|scope| -> Result<_> {
        let topic = &compressed;
        let spawn = |n| scope.spawn(move || write_oversized(address, topic, n, oversized, until));
        let writers = Vec::from_iter((0..OVERSIZED_WRITERS).map(spawn));
        let read = read_slowly(readers, until)?;
        let taken = writers.into_iter().map(|writer| writer.join().expect("no panic"));
        Ok((read, taken.sum::<Result<usize>>()?))
    })?;
    trial.record(case, TAKEN, taken as f64);
    trial.record(case, READ, read as f64 / 1e6);
    drop(waiting);
    generator.verify()?;
    // A cache of live records would rightly stay, and hide what is not given back.
    trial.delete_all()
}

/// With the Java consumer's sizes.
fn fetch_all(topic: &Topic) -> FetchRequest {
    let request = topic.fetch_request((0..topic.partitions).map(|partition| (partition, 0)));
    request.with_min_bytes(1).with_max_bytes(50 << 20)
}

/// Sends requests with a batch for each of this writer's partitions. Returns the batches accepted.
fn write_oversized(
    address: SocketAddr,
    topic: &Topic,
    writer: i32,
    batch: &Bytes,
    until: Instant,
) -> Result<usize> {
    let partitions = (writer..topic.partitions).step_by(OVERSIZED_WRITERS as usize);
    let request = topic.produce_request(partitions.map(|partition| (partition, batch.clone())));
    let (mut connection, mut taken) = (Connection::open(address)?, 0);
    while Instant::now() < until {
        interrupt::check()?;
        for result in &connection.call(9, &request)?.responses[0].partition_responses {
            match ResponseError::try_from_code(result.error_code) {
                None => taken += 1,
                Some(error) if error.is_retriable() => {}
                Some(error) => return Err(error.into()),
            }
        }
    }
    Ok(taken)
}

/// Returns once the first has a reply, which the other clients might otherwise keep from starting.
fn start_readers(address: SocketAddr, backlog: &Topic) -> Result<Vec<TcpStream>> {
    let requests = encode_request(12, 0, &fetch_all(backlog))?.repeat(5);
    let mut readers: Vec<TcpStream> = Vec::new();
    for _ in 0..SLOW_READERS {
        readers.push_mut(connect_narrowly(address)?).write_all(&requests)?;
        readers[0].set_read_timeout(Some(HANG_TIMEOUT))?;
        readers[0].peek(&mut [0]).context("waiting for a slow reader's first reply")?;
    }
    Ok(readers)
}

/// Each reader takes its replies at up to 1.6 MB/s. Returns the bytes that all of them got.
fn read_slowly(mut readers: Vec<TcpStream>, until: Instant) -> Result<usize> {
    readers.iter().try_for_each(|reader| reader.set_nonblocking(true))?;
    let (mut buffer, mut read) = ([0; 16 << 10], 0);
    while Instant::now() < until {
        // A node may disconnect a slow reader to get its memory back.
        readers.retain_mut(|reader| match reader.read(&mut buffer) {
            Ok(count) => {
                read += count;
                count > 0
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        interrupt::sleep(Duration::from_millis(10))?;
    }
    Ok(read)
}
