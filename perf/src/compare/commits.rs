//! Offset commits and small transactions, with everything that they write flushed.

use anyhow::Result;

use super::benchmark::{Benchmark, Case, Runner, Tiers};
use super::trial::Trial;
use crate::load::{Committers, Limit, Outcome, Transactors, milliseconds_at};
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtLeastTimes;

/// Warms a broker, and has Kafka flush every write to `topics` from then on.
fn warm_flushed(
    trial: &Trial<'_>,
    topics: &[&str],
    mut load: impl FnMut(Limit) -> Result<Outcome>,
) -> Result<()> {
    if trial.subject == Kafka {
        // Unflushed commits come many times faster, and so warm the JVM sooner.
        trial.warm(&mut load)?;
        for topic in topics {
            trial.admin.alter(topic, &[("flush.messages", "1")])?;
        }
    }
    trial.warm(load)
}

pub(super) struct Commits;

impl Benchmark for Commits {
    fn prepare(&self, trial: &mut Trial<'_>, _: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic(1);
        trial.admin.create(&topic)?;
        let mut committers = Committers::new(&trial.admin, &topic, 64)?;
        warm_flushed(trial, &["__consumer_offsets"], |limit| committers.run_for(limit.duration))?;
        Ok(Box::new(committers))
    }

    fn tiers(&self) -> Tiers {
        Tiers::Flushed
    }
}

impl Runner for Committers {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const RATE: Metric = Metric::new("commits/s", &[AtLeastTimes(3.0, Kafka)]);
        let sample = trial.sample(&case.name, |limit| self.run_for(limit.duration))?;
        trial.blame(&case.name, &sample.loaded);
        trial.record(&case.name, RATE, sample.outcome.requests_a_second());
        Ok(())
    }

    fn finish(&mut self, trial: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.verify(&trial.admin)
    }
}

pub(super) struct Transactions;

impl Benchmark for Transactions {
    fn prepare(&self, trial: &mut Trial<'_>, _: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic(16);
        trial.admin.create(&topic)?;
        let mut transactors = Transactors::new(trial.cluster.addresses[0], &topic, 64)?;
        let topics = [&*topic.name, "__transaction_state"];
        warm_flushed(trial, &topics, |limit| transactors.run_for(limit.duration))?;
        Ok(Box::new(transactors))
    }

    fn tiers(&self) -> Tiers {
        Tiers::Flushed
    }
}

impl Runner for Transactors {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const RATE: Metric = Metric::new("commits/s", &[AtLeastTimes(2.0, Kafka)]);
        const LATENCY: Metric = Metric::new("ms from begin to commit, median", &[]);
        let sample = trial.sample(&case.name, |limit| self.run_for(limit.duration))?;
        trial.blame(&case.name, &sample.loaded);
        trial.record(&case.name, RATE, sample.outcome.requests_a_second());
        trial.record(&case.name, LATENCY, milliseconds_at(&sample.outcome.latency, 0.5));
        Ok(())
    }

    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.verify()
    }
}
