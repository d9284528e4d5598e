//! A cluster that a test drives step by step.
//!
//! This file starts, stops and watches nodes. `story` adds what a client does, with its retries.

mod counts;
mod node;
mod story;

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_records::NodeId;
use skidway_sim::{Sim, SimMachine};

pub use self::counts::Counts;
pub(crate) use self::node::client_address;
pub use self::node::{NodeSpec, SimNode, Status};
use crate::{Client, Metadata};

/// A topic's name and a partition's index.
pub type TopicPartition<'a> = (&'a str, i32);

/// Nodes of the shipped broker in one simulation, and a client on a machine of its own.
///
/// ```
/// use skidway_simulator::{Acks, Cluster, NewTopic};
///
/// let mut cluster = Cluster::with_brokers(1, 7);
/// cluster.create_topic(NewTopic::named("orders")).unwrap();
/// let offset = cluster.produce(("orders", 0), "paid", Acks::All).unwrap();
/// let leader = cluster.leader_of(("orders", 0));
/// cluster.lose_power(leader);
/// cluster.restart(leader);
/// cluster.settle();
/// assert_eq!(cluster.read(("orders", 0), offset), "paid");
/// ```
pub struct Cluster {
    nodes: BTreeMap<NodeId, SimNode>,
    client: Client,
    sim: Sim,
}

impl Cluster {
    /// How long to wait, in virtual time, for anything that must eventually happen.
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    /// A cluster with no node yet.
    pub fn new(seed: u64) -> Self {
        let sim = Sim::new(seed);
        let client = Client::new(sim.machine("client").host(), Duration::from_secs(2));
        Self { nodes: BTreeMap::new(), client, sim }
    }

    /// A settled cluster of brokers numbered from 1, of which up to three are voters.
    pub fn with_brokers(brokers: i32, seed: u64) -> Self {
        let voters: Vec<_> = (1..=brokers.min(3)).collect();
        let spec = |id| match brokers {
            1 => NodeSpec::alone(id),
            _ => NodeSpec::member(id, &voters),
        };
        Self::with_nodes((1..=brokers).map(spec), seed)
    }

    /// A settled cluster of these nodes.
    #[track_caller]
    pub fn with_nodes(nodes: impl IntoIterator<Item = NodeSpec>, seed: u64) -> Self {
        let mut cluster = Self::new(seed);
        for spec in nodes {
            cluster.add(spec);
        }
        cluster.settle();
        cluster
    }

    /// Starts a node. If its id is known, that node starts again on its disk with the new spec.
    pub fn add(&mut self, spec: NodeSpec) {
        let (id, new) = (spec.id, || SimNode::new(&self.sim, spec.clone()));
        self.nodes.entry(id).or_insert_with(new).spec = spec.clone();
        self.restart(id);
    }

    /// The simulation, for its network and its time.
    pub fn sim(&self) -> &Sim {
        &self.sim
    }

