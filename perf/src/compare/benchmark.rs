//! Workloads in which the brokers take turns, so that a change in the machine's speed affects both.

use anyhow::Result;
use skidway_test_kit::system::interrupt;

use super::cluster_setup::{ClusterSetup, Implementation};
use super::comparison::Comparison;
use super::trial::Trial;
use super::workload::Plan;
use super::{Tier, Workload};
use crate::report::Subject;

/// Room for three nodes.
const PORTS_OF_A_CLUSTER: u16 = 9;

/// One benchmark in one tier.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) tier: Tier,
    /// Whether it is the benchmark's first, so that a JVM has yet to compile its paths.
    pub(super) is_first: bool,
}

/// The tiers in which a benchmark runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tiers {
    /// Those of `--tiers`.
    Asked,
    Flushed,
    /// Each broker's default. The case has Skidway's.
    Defaults,
}

pub(super) trait Benchmark {
    /// Readies one broker, and warms it.
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>>;

    /// Measures once what the bare disk and network could do in a broker's place.
    fn probe(&self, _: &Comparison<'_>, _: &Case) -> Result<()> {
        Ok(())
    }

    fn tiers(&self) -> Tiers {
        Tiers::Asked
    }

    /// Whether it measures appends, which cost less once Skidway's cache is full.
    fn needs_full_cache(&self) -> bool {
        true
    }
}

/// One broker's part in a benchmark. Its topics are deleted for it.
pub(super) trait Runner {
    /// Runs once, and records the figures.
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()>;

    /// Follows the last run of both brokers, and checks what was written.
    fn finish(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()>;
}

/// The indexes of `count` brokers in the order of a round. Each round reverses the one before.
pub(super) fn order(round: u32, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if round.is_multiple_of(2) { index } else { count - 1 - index })
}

/// Runs benchmarks that share a setup.
pub(super) fn run_all(comparison: &Comparison<'_>, workloads: &[Workload]) {
    let implementations = comparison.implementations_for(workloads[0]).into_iter().zip(0..);
    let mut participants =
        Vec::from_iter(implementations.map(|(implementation, index)| Participant {
            implementation,
            port_offset: index * PORTS_OF_A_CLUSTER,
            trial: None,
            runner: None,
        }));
    for workload in workloads {
        let Plan::Alternating(setup, benchmark) = workload.plan() else {
            continue;
        };
        let tiers = match benchmark.tiers() {
            Tiers::Asked => &comparison.options.tiers[..],
            Tiers::Flushed | Tiers::Defaults => &[Tier::Flushed],
        };
        for &tier in tiers {
            // Workloads that more brokers take part in come first, so this only ever removes some.
            let taking_part = comparison.implementations_for(*workload);
            participants.retain(|participant| {
                taking_part.iter().any(|it| it.subject() == participant.implementation.subject())
            });
            participants.retain_mut(|participant| {
                interrupt::check().is_ok() && participant.ensure_cluster(comparison, setup)
            });
            if !participants.is_empty() {
                let name = match benchmark.tiers() {
                    Tiers::Defaults => format!("{workload}, defaults"),
                    Tiers::Asked | Tiers::Flushed => format!("{workload}, {tier}"),
                };
                let case = Case { name, tier, is_first: tier == tiers[0] };
                run_case(comparison, benchmark, &case, &mut participants);
            }
        }
    }
}

fn run_case(
    comparison: &Comparison<'_>,
    benchmark: &dyn Benchmark,
    case: &Case,
    participants: &mut [Participant<'_>],
) {
    comparison.announce(&case.name);
    participants.iter_mut().for_each(|participant| participant.prepare(benchmark, case));
    for round in 0..comparison.options.repeats {
        for index in order(round, participants.len()) {
            participants[index].step(case, |runner, trial| runner.run(trial, case));
        }
        // The limits of the disk and the network are needed only for Skidway's targets.
        let mut running = participants.iter().filter(|it| it.runner.is_some());
        if running.any(|it| it.implementation.subject() == Subject::Skidway) {
            let probed = benchmark.probe(comparison, case);
            comparison.finish_step(&format!("the limits of {}", case.name), probed);
        }
    }
    for participant in participants.iter_mut() {
        participant.step(case, |runner, trial| runner.finish(trial, case));
    }
    participants.iter_mut().for_each(Participant::clean_up);
}

/// One broker. After a failure it sits out the rest of that case.
struct Participant<'a> {
    implementation: &'a Implementation,
    port_offset: u16,
    runner: Option<Box<dyn Runner>>,
    trial: Option<Trial<'a>>,
}

impl<'a> Participant<'a> {
    /// Starts a cluster if it has none, and returns whether it has one now.
    fn ensure_cluster(&mut self, comparison: &'a Comparison<'a>, setup: ClusterSetup) -> bool {
        if self.trial.is_none() {
            let opened = comparison.open(self.implementation, setup, self.port_offset);
            let step = format!("starting {}", self.implementation.subject());
            comparison.finish_step(&step, opened.map(|trial| self.trial = Some(trial)));
        }
        self.trial.is_some()
    }

    fn prepare(&mut self, benchmark: &dyn Benchmark, case: &Case) {
        self.runner = self.attempt(case, |trial| {
            if benchmark.needs_full_cache() {
                trial.fill_cache()?;
            }
            let runner = benchmark.prepare(trial, case)?;
            trial.ready_page_cache()?;
            Ok(runner)
        });
    }

    fn step(
        &mut self,
        case: &Case,
        step: impl FnOnce(&mut dyn Runner, &mut Trial<'_>) -> Result<()>,
    ) {
        if let Some(mut runner) = self.runner.take() {
            let done = self.attempt(case, |trial| step(&mut *runner, trial));
            self.runner = done.map(|()| runner);
        }
    }

    fn attempt<T>(
        &mut self,
        case: &Case,
        step: impl FnOnce(&mut Trial<'_>) -> Result<T>,
    ) -> Option<T> {
        let (trial, mut value) = (self.trial.as_mut()?, None);
        let result = trial.attempt(step).map(|done| value = Some(done));
        trial.comparison.finish_step(&format!("{} on {}", case.name, trial.subject), result);
        value
    }

    /// Keeps the cluster, and with it a warm JVM, if it is still in order.
    fn clean_up(&mut self) {
        self.runner = None;
        if let Some(Err(error)) = self.trial.as_mut().map(|it| it.attempt(Trial::delete_all)) {
            eprintln!("Giving up this cluster of {}: {error:#}", self.implementation.subject());
            self.trial = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_brokers_alternates() {
        let turns = (0..3).flat_map(|round| order(round, 2));
        assert_eq!(Vec::from_iter(turns), [0, 1, 1, 0, 0, 1]);
    }
}
