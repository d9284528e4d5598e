//! The nodes of one cluster.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skidway_protocol::messages::MetadataRequest;

use crate::client::{Admin, Connection};
use crate::wait::within;
use crate::{Layout, Node, Product};

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Several nodes. They are killed when this is dropped or this process ends.
#[derive(Debug)]
pub struct Cluster {
    /// By ascending id.
    pub nodes: Vec<Node>,
    /// The value of `--voters`.
    pub voters: String,
    /// Where clients connect to each node that is a broker.
    pub addresses: Vec<SocketAddr>,
    /// When the first process was started, which is after any formatting of its directory.
    pub launched: Instant,
}

impl Cluster {
    /// The roles of a node that is both broker and controller.
    pub const COMBINED: &str = "broker,controller";

    /// Starts a new cluster and waits until every node lists every other. The layout's directory is
    /// the caller's to remove.
    pub fn start(product: &dyn Product, layout: &Layout) -> Result<Self> {
        check_ports(layout)?;
        let directory = &layout.directory;
        fs::create_dir_all(directory).with_context(|| format!("creating {directory:?}"))?;
        let nodes = layout.ids().map(|id| product.node(layout, id));
        let nodes: Vec<_> = nodes.collect::<Result<_>>()?;
        let mut cluster = Self {
            addresses: nodes.iter().map(Node::address).collect(),
            nodes,
            voters: layout.voters(),
            launched: Instant::now(),
        };
        cluster.nodes.iter_mut().try_for_each(Node::try_spawn)?;
        let serving = cluster.wait_until_serving();
        serving.with_context(|| format!("starting {}", product.name()))?;
        Ok(cluster)
    }

    /// [Isolated](Node::isolated) nodes with these roles, not running yet. Each controller votes.
    pub fn isolated(roles: &[&str]) -> Self {
        let nodes = Vec::from_iter((1..).zip(roles).map(|it| (it, Node::isolated())));
        let with = |role| nodes.iter().filter(move |((_, it), _)| it.contains(role));
        let voters = with("controller").map(|((id, _), it)| format!("{id}@{}", it.peer_address()));
        let voters = Vec::from_iter(voters).join(",");
        let addresses = with("broker").map(|(_, it)| it.address()).collect();
        let member = |((id, roles), node): ((_, &&str), Node)| node.member(id, roles, &voters);
        Self {
            nodes: nodes.into_iter().map(member).collect(),
            voters,
            addresses,
            launched: Instant::now(),
        }
    }

    /// Starts every node of Skidway, and waits until all are ready.
    pub fn started(mut self) -> Self {
        self.nodes.iter_mut().for_each(Node::spawn);
        self.nodes.iter_mut().for_each(Node::await_ready);
        self
    }

    /// The node with this id.
    pub fn try_node(&mut self, id: i32) -> Result<&mut Node> {
        let node = self.nodes.iter_mut().find(|node| node.id() == id);
        node.with_context(|| format!("the cluster has no node {id}"))
    }

    /// As [`try_node`](Self::try_node).
    pub fn node(&mut self, id: i32) -> &mut Node {
        self.try_node(id).unwrap()
    }

    /// The value of a client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.addresses.iter().map(SocketAddr::to_string)).join(",")
    }

    /// An administrator that uses all the brokers.
    pub fn admin(&self) -> Admin {
        Admin::new(self.addresses.clone())
    }

    /// Fails if a node has ended without being told to.
    pub fn check(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::check)
    }

    /// Waits until every node answers and lists all the nodes as brokers.
    pub fn wait_until_serving(&mut self) -> Result<()> {
        let count = self.nodes.len();
        for index in 0..count {
            let is_serving = within(START_TIMEOUT, || {
                self.check()?;
                Ok(brokers_listed_by(&self.nodes[index]).ok() == Some(count))
            })?;
            let node = &self.nodes[index];
            let id = node.id();
            ensure!(is_serving, "node {id} does not serve:\n{}", node.log_tail());
        }
        Ok(())
    }
}

fn brokers_listed_by(node: &Node) -> Result<usize> {
    let mut connection = Connection::open_with_timeout(node.address(), Duration::from_secs(2))?;
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    Ok(connection.call(12, &no_topics)?.brokers.len())
}

/// If a port were taken, requests would go to whoever holds it.
fn check_ports(layout: &Layout) -> Result<()> {
    ensure!(layout.nodes > 0, "a cluster needs a node");
    let end = u32::from(layout.first_port) + 3 * u32::from(layout.nodes);
    ensure!(
        layout.first_port > 0 && end <= 1 << 16,
        "ports {}..{end} do not all exist",
        layout.first_port
    );
    for address in layout.ids().flat_map(|id| layout.addresses(id)) {
        // A broker that was just killed holds its ports until the kernel has closed its io_uring.
        let is_free = || Ok(TcpListener::bind(address).is_ok());
        within(Duration::from_secs(5), is_free)?;
        TcpListener::bind(address)
            .with_context(|| format!("{address} is not free; choose another --port"))?;
    }
    Ok(())
}
