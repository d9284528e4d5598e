//! What clients see when nodes die, freeze or restart, and that they see nothing when none does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skidway_test_kit::Node;
use skidway_test_kit::client::{Admin, Routes, Topic, retry};
use skidway_test_kit::system::{Signal, interrupt};

use super::throughput::{BULK, SMALL};
use super::trial::Trial;
use crate::load::{Limit, Outcome, Shape};
use crate::report::Subject::Kafka;
use crate::report::Target::{AtMost, AtMostTimes};
use crate::report::{Metric, Target};

const PARTITIONS: i32 = 12;
const PROMPTLY: &[Target] = &[AtMost(2.5), AtMostTimes(0.25, Kafka)];

/// A record for each partition every 20 ms.
const STEADY: Shape = Shape {
    producers: 1,
    partitions_per_producer: PARTITIONS as usize,
    batches_per_request: PARTITIONS as usize,
    rate: Some(50 * PARTITIONS as u32),
    ..SMALL.shape
};

#[derive(Clone, Copy)]
enum Victim {
    Leader,
    LeaderAndController,
}

const VICTIMS: [(&str, Victim); 2] =
    [("a leader", Victim::Leader), ("a leader and controller", Victim::LeaderAndController)];

/// One leader of a topic that is under steady load.
struct Failover<'a> {
    victim: &'a mut Node,
    topic: &'a Topic,
    survivors: Admin,
}

impl Failover<'_> {
    fn wait_for_new_leaders(&self) -> Result<()> {
        let victim = self.victim.id();
        retry(|| {
            let routes = self.survivors.routes(self.topic)?;
            let mut leaders = routes.partitions.values().map(|partition| partition.leader);
            let have_moved = leaders.all(|leader| leader >= 0 && leader != victim);
            ensure!(have_moved, "node {victim} was not replaced as leader");
            Ok(())
        })
    }
}

