//! Small transactions, with everything that they write flushed.

use anyhow::Result;

use super::benchmark::{Benchmark, Case, Runner};
use super::trial::Trial;
use crate::load::{Transactors, milliseconds_at};
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtLeastTimes;

const RATE: Metric = Metric::new("commits/s", &[AtLeastTimes(2.0, Kafka)]);
const LATENCY: Metric = Metric::new("ms from begin to commit, median", &[]);

pub(super) struct Transactions;

impl Benchmark for Transactions {
    fn prepare(&self, trial: &mut Trial<'_>, _: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic(16);
        trial.admin.create(&topic)?;
        let mut transactors = Transactors::new(trial.cluster.addresses[0], &topic, 64)?;
        if trial.subject == Kafka {
            // Unflushed transactions come faster, and so warm the JVM sooner.
            trial.warm(|limit| transactors.run(limit.duration))?;
            for name in [&topic.name, "__transaction_state"] {
                trial.admin.alter(name, &[("flush.messages", "1")])?;
            }
        }
        trial.warm(|limit| transactors.run(limit.duration))?;
        Ok(Box::new(Transacting(transactors)))
    }

    fn is_always_flushed(&self) -> bool {
        true
    }
}

struct Transacting(Transactors);

impl Runner for Transacting {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        let sample = trial.sample(&case.name, |limit| self.0.run(limit.duration))?;
        trial.blame(&case.name, &sample.loaded);
        trial.record(&case.name, RATE, sample.outcome.requests_a_second());
        trial.record(&case.name, LATENCY, milliseconds_at(&sample.outcome.latency, 0.5));
        Ok(())
    }

    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        self.0.verify()
    }
}
