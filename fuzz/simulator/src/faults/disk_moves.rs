//! Moves replicas between the data directories of the one broker that has several.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use skidway_records::NodeId;

use super::{Nemesis, Repair};
use crate::history::Time;
use crate::plan::{Plan, one_of, up_to};
use crate::{Client, Cluster, NodeSpec, Violation};

const DIRS: [&str; 3] = [NodeSpec::DATA_DIR, Plan::OTHER_DIRS[0], Plan::OTHER_DIRS[1]];

impl Nemesis<'_> {
    /// Asks for moves in quick succession, so that some replace or cancel others.
    pub(super) fn keep_moving_between_disks(&mut self, until: Time) -> Result<(), Violation> {
        for _ in 0..self.rng.u32(1..=10) {
            self.move_between_disks();
            let pause = up_to(&mut self.rng, Duration::from_millis(200));
            self.wait(pause.min(until.saturating_sub(self.env.now())))?;
        }
        Ok(())
    }

    /// Asks for a few moves, of the internal topics too, and does not wait.
    pub(super) fn move_between_disks(&mut self) {
        let Some(node) = self.env.plan.multi_dir_node else {
            return;
        };
        let Some(image) = self.cluster.node(node).handle().and_then(|it| it.image()) else {
            return;
        };
        let topics = Vec::from_iter(image.topics().filter(|it| !it.partitions.is_empty()));
        for _ in 0..self.rng.usize(1..=4).min(topics.len()) {
            let topic = one_of(&mut self.rng, &topics);
            let (name, index) =
                (topic.name.clone(), self.rng.i32(0..topic.partitions.len() as i32));
            let path = one_of(&mut self.rng, &[DIRS[0], DIRS[1], DIRS[2], "any"]);
            tracing::debug!("move {name}-{index} to {path} of {node}");
            let host = self.cluster.client().host();
            let client = Client::new(host.clone(), Duration::from_millis(200));
            host.spawn(
                async move { _ = client.move_to_directory(node, (&name, index), path).await },
            );
        }
    }

    /// Makes one directory a disk of its own that is nearly full, so that the node sheds replicas.
    pub(super) fn fill_directory(&mut self, node: NodeId, until: Time) {
        let (dir, disk) = (one_of(&mut self.rng, &DIRS), self.cluster.machine(node).disk());
        let files = disk.files().into_iter().filter(|(path, _)| path.starts_with(dir));
        let used: u64 = files.map(|(_, len)| len.next_multiple_of(4096)).sum();
        tracing::info!("  {dir}");
        disk.set_volume(dir, used + used / 5);
        // It may fill up all the same.
        let until = until + self.env.plan.session;
        self.repairs.disk_fails(node);
        self.may_lose_data(node, until + Duration::from_millis(1));
        self.repairs.at(until, Repair::MendDisk(node));
    }

    /// In a balancing run, gives the balancer the replicas that were placed on a disk by hand.
    pub(crate) fn unpin_replicas(&mut self) -> Result<(), Violation> {
        let Some((node, _)) = self.env.plan.multi_dir_node.zip(self.env.plan.balancing) else {
            return Ok(());
        };
        self.expect_disks_to_settle()?;
        self.expect(|nemesis| {
            let (cluster, client) = (&nemesis.cluster, nemesis.cluster.client());
            let image = cluster.node(node).handle().and_then(|it| it.image()).unwrap_or_default();
            for topic in image.topics() {
                for (id, _) in topic.iter() {
                    let request = client.move_to_directory(node, (&topic.name, id.index), "any");
                    cluster.block_on(request).map_err(|error| error.to_string())?;
                }
            }
            Ok(())
        })
    }

    /// Waits until no replica is moving between disks, and none has left a copy behind.
    pub(crate) fn expect_disks_to_settle(&mut self) -> Result<(), Violation> {
        let Some(node) = self.env.plan.multi_dir_node else {
            return Ok(());
        };
        self.expect(|nemesis| nemesis.cluster.disks_settled(node))
    }
}

impl Cluster {
    /// Whether `node` moves no replica between its directories, and has one log for each replica.
    pub fn disks_settled(&self, node: NodeId) -> Result<(), String> {
        self.node(node).readiness()?;
        if self.node(node).metric("disk_moves_pending") > 0 {
            return Err(format!("a move between the disks of node {node} never ends"));
        }
        let (files, mut logs) = (self.machine(node).disk().files(), BTreeMap::new());
        let is_log = |dir: &&Path| dir.parent().is_some_and(|it| it.ends_with("logs"));
        for dir in files.iter().filter_map(|(path, _)| path.parent()).filter(is_log) {
            // The extension is the log's id, and the rest names its partition.
            let first = *logs.entry(dir.file_stem()).or_insert(dir);
            if first != dir || dir.extension() == Some("future".as_ref()) {
                return Err(format!("node {node} keeps {dir:?}, a leftover of {first:?}"));
            }
        }
        Ok(())
    }
}
