//! What a request costs Skidway as it gets more shards, partitions, connections or data.

use anyhow::{Result, ensure};

use super::benchmark::order;
use super::cluster_setup::ClusterSetup;
use super::comparison::Comparison;
use super::throughput::SMALL;
use super::trial::Trial;
use super::{Tier, Workload};
use crate::load::{Generator, Limit, Shape};
use crate::report::{Metric, Subject};

const PORTS_OF_A_NODE: u16 = 3;

const COST: Metric = Metric::new("broker CPU µs a request", &[]);
const RATE: Metric = Metric::new("requests/s", &[]);
const RELATIVE: Metric = Metric::new("CPU against the first of these", &[]);

/// A node of its own, and its load.
#[derive(Clone, Copy)]
struct Variant {
    name: &'static str,
    setup: ClusterSetup,
    partitions: i32,
    shape: Shape,
    /// Bytes that the partitions hold beforehand.
    stored: u64,
}

pub(super) fn shards(comparison: &Comparison<'_>) -> Result<()> {
    let one = Variant {
        name: "one shard",
        setup: ClusterSetup::OneShard,
        partitions: SMALL.partitions,
        shape: SMALL.shape,
        stored: 0,
    };
    let stock = Variant { name: "two shards, stock client", setup: ClusterSetup::TwoShards, ..one };
    let mut aware = stock;
    (aware.name, aware.shape.shard_aware) = ("two shards, shard-aware client", true);
    let apart =
        Variant { name: "two nodes with a shard each", setup: ClusterSetup::TwoNodes, ..one };
    if comparison.placement.brokers.last_two().is_none() {
        let note = "one of two shards shares its CPU with the load, so their rate says little";
        comparison.report().note(note.into());
    }
    // `apart` takes the ports of two, so it comes last.
    compare(comparison, Workload::Shards, &[one, stock, aware, apart])
}

/// The load is as fast as the node allows: at a fixed pace, larger batches of work would hide a cost.
pub(super) fn growth(comparison: &Comparison<'_>) -> Result<()> {
    let base = Variant {
        name: "100 partitions and connections",
        setup: ClusterSetup::Fresh,
        partitions: 100,
        shape: Shape { producers: 100, ..SMALL.shape },
        stored: comparison.options.limit().bytes / 4,
    };
    let [mut wide, mut many_clients, mut deep] = [base; 3];
    (wide.name, wide.partitions) = ("10× the partitions", 1000);
    wide.shape.partitions_per_producer = 10;
    (many_clients.name, many_clients.shape.producers) = ("10× the connections", 1000);
    (deep.name, deep.stored) = ("10× the data", 10 * base.stored);
    compare(comparison, Workload::Growth, &[base, wide, many_clients, deep])
}

fn compare(comparison: &Comparison<'_>, workload: Workload, variants: &[Variant]) -> Result<()> {
    let Some(&skidway) = comparison.implementations_for(workload).first() else {
        return Ok(());
    };
    for &tier in &comparison.options.tiers {
        let mut running = Vec::new();
        for (variant, index) in variants.iter().zip(0..) {
            let mut trial = comparison.open(skidway, variant.setup, index * PORTS_OF_A_NODE)?;
            let generator = trial.attempt(|trial| variant.prepare(trial, tier))?;
            running.push((format!("{workload}, {tier}: {}", variant.name), generator, trial));
        }
        for round in 0..comparison.options.repeats {
            let mut costs = vec![0.0; running.len()];
            for index in order(round, running.len()) {
                let (case, generator, trial) = &mut running[index];
                costs[index] =
                    trial.attempt(|trial| variants[index].run(trial, case, generator))?;
            }
            for ((case, ..), cost) in running.iter().zip(&costs).skip(1) {
                comparison.record(case, RELATIVE, Subject::Skidway, cost / costs[0]);
            }
            comparison.save();
        }
        for (_, generator, trial) in &mut running {
            trial.attempt(|_| generator.verify())?;
        }
    }
    Ok(())
}

impl Variant {
    fn prepare(&self, trial: &mut Trial<'_>, tier: Tier) -> Result<Generator> {
        let mut topic = trial.topic_in(tier, self.partitions);
        topic.replicas = 1;
        let filling = Shape {
            producers: 4,
            partitions_per_producer: self.partitions as usize / 4,
            ..Shape::BULK
        };
        trial.generator(topic.clone(), filling)?.run(Limit::writing(self.stored))?;
        let mut generator = Generator::appending(trial.admin.clone(), topic, self.shape)?;
        trial.warm(|limit| generator.run(limit))?;
        Ok(generator)
    }

    /// Returns the cost of a request.
    fn run(&self, trial: &Trial<'_>, case: &str, generator: &mut Generator) -> Result<f64> {
        let sample = trial.sample(case, |limit| generator.run(limit))?;
        let (requests, misplaced) = (sample.outcome.requests, sample.outcome.misplaced);
        ensure!(
            !self.shape.shard_aware || misplaced == 0,
            "{misplaced} of {requests} shard-aware requests crossed shards"
        );
        let cost = 1e6 / sample.per_cpu_second(requests as f64);
        trial.record(case, COST, cost);
        trial.record(case, RATE, sample.outcome.requests_a_second());
        Ok(cost)
    }
}
