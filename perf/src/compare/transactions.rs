//! Small transactions, with everything that they write flushed.

use anyhow::Result;

use super::trial::Trial;
use crate::load::Transactors;
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtLeastTimes;

const CASE: &str = "transactions, flushed";
const RATE: Metric = Metric::new("commits/s", &[AtLeastTimes(2.0, Kafka)]);
const LATENCY: Metric = Metric::new("ms from begin to commit, median", &[]);

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let topic = trial.topic(16);
    trial.admin.create(&topic)?;
    let mut transactors = Transactors::new(trial.cluster.addresses()[0], &topic, 64)?;
    if trial.subject == Kafka {
        // Unflushed transactions come faster, and so warm the JVM sooner.
        trial.warm(|limit| transactors.run(limit.duration))?;
        for name in [&topic.name, "__transaction_state"] {
            trial.admin.alter(name, &[("flush.messages", "1")])?;
        }
    }
    trial.warm(|limit| transactors.run(limit.duration))?;
    for _ in 0..trial.options.repeats {
        let sample = trial.sample(CASE, |limit| transactors.run(limit.duration))?;
        let outcome = sample.outcome;
        let rate = outcome.requests as f64 / outcome.elapsed.as_secs_f64();
        trial.record(CASE, RATE, rate);
        trial.record(CASE, LATENCY, outcome.latency_at(0.5).as_secs_f64() * 1e3);
    }
    transactors.verify()?;
    trial.delete(&topic)
}