/// Runs `fault` on a leader under load, starts the node again if it is dead, and checks the records.
fn with_fault<T>(
    trial: &mut Trial<'_>,
    kind: Victim,
    fault: impl FnOnce(Failover<'_>) -> Result<T>,
) -> Result<(Outcome, T)> {
    // A new topic has leaders on every node at once.
    let topic = &trial.topic(PARTITIONS);
    let mut generator = trial.generator(topic.clone(), STEADY)?;
    // Of a random length, so that the fault falls anywhere between two heartbeats.
    generator.run(Limit::lasting(Duration::from_millis(fastrand::u64(1000..2000))))?;
    let (controller, _) = trial.admin.active_controller()?;
    let routes = trial.admin.routes(topic)?;
    let mut leaders = routes.partitions.values().map(|partition| partition.leader);
    let victim = match kind {
        Victim::Leader => leaders.find(|leader| *leader != controller),
        Victim::LeaderAndController => leaders.find(|leader| *leader == controller),
    };
    let victim = victim.context("the new topic's leaders are not spread over the nodes")?;
    let others = trial.cluster.nodes.iter().filter(|node| node.id() != victim);
    let survivors = Admin::new(others.map(Node::address).collect());
    let victim = trial.cluster.try_node(victim)?;
    let measured = generator.run_during(|| {
        interrupt::sleep(Duration::from_millis(200))?;
        fault(Failover { victim, topic, survivors })
    })?;
    if victim.process_id().is_none() {
        victim.try_spawn()?;
    }
    trial.cluster.wait_until_serving()?;
    trial.admin.wait_until_in_sync(topic)?;
    generator.verify()?;
    trial.admin.delete(topic)?;
    Ok(measured)
}

pub(super) fn failover(trial: &mut Trial<'_>) -> Result<()> {
    const GAP: Metric = Metric::new("s without an acknowledgement", PROMPTLY);
    for (whom, kind) in VICTIMS {
        for _ in 0..trial.options.repeats {
            let (outcome, ()) = with_fault(trial, kind, |failover| {
                failover.victim.try_kill()?;
                failover.wait_for_new_leaders()
            })?;
            trial.record(&format!("kill -9 of {whom}"), GAP, outcome.longest_gap.as_secs_f64());
        }
    }
    Ok(())
}

pub(super) fn freeze(trial: &mut Trial<'_>) -> Result<()> {
    const TIME: Metric = Metric::new("s to new leaders in the metadata", PROMPTLY);
    for (whom, kind) in VICTIMS {
        for _ in 0..trial.options.repeats {
            let (_, time) = with_fault(trial, kind, |failover| {
                failover.victim.try_signal(Signal::Stop)?;
                let start = Instant::now();
                failover.wait_for_new_leaders()?;
                let time = start.elapsed();
                failover.victim.try_signal(Signal::Continue)?;
                Ok(time)
            })?;
            trial.record(&format!("SIGSTOP of {whom}"), TIME, time.as_secs_f64());
        }
    }
    Ok(())
}

/// A produce that fails makes the whole workload fail.
pub(super) fn rolling_restart(trial: &mut Trial<'_>) -> Result<()> {
    const CASE: &str = "rolling restart";
    const GAP: Metric = Metric::new("s without an acknowledgement", &[]);
    const RETRIES: Metric = Metric::new("batches retried (none failed)", &[]);
    let shape =
        Shape { producers: 4, record_size: 1024, records_per_batch: 4, rate: Some(2400), ..STEADY };
    let topic = trial.topic(PARTITIONS);
    let mut generator = trial.generator(topic.clone(), shape)?;
    let ids: Vec<_> = trial.cluster.nodes.iter().map(|node| node.id()).collect();
    let (outcome, ()) = generator.run_during(|| {
        for id in ids {
            interrupt::sleep(Duration::from_secs(1))?;
            let node = trial.cluster.try_node(id)?;
            node.try_stop()?;
            node.try_spawn()?;
            trial.cluster.wait_until_serving()?;
            trial.admin.wait_until_in_sync(&topic)?;
        }
        Ok(())
    })?;
    generator.verify()?;
    trial.record(CASE, GAP, outcome.longest_gap.as_secs_f64());
    trial.record(CASE, RETRIES, outcome.retries as f64);
    trial.admin.delete(&topic)
}

pub(super) fn soak(trial: &mut Trial<'_>) -> Result<()> {
    const NONE: &[Target] = &[AtMost(0.0)];
    let length = trial.options.soak_seconds;
    let case = format!("full load for {length:?}");
    let topic = trial
        .topic(BULK.partitions)
        .set("segment.bytes", "67108864")
        .set("retention.bytes", "67108864");
    let mut generator = trial.generator(topic.clone(), BULK.shape)?;
    let admin = trial.admin.clone();
    let epochs =
        |routes: Routes| -> i32 { routes.partitions.values().map(|p| p.leader_epoch).sum() };
    let first_epochs = epochs(admin.routes(&topic)?);
    let (_, first_term) = admin.active_controller()?;
    let (outcome, degraded) = generator.run_during(|| {
        let (start, mut degraded) = (Instant::now(), 0);
        while start.elapsed() < length {
            interrupt::sleep(Duration::from_secs(1))?;
            trial.cluster.check()?;
            let routes = retry(|| admin.routes(&topic))?;
            degraded += u32::from(routes.partitions.values().any(|state| !state.is_in_sync));
        }
        Ok(degraded)
    })?;
    let new_leaders = epochs(retry(|| admin.routes(&topic))?) - first_epochs;
    let elections = admin.active_controller()?.1 - first_term;
    for (name, targets, value) in [
        ("changes of leader", NONE, new_leaders.into()),
        ("controller elections", NONE, elections.into()),
        ("s with a replica out of sync", NONE, degraded.into()),
        ("s without an acknowledgement", &[], outcome.longest_gap.as_secs_f64()),
        ("MB/s", &[], outcome.megabytes_a_second()),
    ] {
        trial.record(&case, Metric::new(name, targets), value);
    }
    generator.verify()
}
