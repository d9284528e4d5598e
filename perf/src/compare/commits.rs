//! Offset commits, each of them flushed.

use anyhow::Result;

use super::benchmark::{Benchmark, Case, Runner};
use super::trial::Trial;
use crate::load::Committers;
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtLeastTimes;

const RATE: Metric = Metric::new("commits/s", &[AtLeastTimes(3.0, Kafka)]);

pub(super) struct Commits;

impl Benchmark for Commits {
    fn prepare(&self, trial: &mut Trial<'_>, _: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic(1);
        trial.admin.create(&topic)?;
        let mut committers = Committers::new(&trial.admin, &topic, 64)?;
        if trial.subject == Kafka {
            // Unflushed commits come many times faster, and so warm the JVM sooner.
            trial.warm(|limit| committers.run(limit.duration))?;
            trial.admin.alter("__consumer_offsets", &[("flush.messages", "1")])?;
        }
        trial.warm(|limit| committers.run(limit.duration))?;
        Ok(Box::new(Committing(committers)))
    }

    fn is_always_flushed(&self) -> bool {
        true
    }
}

struct Committing(Committers);

impl Runner for Committing {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        let sample = trial.sample(&case.name, |limit| self.0.run(limit.duration))?;
        trial.blame(&case.name, &sample.loaded);
        trial.record(&case.name, RATE, sample.outcome.requests_a_second());
        Ok(())
    }

    fn finish(&mut self, trial: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.0.verify(&trial.admin)
    }
}
