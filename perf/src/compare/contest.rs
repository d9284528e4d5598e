//! Workloads in which the brokers take turns, so that a change in the machine's mood falls on both.

use anyhow::Result;
use skidway_test_kit::system::interrupt;

use super::arena::Arena;
use super::stage::{Contender, Stage};
use super::trial::Trial;
use super::workload::Plan;
use super::{Tier, Workload};
use crate::report::Subject;

/// Room for three nodes.
const PORTS_OF_A_CLUSTER: u16 = 9;

/// One contest in one tier.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) tier: Tier,
}

pub(super) trait Contest {
    /// Readies one broker, and warms it.
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>>;

    /// Measures once what the bare disk and network could do in a broker's place.
    fn probe(&self, _: &Arena<'_>, _: &Case) -> Result<()> {
        Ok(())
    }

    /// Whether it runs only flushed, whatever tiers were asked for.
    fn is_always_flushed(&self) -> bool {
        false
    }
}

/// One broker's part in a contest. Its topics are deleted for it.
pub(super) trait Runner {
    /// Runs once, and records the figures.
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()>;

    /// Follows the last run of both brokers, and checks what was written.
    fn finish(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()>;
}

/// The indexes of `count` rivals in the order of a round. Each round reverses the one before.
pub(super) fn order(round: u32, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| {
        if round.is_multiple_of(2) {
            index
        } else {
            count - 1 - index
        }
    })
}

/// Holds contests that share a stage.
pub(super) fn hold_all(arena: &Arena<'_>, workloads: &[Workload]) {
    let contenders = arena.contenders_of(workloads[0]).into_iter().zip(0..);
    let mut sides = Vec::from_iter(contenders.map(|(contender, index)| Side {
        contender,
        port_offset: index * PORTS_OF_A_CLUSTER,
        trial: None,
        runner: None,
    }));
    for workload in workloads {
        let Plan::Contest(stage, contest) = workload.plan() else {
            continue;
        };
        let is_flushed = contest.is_always_flushed();
        for &tier in if is_flushed {
            &[Tier::Flushed][..]
        } else {
            &arena.options.tiers
        } {
            // Those with the most brokers come first.
            let taking_part = arena.contenders_of(*workload);
            sides.retain(|side| {
                (taking_part.iter()).any(|it| it.subject() == side.contender.subject())
            });
            sides
                .retain_mut(|side| interrupt::check().is_ok() && side.ensure_cluster(arena, stage));
            if !sides.is_empty() {
                let name = format!("{workload}, {tier}");
                hold(arena, contest, &Case { name, tier }, &mut sides);
            }
        }
    }
}

fn hold(arena: &Arena<'_>, contest: &dyn Contest, case: &Case, sides: &mut [Side<'_>]) {
    arena.announce(&case.name);
    sides
        .iter_mut()
        .for_each(|side| side.prepare(contest, case));
    for round in 0..arena.options.repeats {
        for index in order(round, sides.len()) {
            sides[index].step(case, |runner, trial| runner.run(trial, case));
        }
        // The machine's limits are there to judge Skidway by.
        let is_ours = |side: &Side<'_>| side.contender.subject() == Subject::Skidway;
        if sides
            .iter()
            .any(|side| is_ours(side) && side.runner.is_some())
        {
            arena.conclude(
                &format!("the limits of {}", case.name),
                contest.probe(arena, case),
            );
        }
    }
    for side in sides.iter_mut() {
        side.step(case, |runner, trial| runner.finish(trial, case));
    }
    sides.iter_mut().for_each(Side::tidy);
}

/// One broker. After a failure it sits out the rest of that case.
struct Side<'a> {
    contender: &'a Contender,
    port_offset: u16,
    runner: Option<Box<dyn Runner>>,
    trial: Option<Trial<'a>>,
}

impl<'a> Side<'a> {
    /// Says whether it has a cluster.
    fn ensure_cluster(&mut self, arena: &'a Arena<'a>, stage: Stage) -> bool {
        if self.trial.is_none() {
            let opened = arena.open(self.contender, stage, self.port_offset);
            let step = format!("starting {}", self.contender.subject());
            arena.conclude(&step, opened.map(|trial| self.trial = Some(trial)));
        }
        self.trial.is_some()
    }

    fn prepare(&mut self, contest: &dyn Contest, case: &Case) {
        self.runner = self.attempt(case, |trial| {
            let runner = contest.prepare(trial, case)?;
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
        (trial.arena).conclude(&format!("{} on {}", case.name, trial.subject), result);
        value
    }

    /// Keeps the cluster, and with it a warm JVM, if it is still in order.
    fn tidy(&mut self) {
        self.runner = None;
        if let Some(Err(error)) = self.trial.as_mut().map(|it| it.attempt(Trial::delete_all)) {
            eprintln!(
                "Giving up this cluster of {}: {error:#}",
                self.contender.subject()
            );
            self.trial = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_always_goes_first() {
        let turns = (0..3).flat_map(|round| order(round, 2));
        assert_eq!(Vec::from_iter(turns), [0, 1, 1, 0, 0, 1]);
    }
}
