//! Consumers that catch up from the disk, and what that costs a producer.

use std::time::Duration;

use anyhow::Result;

use super::benchmark::{Benchmark, Case, Runner};
use super::comparison::Comparison;
use super::throughput::BULK;
use super::trial::Trial;
use super::{Tier, fio};
use crate::load::{Generator, Limit, Shape, loopback_rate, milliseconds_at};
use crate::report::Metric;
use crate::report::Subject::{Fio, Kafka, Loopback};
use crate::report::Target::{AtLeastTimes, AtMost};
use crate::system::{disk, usage};

const CONSUMERS: i32 = 4;

/// 8 MB/s, at a rate of flushes that Kafka keeps up with on about half of its core.
pub(super) const BYSTANDER: Shape = Shape { records_per_batch: 8, rate: Some(1000), ..Shape::BULK };

const RATE: Metric = Metric::new("MB/s drained", &[AtLeastTimes(1.0, Kafka)]);

pub(super) struct Backlog;

impl Benchmark for Backlog {
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic_in(Tier::Cached, BULK.partitions);
        let mut backlog = trial.generator(topic, Shape::BULK)?;
        backlog.run(Limit::writing(trial.options.limit().bytes))?;
        let topic = trial.topic_in(case.tier, BULK.partitions);
        let mut bystander = trial.generator(topic, BYSTANDER)?;
        trial.warm(|_| Ok(bystander.run_during(|| backlog.drain(CONSUMERS, None))?.0))?;
        Ok(Box::new(Draining { backlog, bystander }))
    }

    fn needs_full_cache(&self) -> bool {
        false
    }

    fn probe(&self, comparison: &Comparison<'_>, case: &Case) -> Result<()> {
        let megabytes = Shape::BULK.batch_bytes() as f64 / 1e6;
        let batches = fio::read_rate(comparison)? / Shape::BULK.encoded_batch_size() as f64;
        comparison.record(&case.name, RATE, Fio, batches * megabytes);
        let time = comparison.options.seconds / 2;
        let batches = loopback_rate(&Shape::BULK, &comparison.placement.brokers, time)?;
        comparison.record(&case.name, RATE, Loopback, batches * megabytes);
        Ok(())
    }
}

struct Draining {
    backlog: Generator,
    bystander: Generator,
}

impl Draining {
    /// Skidway's cache is in its process, and Kafka's is the page cache.
    fn evict(&mut self, trial: &mut Trial<'_>) -> Result<()> {
        if trial.subject != Kafka {
            let node = trial.cluster.try_node(1)?;
            node.try_stop()?;
            node.try_spawn()?;
            trial.cluster.wait_until_serving()?;
            trial.admin.wait_until_in_sync(self.backlog.topic())?;
        }
        trial.sync()?;
        disk::evict(trial.directory(), 0);
        // Emptying either cache must not count against the producer.
        self.bystander.run(Limit::lasting(Duration::from_millis(500)))?;
        Ok(())
    }
}

impl Runner for Draining {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const PACED: Metric = Metric::new("MB/s drained, with a limit", &[]);
        const COLD: Metric = Metric::new("% read from the disk", &[]);
        const QUIET: Metric = Metric::new("produce p99 when quiet, ms", &[]);
        const DISTURBED: Metric = Metric::new("produce p99 meanwhile, ms", &[]);
        const GROWTH: Metric = Metric::new("p99 meanwhile against quiet", &[AtMost(3.0)]);
        const TYPICAL: Metric = Metric::new("produce p50 meanwhile, ms", &[]);
        const LATE: Metric = Metric::new("the generator's own delay meanwhile, p99, ms", &[]);
        let case = &case.name;
        self.evict(trial)?;
        let quiet = trial.sample(case, |limit| self.bystander.run(limit))?.outcome;
        let node = trial.process_ids()[0];
        let before = usage::bytes_read(node)?;
        let drain = || self.backlog.drain(CONSUMERS, trial.options.backlog_rate);
        let sample = trial.meter(|| self.bystander.run_during(drain))?;
        let from_disk = (usage::bytes_read(node)? - before) as f64;
        trial.note_doubts(case, &sample.loaded);
        trial.blame(case, &sample.loaded);
        let (disturbed, drained) = sample.outcome;
        trial.record(case, TYPICAL, milliseconds_at(&disturbed.latency, 0.5));
        trial.record(case, LATE, milliseconds_at(&disturbed.lateness, 0.99));
        let [quiet, disturbed] = [quiet, disturbed].map(|it| milliseconds_at(&it.latency, 0.99));
        let bytes = drained.bytes as f64;
        let rate = if trial.options.backlog_rate.is_some() { PACED } else { RATE };
        trial.record(case, rate, bytes / 1e6 / drained.elapsed.as_secs_f64());
        trial.record(case, COLD, 100.0 * from_disk / bytes);
        if from_disk < 0.9 * bytes {
            trial.note(case, "part of the backlog came from a cache, which flatters it");
        }
        trial.record(case, QUIET, quiet);
        trial.record(case, DISTURBED, disturbed);
        trial.record(case, GROWTH, disturbed / quiet);
        Ok(())
    }

    /// Nothing is left to check, since each drain has checked the backlog.
    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.bystander.verify()
    }
}
