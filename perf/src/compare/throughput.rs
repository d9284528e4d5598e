//! Workloads that produce as fast as the broker allows.

use anyhow::Result;

use super::Tier;
use super::trial::{Sample, Trial};
use crate::load::Shape;
use crate::report::Metric;
use crate::report::Subject::{Fio, Kafka};
use crate::report::Target::AtLeastTimes;

pub(super) struct Throughput {
    pub(super) name: &'static str,
    pub(super) partitions: i32,
    pub(super) shape: Shape,
    flushed: &'static [Figure],
    cached: &'static [Figure],
}

type Figure = (Metric, fn(&Sample) -> f64);

pub(super) const DISK_RATE: Metric = Metric::new("MB/s", &[AtLeastTimes(0.75, Fio)]);

const RATE: Figure = (Metric::new("MB/s", &[]), megabytes_a_second);
const RATE_TO_DISK: Figure = (Metric::new("MB/s until on disk", &[]), |sample| {
    megabytes(sample) / sample.cpu.elapsed.as_secs_f64()
});
const EFFICIENCY: Figure = (
    Metric::new("MB per broker CPU-second", &[AtLeastTimes(1.5, Kafka)]),
    |sample| megabytes(sample) / sample.cpu.brokers().as_secs_f64(),
);
const REQUESTS: Figure = (
    Metric::new("requests/s", &[AtLeastTimes(3.0, Kafka)]),
    |sample| sample.outcome.requests as f64 / sample.outcome.elapsed.as_secs_f64(),
);

fn megabytes(sample: &Sample) -> f64 {
    sample.outcome.bytes as f64 / 1e6
}

fn megabytes_a_second(sample: &Sample) -> f64 {
    megabytes(sample) / sample.outcome.elapsed.as_secs_f64()
}

pub(super) const BULK: Throughput = Throughput {
    name: "bulk",
    partitions: 16,
    shape: Shape {
        producers: 16,
        partitions_per_producer: 1,
        record_size: 1024,
        records_per_batch: 128,
        batches_per_request: 1,
        in_flight: 5,
        rate: None,
    },
    flushed: &[(DISK_RATE, megabytes_a_second), EFFICIENCY],
    cached: &[(DISK_RATE, megabytes_a_second), RATE_TO_DISK, EFFICIENCY],
};

pub(super) const REPLICATED: Throughput = Throughput {
    name: "replicated",
    flushed: &[RATE, EFFICIENCY],
    cached: &[RATE, RATE_TO_DISK, EFFICIENCY],
    ..BULK
};

pub(super) const SMALL: Throughput = Throughput {
    name: "small",
    partitions: 16,
    shape: Shape {
        producers: 64,
        record_size: 200,
        records_per_batch: 1,
        ..BULK.shape
    },
    flushed: &[REQUESTS],
    cached: &[REQUESTS],
};

pub(super) const WIDE: Throughput = Throughput {
    name: "wide",
    partitions: 1000,
    shape: Shape {
        partitions_per_producer: 1000,
        records_per_batch: 4,
        batches_per_request: 16,
        ..BULK.shape
    },
    flushed: &[(
        Metric::new("MB/s", &[AtLeastTimes(3.0, Kafka)]),
        megabytes_a_second,
    )],
    cached: &[RATE, RATE_TO_DISK],
};

impl Throughput {
    pub(super) fn run(&self, trial: &mut Trial<'_>) -> Result<()> {
        let options = trial.options;
        let shape = Shape {
            in_flight: options.in_flight,
            ..self.shape
        };
        for &tier in &options.tiers {
            let case = tier.case(self.name);
            let figures = match tier {
                Tier::Flushed => self.flushed,
                Tier::Cached => self.cached,
            };
            let topic = trial.topic_in(tier, self.partitions);
            let mut generator = trial.generator(topic, shape)?;
            trial.warm(|limit| generator.run(limit))?;
            for _ in 0..options.repeats {
                let sample = trial.sample(&case, |limit| generator.run(limit))?;
                for (metric, value) in figures {
                    trial.record(&case, *metric, value(&sample));
                }
            }
            generator.verify()?;
            trial.delete(generator.topic())?;
        }
        Ok(())
    }
}

/// Code is compiled once it has run often enough, so small requests warm a JVM soonest and with
/// the fewest bytes written.
pub(super) fn warm_jvm(trial: &mut Trial<'_>) -> Result<()> {
    let topic = trial.topic(SMALL.partitions);
    let shape = Shape {
        records_per_batch: 2,
        ..SMALL.shape
    };
    let mut generator = trial.generator(topic, shape)?;
    trial.warm(|limit| generator.run(limit))?;
    trial.delete(generator.topic())
}
