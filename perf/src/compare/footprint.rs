//! What a node takes when idle or holding many partitions, and how soon it is back after a crash.

use std::time::{Duration, Instant};

use anyhow::Result;
use skidway_test_kit::client::retry;
use skidway_test_kit::system::interrupt;

use super::cluster_setup::{CONFINED_MEMORY_MIB, CONFINED_OPEN_FILES};
use super::throughput::{BULK, WIDE};
use super::trial::Trial;
use crate::load::{Generator, Limit, Shape};
use crate::report::Metric;
use crate::report::Target::AtMost;
use crate::system::usage;

/// Long enough for the last flushes and checkpoints of whatever came before.
const SETTLE: Duration = Duration::from_secs(5);

pub(super) fn idle(trial: &mut Trial<'_>) -> Result<()> {
    const CPU: Metric = Metric::new("% of a core", &[AtMost(1.0)]);
    const MEMORY: Metric = Metric::new("MB resident", &[AtMost(64.0)]);
    watch_idle(trial, "idle", CPU, MEMORY)
}

pub(super) fn idle_cluster(trial: &mut Trial<'_>) -> Result<()> {
    const CPU: Metric = Metric::new("% of a core, busiest node", &[AtMost(3.0)]);
    const MEMORY: Metric = Metric::new("MB resident, largest node", &[]);
    let (mut generator, once_each) = writer_of_all(trial, 3000)?;
    generator.run(once_each)?;
    generator.verify()?;
    watch_idle(trial, "3,000 idle partitions", CPU, MEMORY)?;
    trial.delete(generator.topic())
}

fn watch_idle(trial: &mut Trial<'_>, case: &str, cpu: Metric, memory: Metric) -> Result<()> {
    let nodes = trial.process_ids();
    let read = || -> Result<Vec<_>> { nodes.iter().map(|id| usage::cpu_time(*id)).collect() };
    interrupt::sleep(SETTLE)?;
    for _ in 0..trial.options.repeats {
        let (start, before) = (Instant::now(), read()?);
        interrupt::sleep(trial.options.seconds)?;
        let spent = read()?.into_iter().zip(before).map(|(now, then)| now - then);
        let busiest = spent.max().unwrap_or_default();
        trial.record(case, cpu, 100.0 * busiest.div_duration_f64(start.elapsed()));
    }
    let mut largest = 0;
    for &id in &nodes {
        largest = largest.max(usage::resident_memory(id)?);
    }
    trial.record(case, memory, largest as f64 / 1e6);
    Ok(())
}

/// A producer for a new topic, and the limit at which it has written to every partition.
pub(super) fn writer_of_all(trial: &mut Trial<'_>, partitions: i32) -> Result<(Generator, Limit)> {
    let shape = Shape {
        producers: 1,
        partitions_per_producer: partitions as usize,
        batches_per_request: 100,
        ..WIDE.shape
    };
    // Twice as much, since some leaders get ahead of others.
    let bytes = 2 * partitions as u64 * shape.batch_bytes();
    let topic = trial.topic(partitions);
    Ok((trial.generator(topic, shape)?, Limit::writing(bytes)))
}

pub(super) fn partitions(trial: &mut Trial<'_>) -> Result<()> {
    const CASE: &str = "10,000 partitions";
    const RATE: Metric = Metric::new("MB/s in 4 KiB batches", &[]);
    const MEMORY: Metric = Metric::new("peak MiB resident", &[AtMost(CONFINED_MEMORY_MIB as f64)]);
    const FILES: Metric = Metric::new("peak open files", &[AtMost(CONFINED_OPEN_FILES as f64)]);
    let node = trial.process_ids()[0];
    let (mut generator, once_each) = writer_of_all(trial, 10_000)?;
    generator.run(once_each)?;
    let mut files = 0;
    for _ in 0..trial.options.repeats {
        let (outcome, ()) = generator.run_during(|| {
            let start = Instant::now();
            while start.elapsed() < trial.options.seconds {
                files = files.max(usage::open_files(node)?);
                interrupt::sleep(Duration::from_millis(50))?;
            }
            Ok(())
        })?;
        trial.record(CASE, RATE, outcome.megabytes_a_second());
    }
    generator.verify()?;
    files = files.max(usage::open_files(node)?);
    trial.record(CASE, MEMORY, usage::peak_mebibytes(node)?);
    trial.record(CASE, FILES, files as f64);
    Ok(())
}

pub(super) fn recovery(trial: &mut Trial<'_>) -> Result<()> {
    const CASE: &str = "recovery";
    const SIZES: [(u64, Metric); 2] = [
        (1_000_000_000, Metric::new("s to serve, 1 GB stored", &[])),
        (10_000_000_000, Metric::new("s to serve, 10 GB stored", &[])),
    ];
    const GROWTH: Metric = Metric::new("10 GB against 1 GB", &[AtMost(1.5)]);
    for (bytes, metric) in SIZES {
        let topic = trial.topic(BULK.partitions);
        let mut generator = trial.generator(topic, BULK.shape)?;
        generator.run(Limit::writing(bytes))?;
        for _ in 0..trial.options.repeats {
            let time = crash_under_load(trial, &mut generator)?.as_secs_f64();
            trial.record(CASE, metric, time);
        }
        generator.verify()?;
        trial.delete(generator.topic())?;
    }
    let [small, large] = SIZES.map(|(_, metric)| trial.median(CASE, metric));
    trial.record(CASE, GROWTH, large? / small?);
    Ok(())
}

/// Returns the time from the restart until every partition tells its end offset.
fn crash_under_load(trial: &mut Trial<'_>, generator: &mut Generator) -> Result<Duration> {
    let topic = generator.topic().clone();
    let node = trial.cluster.try_node(1)?;
    let admin = &trial.admin;
    let (_, time) = generator.run_during(|| {
        interrupt::sleep(Duration::from_millis(150))?;
        node.try_kill()?;
        let start = Instant::now();
        node.try_spawn()?;
        retry(|| admin.end_offsets(&topic))?;
        Ok(start.elapsed())
    })?;
    Ok(time)
}
