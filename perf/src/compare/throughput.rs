//! Workloads that produce as fast as the broker allows.

use anyhow::{Context, Result};
use skidway_test_kit::client::Admin;

use super::benchmark::{Benchmark, Case, Runner, Tiers};
use super::comparison::Comparison;
use super::trial::{Sample, Trial};
use super::{Options, Tier, fio};
use crate::load::{Compression, Generator, Shape, loopback_rate};
use crate::report::Subject::{Fio, Kafka, Loopback, Skidway};
use crate::report::Target::{AtLeastTimes, PortableAtLeastTimes};
use crate::report::{Metric, Target};

/// Skidway writes a smaller batch twice: to its journal, and later to its segment.
const JOURNALED_BELOW: usize = 32 << 10;
const WARM_UP_RECORDS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Throughput {
    pub(super) partitions: i32,
    pub(super) shape: Shape,
    is_encrypted: bool,
    tiers: Tiers,
    /// If the first figure has a target that the machine caps: what one batch adds to that figure.
    batch_worth: Option<f64>,
    flushed: &'static [Figure],
    cached: &'static [Figure],
}

type Figure = (Metric, fn(&Sample) -> f64);

const fn rate(targets: &'static [Target]) -> Figure {
    (Metric::new("MB/s acknowledged", targets), |sample| sample.outcome.megabytes_a_second())
}

const fn rate_to_disk(targets: &'static [Target]) -> Figure {
    (Metric::new("MB/s until on disk", targets), |sample| {
        let draining = sample.cpu.elapsed - sample.loaded.elapsed;
        megabytes(sample) / (sample.outcome.elapsed + draining).as_secs_f64()
    })
}

const NEAR_URING: Target = PortableAtLeastTimes(0.6, Skidway);
const AHEAD_OF_KAFKA: Target = PortableAtLeastTimes(1.0, Kafka);

const RATE_TO_DISK: Figure = rate_to_disk(&[]);
const NEAR_THE_DISK: Figure = rate_to_disk(&[AtLeastTimes(0.9, Fio)]);

const fn efficiency(targets: &'static [Target]) -> Figure {
    (Metric::new("MB per broker CPU-second", targets), |sample| {
        sample.per_cpu_second(megabytes(sample))
    })
}

const fn requests(targets: &'static [Target]) -> Figure {
    (Metric::new("requests/s", targets), |sample| sample.outcome.requests_a_second())
}

const fn keyed_records(targets: &'static [Target]) -> Figure {
    (Metric::new("records/s", targets), |sample| {
        sample.outcome.megabytes_a_second() * 1e6 / KEYED_VALUE as f64
    })
}

fn megabytes(sample: &Sample) -> f64 {
    sample.outcome.bytes as f64 / 1e6
}

impl Throughput {
    const fn in_both_tiers(self, figures: &'static [Figure]) -> Self {
        Self { flushed: figures, cached: figures, ..self }
    }

    const fn compressed(mut self, compression: Compression) -> Self {
        self.shape.compression = compression;
        self
    }
}

const BULK_FOR_LESS: Throughput = Throughput { batch_worth: None, ..BULK }.in_both_tiers(&[
    rate(&[]),
    RATE_TO_DISK,
    efficiency(&[AtLeastTimes(1.5, Kafka)]),
]);

const BULK_RATE: Figure = rate(&[NEAR_URING, AHEAD_OF_KAFKA]);

pub(super) const BULK: Throughput = Throughput {
    partitions: 16,
    shape: Shape::BULK,
    is_encrypted: false,
    tiers: Tiers::Asked,
    batch_worth: Some((Shape::BULK.record_size * Shape::BULK.records_per_batch) as f64 / 1e6),
    flushed: &[
        BULK_RATE,
        NEAR_THE_DISK,
        efficiency(&[AtLeastTimes(2.5, Kafka), NEAR_URING, AHEAD_OF_KAFKA]),
    ],
    cached: &[
        BULK_RATE,
        NEAR_THE_DISK,
        efficiency(&[AtLeastTimes(4.0, Kafka), NEAR_URING, AHEAD_OF_KAFKA]),
    ],
};

pub(super) const LZ4: Throughput = BULK_FOR_LESS.compressed(Compression::Lz4);
pub(super) const ZSTD: Throughput = BULK_FOR_LESS.compressed(Compression::Zstd);

pub(super) const TLS: Throughput = Throughput { is_encrypted: true, ..BULK_FOR_LESS };

pub(super) const REPLICATED: Throughput = BULK_FOR_LESS.in_both_tiers(&[
    rate(&[]),
    RATE_TO_DISK,
    efficiency(&[AtLeastTimes(2.0, Kafka)]),
]);

pub(super) const SMALL: Throughput = Throughput {
    shape: Shape { producers: 64, record_size: 200, records_per_batch: 1, ..Shape::BULK },
    batch_worth: Some(1.0),
    flushed: &[requests(&[AtLeastTimes(5.0, Kafka), NEAR_URING, AHEAD_OF_KAFKA])],
    cached: &[requests(&[AtLeastTimes(12.0, Kafka), NEAR_URING, AHEAD_OF_KAFKA])],
    ..BULK
};

/// Fifteen records of 1 KiB fill the Java producer's default `batch.size`.
pub(super) const SPREAD: Throughput = Throughput {
    partitions: 64,
    shape: Shape {
        partitions_per_producer: 64,
        records_per_batch: 15,
        batches_per_request: 16,
        ..Shape::BULK
    },
    tiers: Tiers::Defaults,
    ..BULK_FOR_LESS
}
.in_both_tiers(&[rate(&[]), RATE_TO_DISK, efficiency(&[AtLeastTimes(4.0, Kafka)])]);

