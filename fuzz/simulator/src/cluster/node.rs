//! One node: a machine, and the broker that it may be running.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skidway_broker::{Event, MetricKind, Node, Resources, StoreConfig};
use skidway_records::NodeId;
use skidway_settings::Settings;
use skidway_sim::{Sim, SimMachine};

use super::Counts;

pub(crate) fn client_address(node: NodeId) -> String {
    format!("node{node}:9092")
}

fn peer_address(node: NodeId) -> String {
    format!("node{node}:9093")
}

/// How a node is started. Changes take effect at its next start.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    /// Its id.
    pub id: NodeId,
    /// How many shards it runs.
    pub shards: usize,
    /// Its budget for buffers and cache.
    pub memory: usize,
    /// Its limit on file descriptors.
    pub open_files: usize,
    /// Its settings.
    pub settings: BTreeMap<String, String>,
}

impl NodeSpec {
    /// Where a node keeps its data.
    pub const DATA_DIR: &str = "/data";

    /// A broker and controller on its own, with two shards, tiny files and default timeouts, but
    /// no wait for the members of a new group.
    pub fn alone(id: i32) -> Self {
        let settings = BTreeMap::new();
        let spec = Self { id: NodeId(id), shards: 2, memory: 64 << 20, open_files: 1024, settings };
        spec.set("node.id", id)
            .set("log.dirs", Self::DATA_DIR)
            .set("listen", client_address(NodeId(id)))
            .set("internal.log.segment.bytes", 32 << 10)
            .set("journal.bytes", 128 << 10)
            .set("group.initial.rebalance.delay.ms", 0)
    }

    /// A node of the cluster that has these voters: a broker, and a controller if it is among them.
    pub fn member(id: i32, voters: &[i32]) -> Self {
        let voter = |&id: &i32| format!("{id}@{}", peer_address(NodeId(id)));
        let list: Vec<_> = voters.iter().map(voter).collect();
        let spec = Self::alone(id)
            .set("controller.quorum.voters", list.join(","))
            .set("peer.allow.unauthenticated", "true")
            .set("peer.listen", peer_address(NodeId(id)));
        if voters.contains(&id) { spec } else { spec.set("process.roles", "broker") }
    }

    /// Sets one setting.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    /// Sets `--shards`.
    #[must_use]
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Sets `--memory`, in bytes.
    #[must_use]
    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Whether it holds partitions and serves clients.
    pub fn is_broker(&self) -> bool {
        self.has_role("broker")
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.settings.get("process.roles").is_none_or(|roles| roles.contains(role))
    }
}

/// What a node is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was started, and has not stopped. It may be paused.
    Running,
    /// It was killed, or never started.
    Down,
    /// It shut down when asked to.
    Stopped,
    /// It ended by itself, with this message.
    Failed(String),
}

/// A node of a [`Cluster`](super::Cluster).
pub struct SimNode {
    /// How it is started.
    pub spec: NodeSpec,
    /// The machine that it runs on.
    pub machine: SimMachine,
    run: Option<Run>,
    earlier_counts: Counts,
}

struct Run {
    node: Node,
    ended: Arc<OnceLock<Status>>,
}

impl SimNode {
    /// How old the value of a metric may be.
    pub const METRICS_AGE: Duration = Duration::from_millis(500);

    pub(super) fn new(sim: &Sim, spec: NodeSpec) -> Self {
        let machine = sim.machine(&format!("node{}", spec.id));
        Self { machine, spec, run: None, earlier_counts: Counts::default() }
    }

    pub(super) fn start(&mut self) {
        self.crash();
        let settings = Settings::from_pairs(&self.spec.settings).expect("the settings are valid");
        // With a small journal every size is tiny, so that a few records go down every path.
        let is_tiny = settings.journal_bytes < 1 << 20;
        let store_config = if is_tiny { StoreConfig::tiny } else { StoreConfig::new };
        let NodeSpec { shards, memory, open_files, .. } = self.spec;
        let resources = Resources { store_config, shards, memory, open_files };
        let ended = Arc::new(OnceLock::new());
        let ending = Arc::clone(&ended);
        let on_event = move |event| {
            if let Event::Stopped(result) = event {
                let failed = |error: skidway_broker::NodeError| Status::Failed(error.to_string());
                ending.get_or_init(|| result.map_or_else(failed, |()| Status::Stopped));
            }
        };
        let node = skidway_broker::start(&self.machine, settings, resources, None, on_event)
            .expect("a simulated machine can always start threads");
        self.run = Some(Run { node, ended });
    }

    pub(super) fn crash(&mut self) {
        self.retire();
        self.machine.crash();
    }

    pub(super) fn lose_power(&mut self) {
        self.retire();
        self.machine.lose_power();
    }

    fn retire(&mut self) {
        self.earlier_counts = self.counts();
        self.run = None;
    }

    /// Asks it to shut down, as SIGTERM does, and does not wait.
    pub fn ask_to_stop(&self) {
        self.run.iter().for_each(|run| run.node.shut_down());
    }

    /// What it is doing.
    pub fn status(&self) -> Status {
        let Some(run) = &self.run else {
            return Status::Down;
        };
        let halted = || self.machine.halted().map(Status::Failed);
        run.ended.get().cloned().or_else(halted).unwrap_or(Status::Running)
    }

    /// What `/health/ready` would say.
    pub fn readiness(&self) -> Result<(), String> {
        match (&self.run, self.status()) {
            (Some(run), Status::Running) => run.node.health().ready.map_err(|why| why.to_string()),
            (_, status) => Err(format!("{status:?}")),
        }
    }

    /// A gauge or a counter of its present run, summed over its shards.
    pub fn metric(&self, name: &str) -> u64 {
        let metrics = self.run.iter().flat_map(|run| run.node.metrics());
        metrics.filter(|it| it.name == name).map(|it| it.value).sum()
    }

    /// A gauge or a counter of its present run, for each shard in order.
    pub fn metric_by_shard(&self, name: &str) -> Vec<u64> {
        let metrics = self.run.iter().flat_map(|run| run.node.metrics());
        metrics.filter(|it| it.name == name && it.shard.is_some()).map(|it| it.value).collect()
    }

    /// The broker's own handle, unless the node is down.
    pub fn handle(&self) -> Option<&Node> {
        self.run.as_ref().map(|run| &run.node)
    }

    /// Its counters, summed over its shards and over all its runs.
    pub fn counts(&self) -> Counts {
        let mut counts = self.earlier_counts.clone();
        for metric in self.run.iter().flat_map(|run| run.node.metrics()) {
            if matches!(metric.kind, MetricKind::Counter) {
                counts.add(metric.name, metric.value);
            }
        }
        counts
    }
}
