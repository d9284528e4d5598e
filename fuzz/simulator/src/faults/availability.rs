//! Checks availability: one fault lasts until the cluster works around it, and a probe times that.
//!
//! The fault starts in a healthy cluster, so a majority and a healthy replica always remain. The
//! run's other faults then start while it is still in force.

use std::time::Duration;

use fastrand::Rng;
use skidway_records::NodeId;

use super::{Nemesis, Repair};
use crate::plan::one_of;
use crate::{Check, NewTopic, Probe, Violation};

const TOPIC: &str = "probe";

/// The longest that a producer may have to wait.
const LIMIT: Duration = Duration::from_secs(5);
const LIMIT_FOR_A_DISK: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FailureMode {
    /// No packet passes between the node and the others.
    BothWays,
    PacketsOut,
    PacketsIn,
    /// The connections that the node dials fail, and those that it accepts work.
    DiallingOut,
    DiallingIn,
    HungDisk,
}

impl FailureMode {
    fn draw(rng: &mut Rng) -> Self {
        use FailureMode::*;
        // A hung disk takes the longest to simulate, so it is rare.
        if rng.u32(..10) == 0 {
            return HungDisk;
        }
        one_of(rng, &[BothWays, BothWays, PacketsOut, PacketsIn, DiallingOut, DiallingIn])
    }

    fn name(self) -> &'static str {
        match self {
            Self::BothWays => "lasting fault: links cut both ways",
            Self::PacketsOut | Self::PacketsIn => "lasting fault: packets lost one way",
            Self::DiallingOut | Self::DiallingIn => "lasting fault: dialling fails one way",
            Self::HungDisk => "lasting fault: hung disk",
        }
    }
}

impl Nemesis<'_> {
    pub(super) fn check_availability(&mut self) -> Result<(), Violation> {
        let probe = self.start_probe()?;
        let (plan, ids) = (&self.env.plan, self.cluster.ids());
        let (node, mut mode) = (one_of(&mut self.rng, &ids), FailureMode::draw(&mut self.rng));
        if mode == FailureMode::HungDisk && plan.multi_dir_node == Some(node) {
            // It would give up its other directories, which the run does not expect.
            mode = FailureMode::BothWays;
        }
        let mut others = self.cluster.others(node);
        if self.rng.bool() {
            others = vec![one_of(&mut self.rng, &others)];
        }
        tracing::info!("lasting fault: {mode:?} (node {node}, with {others:?})");
        self.env.count(mode.name(), 1);
        let limit = if mode == FailureMode::HungDisk {
            let length = LIMIT_FOR_A_DISK + Duration::from_secs(1);
            self.cluster.machine(node).disk().stall(length);
            self.repairs.disk_fails(node);
            self.repairs.at(self.env.now() + length, Repair::MendDisk(node));
            LIMIT_FOR_A_DISK
        } else {
            others.iter().for_each(|&other| self.break_link(mode, node, other));
            LIMIT
        };

        // A partition may be unaffected at first, and stop only when its leader is fenced.
        let settled_at = probe.now() + 2 * plan.session;
        while !probe.has_got_through_since(settled_at) {
            self.wait(Duration::from_millis(100))?;
            probe.check(limit).map_err(|why| {
                let fault = format!("{mode:?} of node {node} with {others:?}");
                Check::ServesDuringFault.fails(format!("under {fault}, {why}"))
            })?;
        }
        if mode != FailureMode::HungDisk {
            let until = self.env.now() + self.draw_length();
            for other in others {
                let [one, other] = [node, other].map(|id| self.cluster.machine(id).clone());
                self.repairs.at(until, Repair::Heal(one, other));
            }
        }
        Ok(())
    }

    /// Starts a probe on a topic that survives losing a replica, and where every broker leads.
    fn start_probe(&mut self) -> Result<Probe, Violation> {
        let (plan, brokers) = (&self.env.plan, &self.env.brokers);
        let fewest = if plan.redundant { 3 } else { 2 };
        let replicas = one_of(&mut self.rng, &[2, 3, 3]).clamp(fewest, brokers.len());
        let topic = NewTopic::named(TOPIC)
            .partitions(brokers.len() as i32)
            .replicas(replicas)
            .config("min.insync.replicas", self.rng.usize(fewest - 1..replicas));
        tracing::info!("{topic:?}");
        let created = self.cluster.client().create_topic(brokers[0], &topic);
        let created = self.cluster.block_on(created);
        created.map_err(|error| Check::Recovers.fails(format!("{topic:?}: {error}")))?;
        // The workloads may be moving replicas, so the cluster as a whole need not be settled.
        let metadata = self.cluster.block_on(self.cluster.client().metadata(brokers[0]));
        let metadata = metadata.map_err(|error| Check::Recovers.fails(error.to_string()))?;
        let probe = Probe::start(self.cluster, &metadata, TOPIC);
        let started_at = probe.now();
        self.expect(|_| {
            let is_working = probe.has_got_through_since(started_at);
            is_working.then_some(()).ok_or("the probe cannot produce".into())
        })?;
        Ok(probe)
    }

    fn break_link(&self, mode: FailureMode, node: NodeId, other: NodeId) {
        let network = self.cluster.sim().network();
        let (here, there) = (self.cluster.machine(node), self.cluster.machine(other));
        match mode {
            FailureMode::BothWays => network.cut(here, there),
            FailureMode::PacketsOut => network.cut_one_way(here, there),
            FailureMode::PacketsIn => network.cut_one_way(there, here),
            FailureMode::DiallingOut => network.block_dialling(here, there),
            FailureMode::DiallingIn => network.block_dialling(there, here),
            FailureMode::HungDisk => {}
        }
    }
}
