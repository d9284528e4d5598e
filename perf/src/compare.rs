//! Runs workloads on Skidway and on Kafka in turn.
//!
//! A [`Workload`] names the *stage* that it needs: a cluster set up in some way. A *trial* is one
//! broker's cluster on a stage. Most workloads are *contests*: both brokers are up and take turns,
//! and the contests of a stage share its clusters, so that Kafka starts and warms once for them all.

mod arena;
mod backlog;
mod commits;
mod contest;
mod crowd;
mod faults;
mod fio;
mod footprint;
mod java;
mod latency;
mod lifecycle;
mod options;
mod retention;
mod scaling;
mod stage;
mod startup;
mod sweep;
mod tail;
mod throughput;
mod transactions;
mod trial;
mod tuning;
mod workload;

use anyhow::Result;

pub use options::{Broker, Options, Tier, seconds, setting};
pub use sweep::sweep;
pub use workload::Workload;

use crate::report::Report;
use arena::Arena;
use skidway_test_kit::system::interrupt;
use workload::Plan;

/// Runs the comparison, showing its progress on standard error and saving the report as it grows.
/// A workload that fails is listed in the report, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let arena = Arena::new(options)?;
    let mut waiting = options.selected();
    while let Some(&first) = waiting.first()
        && interrupt::check().is_ok()
    {
        match first.plan() {
            Plan::Contest(stage, _) => {
                let shares_stage = |it: &mut Workload| matches!(it.plan(), Plan::Contest(other, _) if other == stage);
                let workloads = Vec::from_iter(waiting.extract_if(.., shares_stage));
                contest::hold_all(&arena, &workloads);
            }
            Plan::Solo(stage, workload) => {
                for contender in arena.contenders_of(waiting.remove(0)) {
                    let result = arena
                        .open(contender, stage, 0)
                        .and_then(|mut trial| trial.attempt(workload));
                    arena.conclude(&format!("{first} on {}", contender.subject()), result);
                }
            }
            Plan::Free(workload) => {
                arena.conclude(&waiting.remove(0).to_string(), workload(&arena));
            }
        }
    }
    arena.finish()
}
