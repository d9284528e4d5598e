//! Disks that come back with less than they had: from an old copy, or mounted again after a failure.

use std::time::Duration;

use skidway_records::NodeId;
use skidway_sim::{DiskSnapshot, Outage};

use super::{Nemesis, Repair};
use crate::history::Time;
use crate::plan::{one_in, one_of, up_to};
use crate::{Metadata, Violation};

/// No snapshot is taken after this time. Clients keep writing and the admin keeps moving replicas.
/// After several restores, the logs would be so long that at the lowest `replica.catch.up.rate`
/// some move is always running, and the cluster never counts as recovered.
const LATEST_SNAPSHOT: Time = Time::from_secs(30);

impl Nemesis<'_> {
    /// Snapshots the disks of the victim or of a minority, runs on, and then restores them.
    pub(super) fn restore_old_copies(&mut self) -> Result<(), Violation> {
        if self.env.now() > LATEST_SNAPSHOT {
            return Ok(());
        }
        let metadata = self.recover()?;
        let mut nodes = self.choose_minority(&metadata);
        // No snapshot has a generation above the index that its node had.
        let indexes = self.cluster.nodes().map(|it| it.metric("metadata_index"));
        let index = indexes.max().unwrap_or(0) + 2;
        let snapshots = Vec::from_iter(nodes.iter().map(|&node| self.take_snapshot(node)));
        if !self.await_newer_generation(&nodes, index)? {
            self.env.count("fault: old copy not restored, as nothing was written", 1);
            return Ok(());
        }
        self.env.before_fault.raise();
        let work = self.draw_length();
        self.wait(work)?;
        let metadata = self.recover()?;
        if !can_spare(&metadata, &nodes) {
            nodes.truncate(1);
        }

        let everyone = !one_in(&mut self.rng, 4);
        let down = if everyone { self.cluster.ids() } else { nodes.clone() };
        let now = self.env.now();
        for &node in &down {
            self.cluster.crash(node);
            let absence = self.env.plan.session * self.rng.u32(..400) / 100;
            self.repairs.at(now + absence, Repair::Start(node));
        }
        self.exposure.lose(self.env, &nodes, now, true);
        for (&node, snapshot) in nodes.iter().zip(&snapshots) {
            let mut dirs = self.data_dirs(node);
            if one_in(&mut self.rng, 3) {
                dirs = vec![one_of(&mut self.rng, &dirs)];
            }
            tracing::info!("  node {node} gets its old copy of {dirs:?} back");
            let disk = self.cluster.machine(node).disk();
            dirs.iter().for_each(|dir| disk.restore(snapshot, dir));
        }
        let name = if nodes.len() == 1 {
            "fault: old copy restored on one node"
        } else {
            "fault: old copies restored on two nodes"
        };
        self.env.count(name, 1);
        // Until they have caught up, losing another disk could lose acknowledged records.
        self.wait(4 * self.env.plan.session)?;
        self.recover().map(drop)
    }

    /// The victim and, if that leaves most nodes and most voters, perhaps one more.
    fn choose_minority(&mut self, metadata: &Metadata) -> Vec<NodeId> {
        let ids = self.cluster.ids();
        let pair = vec![self.victim, one_of(&mut self.rng, &ids)];
        let votes = |&&id: &&NodeId| self.cluster.node(id).spec.has_role("controller");
        let voters = |nodes: &[NodeId]| nodes.iter().filter(votes).count();
        let is_minority = 2 * pair.len() < ids.len() && 2 * voters(&pair) < voters(&ids);
        if pair[0] != pair[1] && is_minority && can_spare(metadata, &pair) {
            pair
        } else {
            vec![self.victim]
        }
    }

    /// Snapshots the node's disk while it runs, after a shutdown, or after a crash.
    fn take_snapshot(&mut self, node: NodeId) -> DiskSnapshot {
        match self.rng.u32(..3) {
            0 => self.cluster.shut_down(node),
            1 => self.cluster.crash(node),
            _ => {}
        }
        self.repairs.at(self.env.now(), Repair::Start(node));
        self.cluster.machine(node).disk().snapshot()
    }

    /// Waits until the metadata has a generation above `index` for each node. Says whether it did.
    fn await_newer_generation(&mut self, nodes: &[NodeId], index: u64) -> Result<bool, Violation> {
        for _ in 0..8 * self.env.brokers.len() {
            self.wait(self.env.plan.session / 3)?;
            let generation = |&node| self.cluster.node(node).metric("directory_generation");
            if nodes.iter().all(|node| generation(node) > index) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A disk stops answering and loses what was not flushed. It is mounted again with no reboot.
    pub(super) fn remount(&mut self, node: NodeId) -> Result<(), Violation> {
        let dirs = self.data_dirs(node);
        let dir = one_of(&mut self.rng, &dirs);
        tracing::info!("  {dir}");
        self.cluster.machine(node).disk().cut_off(dir, Outage::Errors);
        self.repairs.disk_fails(node);
        let unnoticed = up_to(&mut self.rng, Duration::from_millis(100));
        let end = self.env.now() + unnoticed;
        self.may_lose_data(node, end);
        // The brokers that still have its records crash meanwhile, and return after it.
        for other in self.env.brokers.clone() {
            if other != node && self.rng.bool() {
                self.cluster.crash(other);
                let absence = self.env.plan.session * self.rng.u32(..400) / 100;
                self.repairs.at(end + absence, Repair::Start(other));
            }
        }
        self.repairs.unmounted = Some(node);
        self.wait(unnoticed)?;
        self.repairs.unmounted = None;
        self.cluster.crash(node);
        self.cluster.machine(node).disk().reconnect();
        self.repairs.at(self.env.now(), Repair::MendDisk(node));
        self.repairs.at(self.env.now(), Repair::Start(node));
        Ok(())
    }

    fn data_dirs(&self, node: NodeId) -> Vec<String> {
        let dirs = &self.cluster.node(node).spec.settings["log.dirs"];
        dirs.split(',').map(String::from).collect()
    }
}

/// Whether every partition has an in-sync replica on some other node.
fn can_spare(metadata: &Metadata, nodes: &[NodeId]) -> bool {
    let mut partitions = metadata.partitions();
    partitions.all(|(_, it)| it.isr.iter().any(|node| !nodes.contains(node)))
}
