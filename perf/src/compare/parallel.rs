//! How a node's throughput grows with its cores, on a machine that has enough of them.

use std::time::Instant;
use std::{iter, thread};

use anyhow::Result;

use super::cluster_setup::ClusterSetup;
use super::comparison::{Comparison, Placement};
use super::throughput::{SMALL, SPREAD};
use super::trial::Trial;
use super::{Tier, Workload};
use crate::load::{Generator, Limit, Outcome, Shape};
use crate::report::Metric;

const PARTITIONS_PER_SHARD: usize = 16;
/// A load thread that is busier than this may be what limits the rate.
const BUSY: f64 = 0.85;

/// Each has this many producers for each shard.
const LOADS: [(&str, Shape); 4] = [
    ("small, a partition each", SMALL.shape),
    ("small, 16 partitions each", Shape { partitions_per_producer: 16, ..SMALL.shape }),
    ("small, shard-aware", Shape { shard_aware: true, ..SMALL.shape }),
    ("16 KiB batches", Shape { partitions_per_producer: 16, ..SPREAD.shape }),
];

const REQUESTS: Metric = Metric::new("requests/s", &[]);
const RATE: Metric = Metric::new("MB/s acknowledged", &[]);
const BROKER_CPUS: Metric = Metric::new("CPUs that the broker used", &[]);
const SPEED_UP: Metric = Metric::new("rate against one shard", &[]);

pub(super) fn run(comparison: &Comparison<'_>) -> Result<()> {
    let Placement { all, brokers, load } = &comparison.placement;
    let [all, brokers, load] = [all, brokers, load].map(|cpus| cpus.numbers().len());
    if brokers < 2 || load < brokers / 2 {
        let note = format!(
            "too few CPUs to measure parallel scaling: of {all}, the broker has {brokers} and the \
             load {load}. Give the broker two or more with --cpus, and leave half as many to the load"
        );
        comparison.announce(&note);
        comparison.report().note(note);
    }
    for shards in shard_counts(brokers) {
        for build in comparison.implementations_for(Workload::Parallel) {
            let mut trial = comparison.open(build, ClusterSetup::CoreEach { shards }, 0)?;
            for &tier in &comparison.options.tiers {
                for named in LOADS {
                    trial.attempt(|trial| measure(trial, tier, named, shards, load.min(shards)))?;
                    comparison.save();
                }
            }
        }
    }
    Ok(())
}

/// The powers of two below `cpus`, and then `cpus`.
fn shard_counts(cpus: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(1), move |&shards| (shards < cpus).then(|| cpus.min(2 * shards)))
}

/// The load grows with the shards. Each thread writes its part of it to a topic of its own.
fn measure(
    trial: &mut Trial<'_>,
    tier: Tier,
    (name, shape): (&str, Shape),
    shards: usize,
    threads: usize,
) -> Result<()> {
    let case_at = |shards| format!("parallel, {tier}: {name}, shards: {shards}");
    let case = &case_at(shards);
    let share = |for_each_shard: usize| (for_each_shard * shards).div_ceil(threads);
    let in_flight = trial.options.in_flight;
    let shape = Shape { producers: share(shape.producers), in_flight, ..shape };
    let mut generators = Vec::new();
    for _ in 0..threads {
        let topic = trial.topic_in(tier, share(PARTITIONS_PER_SHARD) as i32);
        generators.push(trial.generator(topic, shape)?);
    }
    let limit = trial.options.limit();
    let limit = Limit { bytes: limit.bytes / threads as u64, ..limit };
    // The first run is the warm-up.
    on_threads(&mut generators, |generator| generator.run(limit))?;
    for _ in 0..trial.options.repeats {
        let sample = trial.meter(|| {
            let start = Instant::now();
            let outcomes = on_threads(&mut generators, |generator| generator.run(limit))?;
            Ok((outcomes, start.elapsed().as_secs_f64()))
        })?;
        let ((outcomes, seconds), cpu) = (sample.outcome, sample.loaded);
        let total = |part: fn(&Outcome) -> u64| outcomes.iter().map(part).sum::<u64>() as f64;
        trial.record(case, REQUESTS, total(|it| it.requests) / seconds);
        trial.record(case, RATE, total(|it| it.bytes) / 1e6 / seconds);
        trial.record(case, BROKER_CPUS, cpu.share(cpu.processes));
        trial.note_doubts(case, &cpu);
        if cpu.share(cpu.harness) > BUSY * threads as f64 {
            trial.note(case, "the load's threads were busy, so the broker may be able to do more");
        }
        if shape.shard_aware && total(|it| it.misplaced) > 0.0 {
            trial.note(case, "some shard-aware requests crossed shards");
        }
    }
    trial.record(case, SPEED_UP, trial.median(case, RATE)? / trial.median(&case_at(1), RATE)?);
    on_threads(&mut generators, |generator| generator.verify())?;
    trial.delete_all()
}

fn on_threads<T: Send>(
    generators: &mut [Generator],
    action: impl Fn(&mut Generator) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(generators.iter_mut().map(|it| scope.spawn(|| action(it))));
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_double_and_end_at_the_number_of_cpus() {
        let counts = [1, 4, 12].map(|cpus| Vec::from_iter(shard_counts(cpus)));
        assert_eq!(counts, [&[1][..], &[1, 2, 4], &[1, 2, 4, 8, 12]]);
    }
}
