//! Ends faults when their time is up, and restarts nodes as a supervisor would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use skidway_records::NodeId;
use skidway_sim::SimMachine;

use super::balancing::fill_disk;
use crate::check::require;
use crate::history::Time;
use crate::plan::Plan;
use crate::workload::RunEnv;
use crate::{Check, Cluster, Status, Violation};

/// How often the nodes are checked.
const ROUND: Duration = Duration::from_millis(100);

pub(super) enum Repair {
    Start(NodeId),
    Resume(NodeId),
    MendDisk(NodeId),
    /// Puts a directory's disk back, which takes a reboot.
    Reconnect(NodeId),
    Heal(SimMachine, SimMachine),
    MendLookups(SimMachine),
}

#[derive(Default)]
pub(super) struct Repairs {
    due: Vec<(Time, Repair)>,
    /// Nodes whose disk is failing now.
    failing: BTreeSet<NodeId>,
    /// The node whose disk is not mounted now. The end of another fault does not mend that.
    pub(super) unmounted: Option<NodeId>,
    /// Nodes whose disk has failed during their present run.
    excused: BTreeSet<NodeId>,
    /// Nodes that have a directory cut off.
    cut_off: BTreeSet<NodeId>,
    /// For the node whose files were damaged, how often it has failed on a sound disk since.
    damaged: BTreeMap<NodeId, u32>,
    /// For each node that was asked to stop, how long it stays down.
    stopping: BTreeMap<NodeId, Duration>,
}

impl Repairs {
    pub(super) fn at(&mut self, time: Time, repair: Repair) {
        self.due.push((time, repair));
    }

    pub(super) fn disk_fails(&mut self, node: NodeId) {
        self.failing.insert(node);
        self.excused.insert(node);
    }

    pub(super) fn directory_fails(&mut self, node: NodeId, until: Time) {
        self.cut_off.insert(node);
        self.at(until, Repair::Reconnect(node));
    }

    pub(super) fn files_damaged(&mut self, node: NodeId) {
        self.damaged.entry(node).or_default();
    }

    pub(super) fn stops(&mut self, node: NodeId, absence: Duration) {
        self.stopping.insert(node, absence);
    }

    /// Whether no fault is in force.
    pub(super) fn are_done(&self) -> bool {
        self.due.is_empty() && self.stopping.is_empty()
    }

    /// Makes every repair due now.
    pub(super) fn make_all_due(&mut self) {
        self.due.iter_mut().for_each(|(time, _)| *time = Time::ZERO);
    }

    /// Runs the cluster for `duration`, repairing as it goes.
    pub(super) fn run_for(
        &mut self,
        duration: Duration,
        cluster: &mut Cluster,
        env: &RunEnv,
        rng: &mut Rng,
    ) -> Result<(), Violation> {
        let end = env.now() + duration;
        loop {
            self.supervise(cluster, env, rng)?;
            if let Some(plan) = env.plan.balancing {
                if let Some(node) = plan.filling_broker.filter(|&it| !self.has_disk_fault(it)) {
                    fill_disk(cluster, node);
                }
                env.balancing.borrow_mut().observe(cluster, env)?;
            }
            let now = env.now();
            while let Some(next) = self.due.iter().position(|(time, _)| *time <= now) {
                let (_, repair) = self.due.remove(next);
                self.make(repair, cluster, &env.plan, rng);
            }
            if now >= end {
                return env.result();
            }
            let next = self.due.iter().map(|(time, _)| *time).fold(end, Time::min);
            cluster.run_for((next - now).min(ROUND));
            env.result()?;
        }
    }

    fn has_disk_fault(&self, node: NodeId) -> bool {
        self.due.iter().any(|(_, repair)| matches!(repair, Repair::MendDisk(it) if *it == node))
    }

