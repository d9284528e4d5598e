//! A consumer that is far behind, on a broker that has the memory to cache all that it missed.

use std::time::Duration;

use anyhow::Result;
use skidway_test_kit::system::interrupt;

use super::Broker;
use super::benchmark::{Benchmark, Case, Runner, Tiers};
use super::java::Tools;
use super::throughput::BULK;
use super::trial::Trial;
use crate::load::{Generator, Limit, Shape};
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::{AtLeastTimes, AtMost};
use crate::system::usage;

const LAG: u64 = 1_000_000_000;
/// A shard publishes its disk counters twice a second.
const COUNTER_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Behind;

#[derive(Clone, Copy)]
enum Consumer {
    Generator,
    KafkasTool,
}

impl Benchmark for Behind {
    fn prepare(&self, trial: &mut Trial<'_>, _: &Case) -> Result<Box<dyn Runner>> {
        let consumers: &[_] = match trial.options.only {
            Some(Broker::Skidway) => &[Consumer::Generator],
            Some(Broker::Kafka) | None => &[Consumer::Generator, Consumer::KafkasTool],
        };
        let topic = trial.topic(BULK.partitions);
        let shape = Shape { records_per_batch: 4, consumers: 1, ..BULK.shape };
        let mut generator = trial.generator(topic, shape)?;
        trial.warm(|limit| generator.run(limit))?;
        // The tool's first group makes the broker create its topic for offsets.
        for consumer in consumers {
            let (generator, bytes) = write(trial, 1_000_000)?;
            consumer.read(trial, &generator, bytes)?;
        }
        trial.delete_all()?;
        Ok(Box::new(CatchingUp { consumers, counted_before: counted_disk_reads(trial)? }))
    }

    fn tiers(&self) -> Tiers {
        Tiers::Defaults
    }

    fn needs_full_cache(&self) -> bool {
        false
    }
}

/// Fills a new topic, and returns its writer and the bytes written.
fn write(trial: &mut Trial<'_>, bytes: u64) -> Result<(Generator, u64)> {
    let topic = trial.topic(BULK.partitions);
    let mut generator = trial.generator(topic, BULK.shape)?;
    let written = trial.meter(|| generator.run(Limit::writing(bytes)))?.outcome;
    Ok((generator, written.bytes))
}

/// The bytes of batches that Skidway says it has read from disk. Kafka has no such counter.
fn counted_disk_reads(trial: &Trial<'_>) -> Result<Option<f64>> {
    if trial.subject == Kafka {
        return Ok(None);
    }
    interrupt::sleep(COUNTER_DELAY)?;
    trial.counter("skidway_disk_read_bytes_total").map(Some)
}

impl Consumer {
    fn read(self, trial: &Trial<'_>, writer: &Generator, bytes: u64) -> Result<()> {
        match self {
            Self::Generator => writer.drain(1, None).map(drop),
            Self::KafkasTool => Tools::new(bytes)?.read(trial, writer.topic()).map(drop),
        }
    }

    fn efficiency(self) -> Metric {
        let name = match self {
            Self::Generator => "MB read per broker CPU-second",
            Self::KafkasTool => "MB read per broker CPU-second, ConsumerPerformance",
        };
        Metric::new(name, &[AtLeastTimes(1.0, Kafka)])
    }
}

struct CatchingUp {
    consumers: &'static [Consumer],
    counted_before: Option<f64>,
}

impl Runner for CatchingUp {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const BEHIND: Metric = Metric::new("MB behind", &[]);
        const COLD: Metric = Metric::new("% read from the disk", &[]);
        let node = trial.process_ids()[0];
        for consumer in self.consumers {
            // Each reads a topic of its own, or the first would fill the cache for the second.
            let (generator, bytes) = write(trial, LAG.min(trial.options.limit().bytes))?;
            let before = usage::bytes_read(node)?;
            let sample = trial.meter_as_is(|| consumer.read(trial, &generator, bytes))?;
            let from_disk = (usage::bytes_read(node)? - before) as f64;
            let megabytes = bytes as f64 / 1e6;
            trial.record(&case.name, BEHIND, megabytes);
            trial.record(&case.name, COLD, 100.0 * from_disk / bytes as f64);
            trial.record(&case.name, consumer.efficiency(), sample.per_cpu_second(megabytes));
            trial.delete(generator.topic())?;
        }
        Ok(())
    }

    fn finish(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const COUNTED: Metric =
            Metric::new("MB of batches from the disk, all runs", &[AtMost(0.0)]);
        if let Some((before, after)) = self.counted_before.zip(counted_disk_reads(trial)?) {
            trial.record(&case.name, COUNTED, (after - before) / 1e6);
        }
        Ok(())
    }
}