    /// Runs the simulation until `future` completes.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.sim.block_on(future)
    }

    /// The client, for single attempts at chosen nodes.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Every node, in order of id.
    pub fn nodes(&self) -> impl Iterator<Item = &SimNode> {
        self.nodes.values()
    }

    /// The ids of all nodes.
    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    /// The ids of all nodes but one.
    pub fn others(&self, id: NodeId) -> Vec<NodeId> {
        self.nodes.keys().copied().filter(|&other| other != id).collect()
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> &SimNode {
        &self.nodes[&id]
    }

    /// One node, to change how it next starts.
    pub fn node_mut(&mut self, id: NodeId) -> &mut SimNode {
        self.nodes.get_mut(&id).expect("the node was added")
    }

    /// A node's machine, to pause it or to reach its disk.
    pub fn machine(&self, id: NodeId) -> &SimMachine {
        &self.node(id).machine
    }

    /// Starts a node, first killing it if it runs. It does not wait.
    pub fn restart(&mut self, id: NodeId) {
        self.node_mut(id).start();
        self.client.close_idle();
    }

    /// Kills a node's process.
    pub fn crash(&mut self, id: NodeId) {
        self.node_mut(id).crash();
    }

    /// Cuts a node's power.
    pub fn lose_power(&mut self, id: NodeId) {
        self.node_mut(id).lose_power();
    }

    /// Kills a node and empties its disk.
    pub fn wipe(&mut self, id: NodeId) {
        self.crash(id);
        self.machine(id).disk().wipe();
    }

    /// Asks a node to stop, and waits until it has.
    #[track_caller]
    pub fn shut_down(&mut self, id: NodeId) {
        let node = self.node(id);
        node.ask_to_stop();
        self.sim.run_until(Self::TIMEOUT, || node.status() != Status::Running);
        assert_eq!(node.status(), Status::Stopped);
        self.crash(id);
    }

    /// Cuts a node off from the other nodes. Clients still reach it.
    pub fn isolate(&self, id: NodeId) {
        for other in self.others(id) {
            self.sim.network().cut(self.machine(id), self.machine(other));
        }
    }

    /// Undoes every cut in the network.
    pub fn heal(&self) {
        self.sim.network().heal_all();
    }

    /// Lets virtual time pass.
    pub fn run_for(&self, duration: Duration) {
        self.sim.run_for(duration);
    }

    /// Tries `attempt` with growing pauses until it succeeds, for [`Cluster::TIMEOUT`] at most.
    pub fn eventually<T, E>(&self, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        let (start, mut pause) = (self.sim.elapsed(), Duration::from_millis(10));
        loop {
            let result = attempt();
            if result.is_ok() || self.sim.elapsed() > start + Self::TIMEOUT {
                return result;
            }
            self.run_for(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(250));
        }
    }

    /// Waits until the cluster [is settled](Cluster::settled).
    #[track_caller]
    pub fn settle(&self) {
        if let Err(why) = self.eventually(|| self.settled()) {
            panic!("the cluster does not settle: {why}");
        }
    }

    /// Returns the metadata if the cluster is settled, or else the reason why not. It is settled
    /// when every node that was not killed is ready, all agree that the running brokers are the
    /// live ones, and those are in sync wherever they hold a replica.
    pub fn settled(&self) -> Result<Metadata, String> {
        for node in self.nodes().filter(|node| node.status() != Status::Down) {
            let readiness = node.readiness();
            readiness.map_err(|why| format!("node {} is not ready: {why}", node.spec.id))?;
        }
        let (brokers, mut agreed) = (self.running_brokers(), None);
        for &node in &brokers {
            let metadata = self.sim.block_on(self.client.metadata(node));
            let metadata = metadata.map_err(|error| format!("node {node}: {error}"))?;
            if let Some(other) = agreed.as_ref().filter(|&other| *other != metadata) {
                return Err(format!("node {node} differs: {}", metadata.difference(other)));
            }
            agreed = Some(metadata);
        }
        let metadata = agreed.ok_or("no broker runs")?;
        if metadata.brokers != brokers {
            return Err(format!("{:?} are live, not {brokers:?}", metadata.brokers));
        }
        for (id, partition) in metadata.partitions() {
            let running = brokers.iter().filter(|it| partition.replicas.contains(it));
            if !running.eq(&partition.isr) {
                return Err(format!("{}-{} is {partition:?}", id.topic, id.index));
            }
        }
        Ok(metadata)
    }

    /// The brokers that run, in order of id.
    pub fn running_brokers(&self) -> Vec<NodeId> {
        let runs = |node: &&SimNode| node.spec.is_broker() && node.status() == Status::Running;
        self.nodes().filter(runs).map(|node| node.spec.id).collect()
    }

    /// The counters of all nodes, summed over all their runs.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.nodes().for_each(|node| counts.merge(&node.counts()));
        counts
    }
}
