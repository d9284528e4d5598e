//! Runs workloads on Skidway and on Kafka in turn.
//!
//! A [`Workload`] names the cluster setup that it needs. A *trial* is one broker's cluster in that
//! setup. Most workloads are *benchmarks*, in which both brokers are up and take turns. Benchmarks
//! with the same setup share their clusters, so that Kafka starts and warms up only once.

mod backlog;
mod behind;
mod benchmark;
mod cluster_setup;
mod commits;
mod comparison;
mod crowd;
mod faults;
mod fio;
mod footprint;
mod java;
mod latency;
mod lifecycle;
mod locality;
mod memory;
mod metadata;
mod options;
mod parallel;
mod retention;
mod scaling;
mod startup;
mod sweep;
mod tail;
mod throughput;
mod trial;
mod tuning;
mod watched;
mod workload;

use anyhow::Result;

pub use options::{Broker, Options, Tier, seconds, setting};
pub use sweep::sweep;
pub use workload::Workload;

use crate::report::Report;
use comparison::Comparison;
use skidway_test_kit::system::interrupt;
use workload::Plan;

/// Runs the comparison, showing its progress on standard error and saving the report as it grows.
/// A workload that fails is listed in the report, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let comparison = Comparison::new(options)?;
    let mut waiting = options.selected();
    while let Some(&first) = waiting.first()
        && interrupt::check().is_ok()
    {
        match first.plan() {
            Plan::Alternating(setup, _) => {
                let shares_setup = |it: &mut Workload| matches!(it.plan(), Plan::Alternating(other, _) if other == setup);
                let workloads = Vec::from_iter(waiting.extract_if(.., shares_setup));
                benchmark::run_all(&comparison, &workloads);
            }
            Plan::Solo(setup, workload) => {
                for implementation in comparison.implementations_for(waiting.remove(0)) {
                    let result = comparison
                        .open(implementation, setup, 0)
                        .and_then(|mut trial| trial.attempt(workload));
                    comparison
                        .finish_step(&format!("{first} on {}", implementation.subject()), result);
                }
            }
            Plan::Free(workload) => {
                comparison.finish_step(&waiting.remove(0).to_string(), workload(&comparison));
            }
        }
    }
    comparison.finish()
}
