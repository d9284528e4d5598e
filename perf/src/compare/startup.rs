//! How soon a new node takes a record, and what it holds once it has nothing to do.

use std::time::Duration;

use anyhow::Result;
use skidway_test_kit::system::interrupt;

use super::Workload;
use super::benchmark::order;
use super::cluster_setup::ClusterSetup;
use super::comparison::Comparison;
use super::trial::Trial;
use crate::load::{Limit, Shape};
use crate::report::Metric;
use crate::report::Subject::Kafka;
use crate::report::Target::AtMostTimes;
use crate::system::usage;

const CASE: &str = "startup";
const TIME: Metric = Metric::new("ms to the first acknowledgement", &[AtMostTimes(0.05, Kafka)]);
const MEMORY: Metric = Metric::new("MB resident when idle", &[AtMostTimes(0.1, Kafka)]);
const SETTLE: Duration = Duration::from_secs(3);

/// One record, and the next not for a second.
const SHAPE: Shape = Shape { producers: 1, records_per_batch: 1, rate: Some(1), ..Shape::BULK };

pub(super) fn run(comparison: &Comparison<'_>) -> Result<()> {
    let implementations = comparison.implementations_for(Workload::Startup);
    for round in 0..comparison.options.repeats {
        for index in order(round, implementations.len()) {
            comparison.open(implementations[index], ClusterSetup::Fresh, 0)?.attempt(measure)?;
        }
    }
    Ok(())
}

fn measure(trial: &mut Trial<'_>) -> Result<()> {
    let topic = trial.topic(1);
    let mut generator = trial.generator(topic, SHAPE)?;
    generator.run(Limit::writing(1))?;
    let time = trial.cluster.launched.elapsed();
    interrupt::sleep(SETTLE)?;
    let memory = usage::resident_memory(trial.process_ids()[0])?;
    trial.record(CASE, TIME, time.as_secs_f64() * 1e3);
    trial.record(CASE, MEMORY, memory as f64 / 1e6);
    generator.verify()
}
