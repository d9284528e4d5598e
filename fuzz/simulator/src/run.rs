//! Runs one seed, from setup to the final checks.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tracing::Level;

use crate::check::{check_cluster, check_memory};
use crate::faults::{Nemesis, balancing};
use crate::plan::Plan;
use crate::workload::{self, RunEnv};
use crate::{Check, Cluster, Counts, Size, Violation};

/// How a run went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The first check that failed, if any did.
    pub result: Result<(), Violation>,
    /// The nodes' counters, and how often clients and faults did what.
    pub counts: Counts,
    /// A hash of every event, to show that two runs are the same.
    pub digest: u64,
    /// The virtual time that it took.
    pub elapsed: Duration,
}

/// Runs one seed, printing logs down to `logs`. A panic in the broker passes through.
///
/// One seed in 53 is [large](Size::large) whatever `size` says.
pub fn run(seed: u64, size: Size, logs: Option<Level>) -> Report {
    run_with(workload::start, seed, size, logs)
}

/// As [`run`], but the clients are programs that use `skidway-client`.
pub fn run_library(seed: u64, size: Size, logs: Option<Level>) -> Report {
    run_with(workload::library::start, seed, size, logs)
}

fn run_with(
    start: fn(&Rc<RunEnv>, &mut Rng),
    seed: u64,
    size: Size,
    logs: Option<Level>,
) -> Report {
    let mut cluster = Cluster::new(seed);
    if let Some(level) = logs {
        cluster.sim().show_logs(level);
    }
    let mut rng = cluster.sim().rng();
    let plan = Plan::draw(&mut rng, seed, size.for_seed(seed));
    tracing::info!("{plan:?}");
    let env = Rc::new(RunEnv::new(cluster.sim(), plan));
    if env.plan.large.is_some() {
        env.count("run: large", 1);
    }
    let result = set_up(&mut cluster, &env, seed, &mut rng).and_then(|()| {
        start(&env, &mut rng);
        drive(&mut cluster, &env, rng)
    });
    let mut counts = cluster.counts();
    counts.merge(&env.counts.borrow());
    Report { result, counts, digest: cluster.sim().digest(), elapsed: cluster.sim().elapsed() }
}

/// Starts the nodes in a seeded order, and creates the topics.
fn set_up(cluster: &mut Cluster, env: &RunEnv, seed: u64, rng: &mut Rng) -> Result<(), Violation> {
    let mut nodes = env.plan.nodes.clone();
    rng.shuffle(&mut nodes);
    for node in nodes {
        let id = node.id;
        if env.plan.balancing.is_some_and(|it| it.new_broker == id) {
            continue;
        }
        cluster.add(node);
        if seed % 16 == 15 {
            cluster.machine(id).disk().refuse_to_allocate();
        }
        if seed % 16 == 14 {
            cluster.machine(id).disk().hide_size();
        }
        cluster.run_for(Duration::from_millis(rng.u64(..100)));
    }
    cluster.eventually(|| cluster.settled()).map_err(|why| Check::Recovers.fails(why))?;
    for topic in &env.plan.topics {
        let new = topic.to_new_topic();
        let created = cluster.block_on(cluster.client().create_topic(env.brokers[0], &new));
        let id = created.map_err(|error| Check::Recovers.fails(format!("{new:?}: {error}")))?;
        tracing::info!("{} is {id} ({})", topic.name, id.0);
        env.history.borrow_mut().add_topic(id, topic, None);
    }
    balancing::unbalance(cluster, env)
}

fn drive(cluster: &mut Cluster, env: &Rc<RunEnv>, mut rng: Rng) -> Result<(), Violation> {
    let mut nemesis = Nemesis::new(cluster, env, rng.fork());
    nemesis.inject_faults()?;
    tracing::info!("faults are over");
    nemesis.recover()?;
    nemesis.expect(|_| match env.unfinished() {
        stuck if stuck.is_empty() => Ok(()),
        stuck => Err(format!("{stuck:?} never finished")),
    })?;
    env.result()?;
    nemesis.unpin_replicas()?;
    nemesis.await_balance()?;
    nemesis.expect(|nemesis| {
        let cluster = &nemesis.cluster;
        match cluster.block_on(cluster.client().is_reassigning(env.brokers[0])) {
            Ok(false) => Ok(()),
            other => Err(format!("a reassignment never ends: {other:?}")),
        }
    })?;
    nemesis.expect_disks_to_settle()?;
    // Without a power loss, the final checks would often read caches and not the disks.
    if rng.bool() {
        nemesis.recover()?;
        check_memory(nemesis.cluster)?;
        nemesis.cut_power_at_rest()?;
    }
    let metadata = nemesis.recover()?;
    nemesis.expect_disks_to_settle()?;
    tracing::info!("checking {metadata:?}");
    check_cluster(nemesis.cluster, env, &metadata)?;
    check_memory(nemesis.cluster)
}
