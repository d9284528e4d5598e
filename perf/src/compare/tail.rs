//! Consumers that keep up with a steady producer.

use anyhow::Result;

use super::benchmark::{Benchmark, Case, Runner};
use super::throughput::BULK;
use super::trial::Trial;
use crate::load::{Generator, Shape, milliseconds_at};
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtLeastTimes;

const CONSUMERS: usize = 4;

/// 105 MB/s, which Kafka can take and give out four times on one core, even flushed.
const SHAPE: Shape = Shape { rate: Some(800), consumers: CONSUMERS, ..Shape::BULK };

pub(super) struct Tail;

impl Benchmark for Tail {
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic_in(case.tier, BULK.partitions);
        let mut generator = trial.generator(topic, SHAPE)?;
        trial.warm(|limit| generator.run(limit))?;
        Ok(Box::new(Following(generator)))
    }
}

struct Following(Generator);

impl Runner for Following {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const RATE: Metric = Metric::new("MB/s read", &[]);
        const WHOLE: Metric =
            Metric::new("MB read per broker CPU-second", &[AtLeastTimes(1.0, Kafka)]);
        const READING: Metric = Metric::new("broker CPU ms that reading a GB adds", &[]);
        const LAG: Metric = Metric::new("produce to consume p99, ms", &[]);
        let (generator, case) = (&mut self.0, &case.name);
        // The same writes with no consumers, so that cheap writing cannot hide costly reading.
        generator.set_consumers(0);
        let unread = trial.sample(case, |limit| generator.run(limit))?;
        generator.set_consumers(CONSUMERS);
        let sample = trial.sample(case, |limit| generator.run(limit))?;
        let consumed = &sample.outcome.consumed;
        let megabytes = consumed.bytes as f64 / 1e6;
        let writing =
            sample.outcome.bytes as f64 / unread.per_cpu_second(unread.outcome.bytes as f64);
        let reading = sample.cpu.brokers().as_secs_f64() - writing;
        trial.record(case, RATE, megabytes / consumed.elapsed.as_secs_f64());
        trial.record(case, WHOLE, sample.per_cpu_second(megabytes));
        trial.record(case, READING, reading * 1e6 / megabytes);
        trial.record(case, LAG, milliseconds_at(&consumed.latency, 0.99));
        Ok(())
    }

    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.0.verify()
    }
}