    fn make(&mut self, repair: Repair, cluster: &mut Cluster, plan: &Plan, rng: &mut Rng) {
        match repair {
            Repair::Start(node) if cluster.node(node).status() == Status::Down => {
                let shards = plan.draw_shards(rng);
                tracing::info!("repair: start node {node} with {shards} shards");
                if !self.failing.contains(&node) {
                    self.excused.remove(&node);
                }
                cluster.node_mut(node).spec.shards = shards;
                cluster.restart(node);
            }
            Repair::Start(_) => {}
            Repair::Resume(node) => {
                tracing::info!("repair: resume node {node}");
                cluster.machine(node).resume();
            }
            Repair::MendDisk(node) => {
                tracing::info!("repair: mend the disk of node {node}");
                if self.unmounted != Some(node) {
                    self.failing.remove(&node);
                }
                cluster.machine(node).disk().mend();
            }
            Repair::Reconnect(node) => {
                tracing::info!("repair: reboot node {node} with all its disks");
                self.cut_off.remove(&node);
                self.stopping.remove(&node);
                cluster.lose_power(node);
                cluster.machine(node).disk().reconnect();
                self.make(Repair::Start(node), cluster, plan, rng);
            }
            Repair::MendLookups(machine) => {
                tracing::info!("repair: mend the lookups of {}", machine.name());
                cluster.sim().network().set_lookup_time(&machine, Duration::ZERO);
            }
            Repair::Heal(one, other) => {
                tracing::info!("repair: heal {} and {}", one.name(), other.name());
                cluster.sim().network().heal(&one, &other);
            }
        }
    }

    fn supervise(
        &mut self,
        cluster: &mut Cluster,
        env: &RunEnv,
        rng: &mut Rng,
    ) -> Result<(), Violation> {
        for node in cluster.ids() {
            match cluster.node(node).status() {
                Status::Running if self.has_given_up_a_sound_disk(node, cluster) => {
                    let excused = self.excused.contains(&node) || self.damaged.contains_key(&node);
                    require!(
                        Check::NodeStaysUp,
                        excused,
                        "node {node} took a healthy directory offline"
                    );
                    env.count("node: restarted for a failed directory", 1);
                }
                Status::Running => continue,
                Status::Down => {
                    self.stopping.remove(&node);
                    continue;
                }
                Status::Stopped => {
                    let asked = self.stopping.contains_key(&node);
                    require!(Check::NodeStaysUp, asked, "node {node} stopped without being asked");
                }
                Status::Failed(why) => self.check_failure(node, &why, cluster, env)?,
            }
            cluster.crash(node);
            let absence = self.stopping.remove(&node).filter(|_| env.has_faults());
            let absence = absence.unwrap_or(Duration::from_millis(rng.u64(..400)));
            self.at(env.now() + absence, Repair::Start(node));
        }
        Ok(())
    }

    fn has_given_up_a_sound_disk(&self, node: NodeId, cluster: &Cluster) -> bool {
        // Only a node with several directories can.
        cluster.node(node).spec.settings["log.dirs"].contains(',')
            && !self.failing.contains(&node)
            && !self.cut_off.contains(&node)
            && cluster.node(node).metric("offline_directories") > 0
    }

    /// A node may stop because of a failing disk or damaged files. If it can't start on its damaged
    /// files, it gets an empty disk, as an operator would do.
    fn check_failure(
        &mut self,
        node: NodeId,
        why: &str,
        cluster: &mut Cluster,
        env: &RunEnv,
    ) -> Result<(), Violation> {
        tracing::info!("node {node} failed: {why}");
        // A wiped node can't know that the unreadable directory never held its metadata.
        let names_other_dir = Plan::OTHER_DIRS.iter().any(|dir| why.contains(dir));
        let is_blocked = self.cut_off.contains(&node) && why.starts_with("cannot use");
        if self.excused.contains(&node) || is_blocked && names_other_dir {
            env.count("node: ended by a failing disk", 1);
            return Ok(());
        }
        let Some(failures) = self.damaged.get_mut(&node) else {
            return Err(Check::NodeStaysUp.fails(format!("node {node} ended: {why}")));
        };
        *failures += 1;
        if *failures == 2 {
            tracing::info!("repair: wipe node {node}");
            env.count("node: wiped after refusing damaged files", 1);
            self.damaged.remove(&node);
            cluster.wipe(node);
        }
        Ok(())
    }
}