const KEYED_VALUE: usize = 200;

/// Keys scatter a producer's records, so that each is alone in its batch.
pub(super) const KEYED: Throughput = Throughput {
    partitions: 1000,
    shape: Shape {
        producers: 100,
        partitions_per_producer: 1000,
        key_size: 16,
        record_size: KEYED_VALUE,
        batches_per_request: 16,
        ..SMALL.shape
    },
    flushed: &[keyed_records(&[AtLeastTimes(5.0, Kafka)])],
    cached: &[keyed_records(&[AtLeastTimes(2.0, Kafka)])],
    ..SMALL
};

pub(super) const WIDE: Throughput = Throughput {
    partitions: 1000,
    shape: Shape {
        partitions_per_producer: 1000,
        records_per_batch: 4,
        batches_per_request: 16,
        ..Shape::BULK
    },
    flushed: &[rate(&[AtLeastTimes(3.0, Kafka)])],
    cached: &[rate(&[]), RATE_TO_DISK],
    ..BULK_FOR_LESS
};

impl Throughput {
    fn figures(&self, tier: Tier) -> &'static [Figure] {
        match tier {
            Tier::Flushed => self.flushed,
            Tier::Cached => self.cached,
        }
    }

    /// The figure by which Skidway is compared with Kafka.
    pub(super) fn headline(&self, tier: Tier) -> Metric {
        let figures = self.figures(tier);
        figures[figures.len() - 1].0
    }

    fn shape(&self, options: &Options) -> Shape {
        Shape { in_flight: options.in_flight, ..self.shape }
    }

    /// Large batches would fill the disk before a JVM had seen enough of them to compile their
    /// path, so small ones go down it first.
    fn warm_with_small_batches(&self, trial: &mut Trial<'_>, admin: &Admin) -> Result<()> {
        let shape = Shape { records_per_batch: WARM_UP_RECORDS, ..self.shape };
        let mut generator = Generator::new(admin.clone(), trial.topic(self.partitions), shape)?;
        trial.warm(|limit| generator.run(limit))
    }
}

impl Benchmark for Throughput {
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>> {
        let admin = if self.is_encrypted {
            trial.tls.clone().context("the node has no port with TLS")?
        } else {
            trial.admin.clone()
        };
        let shape = self.shape(trial.options);
        let is_new_to_the_jvm = trial.subject == Kafka && case.is_first;
        if is_new_to_the_jvm && shape.records_per_batch > WARM_UP_RECORDS {
            self.warm_with_small_batches(trial, &admin)?;
        }
        if shape.compression != Compression::None {
            let ratio = shape.batch_bytes() as f64 / shape.encoded_batch_size() as f64;
            let note = format!("{:?} shrinks the values {ratio:.2}-fold", shape.compression);
            trial.comparison.report().note(note.to_lowercase());
        }
        let topic = match self.tiers {
            Tiers::Defaults => trial.topic(self.partitions),
            Tiers::Asked | Tiers::Flushed => trial.topic_in(case.tier, self.partitions),
        };
        let mut generator = Generator::new(admin, topic, shape)?;
        trial.warm(|limit| generator.run(limit))?;
        let figures = self.figures(case.tier);
        Ok(Box::new(Producing { generator, figures }))
    }

    fn tiers(&self) -> Tiers {
        self.tiers
    }

    fn probe(&self, comparison: &Comparison<'_>, case: &Case) -> Result<()> {
        const PLAIN: Metric = Metric::new("MB/s, a write for each batch", &[]);
        let Some(worth) = self.batch_worth else {
            return Ok(());
        };
        let (shape, metric) = (self.shape(comparison.options), self.figures(case.tier)[0].0);
        let size = shape.encoded_batch_size();
        let writes = if size < JOURNALED_BELOW { 2.0 } else { 1.0 };
        let of_disk = |bytes_a_second: f64| bytes_a_second / writes / size as f64 * worth;
        let best = fio::write_rate(comparison, case.tier, fio::WriteMode::Joined)?;
        comparison.record(&case.name, metric, Fio, of_disk(best));
        if size >= JOURNALED_BELOW {
            let durable = match case.tier {
                Tier::Flushed => best,
                Tier::Cached => {
                    fio::write_rate(comparison, case.tier, fio::WriteMode::JoinedThenFlushed)?
                }
            };
            comparison.record(&case.name, NEAR_THE_DISK.0, Fio, of_disk(durable));
            let plain = fio::write_rate(comparison, case.tier, fio::WriteMode::Plain)?;
            comparison.record(&case.name, PLAIN, Fio, of_disk(plain));
        }
        let batches =
            loopback_rate(&shape, &comparison.placement.brokers, comparison.options.seconds / 2)?;
        comparison.record(&case.name, metric, Loopback, batches * worth);
        Ok(())
    }
}

struct Producing {
    generator: Generator,
    figures: &'static [Figure],
}

impl Runner for Producing {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const DEFAULTS: &str = "replicated, default against default";
        let sample = trial.sample(&case.name, |limit| self.generator.run(limit))?;
        trial.blame(&case.name, &sample.loaded);
        let is_default = case.tier.setting(trial.subject).is_none();
        for (metric, value) in self.figures {
            trial.record(&case.name, *metric, value(&sample));
            if is_default && self.generator.topic().replicas == 3 {
                trial.record(DEFAULTS, Metric::new(metric.name, &[]), value(&sample));
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.generator.verify()
    }
}
