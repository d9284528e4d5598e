//! What clients see when nodes die, freeze or restart, and that they see nothing when none does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skidway_test_kit::client::{Admin, Routes, Topic, retry};
use skidway_test_kit::system::{Signal, interrupt};

use super::throughput::{BULK, SMALL};
use super::trial::Trial;
use crate::load::{Generator, Limit, Shape};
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

/// A topic under steady load, and one of its leaders.
struct Failover {
    generator: Generator,
    victim: i32,
    survivors: Admin,
}

impl Failover {
    /// Each has a new topic, since that has leaders on every node at once.
    fn new(trial: &mut Trial<'_>, kind: Victim) -> Result<Self> {
        let topic = trial.topic(PARTITIONS);
        let mut generator = trial.generator(topic, STEADY)?;
        // Of a random length, so that the fault falls anywhere between two heartbeats.
        let duration = Duration::from_millis(fastrand::u64(1000..2000));
        generator.run(Limit { duration, ..Limit::NONE })?;
        let (controller, _) = trial.admin.active_controller()?;
        let routes = trial.admin.routes(generator.topic())?;
        let mut leaders = routes.partitions.values().map(|partition| partition.leader);
        let victim = match kind {
            Victim::Leader => leaders.find(|leader| *leader != controller),
            Victim::LeaderAndController => leaders.find(|leader| *leader == controller),
        };
        let victim = victim.context("the new topic's leaders are not spread over the nodes")?;
        let others = trial.cluster.nodes.iter().filter(|node| node.id() != victim);
        Ok(Self {
            generator,
            victim,
            survivors: Admin::new(others.map(|node| node.address()).collect()),
        })
    }

    fn finish(self, trial: &mut Trial<'_>) -> Result<()> {
        trial.cluster.wait_until_serving()?;
        trial.admin.wait_until_in_sync(self.generator.topic())?;
        self.generator.verify()?;
        trial.admin.delete(self.generator.topic())
    }
}

fn wait_for_new_leaders(survivors: &Admin, topic: &Topic, victim: i32) -> Result<()> {
    retry(|| {
        let routes = survivors.routes(topic)?;
        let mut leaders = routes.partitions.values().map(|partition| partition.leader);
        let have_moved = leaders.all(|leader| leader >= 0 && leader != victim);
        ensure!(have_moved, "node {victim} was not replaced as leader");
        Ok(())
    })
}

pub(super) fn failover(trial: &mut Trial<'_>) -> Result<()> {
    const GAP: Metric = Metric::new("s without an acknowledgement", PROMPTLY);
    for (case, kind) in [
        ("kill -9 of a leader", Victim::Leader),
        ("kill -9 of a leader and controller", Victim::LeaderAndController),
    ] {
        for _ in 0..trial.options.repeats {
            let mut failover = Failover::new(trial, kind)?;
            let topic = failover.generator.topic().clone();
            let node = trial.cluster.try_node(failover.victim)?;
            let (outcome, ()) = failover.generator.run_during(|| {
                interrupt::sleep(Duration::from_millis(200))?;
                node.try_kill()?;
                wait_for_new_leaders(&failover.survivors, &topic, failover.victim)
            })?;
            node.try_spawn()?;
            failover.finish(trial)?;
            trial.record(case, GAP, outcome.longest_gap.as_secs_f64());
        }
    }
    Ok(())
}

pub(super) fn freeze(trial: &mut Trial<'_>) -> Result<()> {
    const TIME: Metric = Metric::new("s to new leaders in the metadata", PROMPTLY);
    for (case, kind) in [
        ("SIGSTOP of a leader", Victim::Leader),
        ("SIGSTOP of a leader and controller", Victim::LeaderAndController),
    ] {
        for _ in 0..trial.options.repeats {
            let mut failover = Failover::new(trial, kind)?;
            let topic = failover.generator.topic().clone();
            let node = trial.cluster.try_node(failover.victim)?;
            let (_, time) = failover.generator.run_during(|| {
                interrupt::sleep(Duration::from_millis(200))?;
                node.try_signal(Signal::Stop)?;
                let start = Instant::now();
                wait_for_new_leaders(&failover.survivors, &topic, failover.victim)?;
                let time = start.elapsed();
                node.try_signal(Signal::Continue)?;
                Ok(time)
            })?;
            failover.finish(trial)?;
            trial.record(case, TIME, time.as_secs_f64());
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
    let rate = outcome.bytes as f64 / 1e6 / outcome.elapsed.as_secs_f64();
    for (name, targets, value) in [
        ("changes of leader", NONE, new_leaders.into()),
        ("controller elections", NONE, elections.into()),
        ("s with a replica out of sync", NONE, degraded.into()),
        ("s without an acknowledgement", &[], outcome.longest_gap.as_secs_f64()),
        ("MB/s", &[], rate),
    ] {
        trial.record(&case, Metric::new(name, targets), value);
    }
    generator.verify()
}
