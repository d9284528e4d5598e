//! What a request costs Skidway as it gets more shards, partitions, connections or data.

use anyhow::{Result, ensure};

use super::benchmark::order;
use super::cluster_setup::ClusterSetup;
use super::comparison::Comparison;
use super::throughput::SMALL;
use super::trial::Trial;
use super::{Tier, Workload};
use crate::load::{Generator, Limit, Shape};
use crate::report::Target::AtMost;
use crate::report::{Metric, Target};

const PORTS_OF_A_NODE: u16 = 3;
const PORTS_OF_A_BUILD: u16 = 6 * PORTS_OF_A_NODE;

const COST: Metric = Metric::new("broker CPU µs a request", &[]);
const RATE: Metric = Metric::new("requests/s", &[]);
const RELATIVE: &[Ratio] = &[(Metric::new("CPU against the first of these", &[]), 0)];

/// A variant's cost, divided by that of the variant with this index.
type Ratio = (Metric, usize);

/// A node of its own, and its load.
#[derive(Clone, Copy)]
struct Variant {
    name: &'static str,
    setup: ClusterSetup,
    partitions: i32,
    shape: Shape,
    /// Bytes that the partitions hold beforehand.
    stored: u64,
    ratios: &'static [Ratio],
}

pub(super) fn shards(comparison: &Comparison<'_>) -> Result<()> {
    let one = Variant {
        name: "one shard",
        setup: ClusterSetup::OneCore { shards: 1 },
        partitions: SMALL.partitions,
        shape: SMALL.shape,
        stored: 0,
        ratios: &[],
    };
    let stock = Variant {
        name: "two shards, stock client",
        setup: ClusterSetup::TwoShards,
        ratios: RELATIVE,
        ..one
    };
    let mut aware = stock;
    (aware.name, aware.shape.shard_aware) = ("two shards, shard-aware client", true);
    let apart =
        Variant { name: "two nodes with a shard each", setup: ClusterSetup::TwoNodes, ..stock };
    if comparison.placement.brokers.last_two().is_none() {
        let note = "one of two shards shares its CPU with the load, so their rate says little";
        comparison.report().note(note.into());
    }
    // `apart` takes the ports of two, so it comes last.
    compare(comparison, Workload::Shards, &[one, stock, aware, apart])
}

/// With all shards on one core, any cost beyond one shard's comes from having more of them.
pub(super) fn one_core(comparison: &Comparison<'_>) -> Result<()> {
    const PARTITIONS: i32 = 64;
    const fn against_one(targets: &'static [Target]) -> Ratio {
        (Metric::new("CPU against one shard", targets), 0)
    }
    const fn against_aware(index: usize, targets: &'static [Target]) -> Ratio {
        (Metric::new("CPU against a shard-aware client", targets), index)
    }
    const SHOWN: Ratio = against_one(&[]);
    const JUDGED: Ratio = against_one(&[AtMost(2.5)]);
    const LONE_AT_16: &[Ratio] = &[JUDGED, against_aware(2, &[AtMost(1.2)])];
    const LONE_AT_64: &[Ratio] = &[SHOWN, against_aware(4, &[])];
    let variant = |name, shards, shape, ratios| Variant {
        name,
        setup: ClusterSetup::OneCore { shards },
        partitions: PARTITIONS,
        shape,
        stored: 0,
        ratios,
    };
    let lone = SMALL.shape;
    let aware = Shape { shard_aware: true, ..lone };
    let all = Shape { partitions_per_producer: PARTITIONS as usize, ..lone };
    let one_partition_each = [
        variant("1 shard, a partition each", 1, lone, &[][..]),
        variant("16 shards, a partition each", 16, lone, LONE_AT_16),
        variant("16 shards, shard-aware", 16, aware, &[SHOWN]),
        variant("64 shards, a partition each", 64, lone, LONE_AT_64),
        variant("64 shards, shard-aware", 64, aware, &[SHOWN]),
    ];
    compare(comparison, Workload::OneCore, &one_partition_each)?;
    let all_partitions_each = [
        variant("1 shard, all partitions each", 1, all, &[]),
        variant("16 shards, all partitions each", 16, all, &[JUDGED]),
        variant("64 shards, all partitions each", 64, all, &[SHOWN]),
    ];
    compare(comparison, Workload::OneCore, &all_partitions_each)
}

/// The load is as fast as the node allows: at a fixed pace, larger batches of work would hide a cost.
pub(super) fn growth(comparison: &Comparison<'_>) -> Result<()> {
    let base = Variant {
        name: "100 partitions and connections",
        setup: ClusterSetup::Fresh,
        partitions: 100,
        shape: Shape { producers: 100, ..SMALL.shape },
        stored: comparison.options.limit().bytes / 4,
        ratios: &[],
    };
    let [mut wide, mut many_clients, mut deep] = [Variant { ratios: RELATIVE, ..base }; 3];
    (wide.name, wide.partitions) = ("10× the partitions", 1000);
    wide.shape.partitions_per_producer = 10;
    (many_clients.name, many_clients.shape.producers) = ("10× the connections", 1000);
    (deep.name, deep.stored) = ("10× the data", 10 * base.stored);
    compare(comparison, Workload::Growth, &[base, wide, many_clients, deep])
}

fn compare(comparison: &Comparison<'_>, workload: Workload, variants: &[Variant]) -> Result<()> {
    let builds = comparison.implementations_for(workload);
    for &tier in &comparison.options.tiers {
        let cases = variants.iter().map(|variant| format!("{workload}, {tier}: {}", variant.name));
        let cases = Vec::from_iter(cases);
        let mut running = Vec::new();
        for (build, first_port) in builds.iter().zip([0, PORTS_OF_A_BUILD]) {
            for (variant, index) in variants.iter().zip(0..) {
                let port = first_port + index * PORTS_OF_A_NODE;
                let mut trial = comparison.open(build, variant.setup, port)?;
                running.push((trial.attempt(|trial| variant.prepare(trial, tier))?, trial));
            }
        }
        for round in 0..comparison.options.repeats {
            let mut costs = vec![0.0; running.len()];
            for index in order(round, running.len()) {
                let ((generator, trial), index_in_build) =
                    (&mut running[index], index % cases.len());
                let (variant, case) = (&variants[index_in_build], &cases[index_in_build]);
                costs[index] = trial.attempt(|trial| variant.run(trial, case, generator))?;
            }
            for (build, costs) in builds.iter().zip(costs.chunks(cases.len())) {
                for ((variant, case), cost) in variants.iter().zip(&cases).zip(costs) {
                    for &(metric, other) in variant.ratios {
                        comparison.record(case, metric, build.subject(), cost / costs[other]);
                    }
                }
            }
            comparison.save();
        }
        for (generator, trial) in &mut running {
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
        if self.shape.shard_aware && misplaced > 0 {
            let crossed = format!("{misplaced} of {requests} shard-aware requests crossed shards");
            // The generator asks where the partitions are only when it connects.
            ensure!(
                trial.counter("skidway_moved_replicas_total").is_ok_and(|it| it > 0.0),
                crossed
            );
            trial.note(case, &format!("{crossed}, because replicas moved"));
        }
        let cost = 1e6 / sample.per_cpu_second(requests as f64);
        trial.record(case, COST, cost);
        trial.record(case, RATE, sample.outcome.requests_a_second());
        Ok(cost)
    }
}
