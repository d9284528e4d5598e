//! The nodes of one cluster.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::MetadataRequest;

use super::{Layout, Node, Product};
use crate::client::Connection;
use crate::system::interrupt;

const START_LIMIT: Duration = Duration::from_secs(300);

/// Running brokers. They are killed when this is dropped or this process ends; their directory is
/// the caller's to remove.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
    launched: Instant,
}

impl Cluster {
    /// Starts a new cluster and waits until every node lists every other.
    pub fn start(product: &dyn Product, layout: &Layout) -> Result<Self> {
        check_ports(layout)?;
        let directory = &layout.directory;
        fs::create_dir_all(directory).with_context(|| format!("creating {directory:?}"))?;
        let nodes = layout.ids().map(|id| Node::prepare(product, layout, id));
        let mut cluster = Self {
            nodes: nodes.collect::<Result<_>>()?,
            launched: Instant::now(),
        };
        cluster.nodes.iter_mut().try_for_each(Node::start)?;
        (cluster.wait_until_serving()).with_context(|| format!("starting {}", product.name()))?;
        Ok(cluster)
    }

    /// When the first process was started, which is after any formatting of its directory.
    pub fn launched(&self) -> Instant {
        self.launched
    }

    /// The nodes, by ascending id.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node with this id.
    pub fn node(&mut self, id: i32) -> Result<&mut Node> {
        let node = self.nodes.iter_mut().find(|node| node.id() == id);
        node.with_context(|| format!("the cluster has no node {id}"))
    }

    /// Where clients connect to each node.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(Node::address).collect()
    }

    /// The value of a client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses = self.nodes.iter().map(|node| node.address().to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Fails if a node has ended without being told to.
    pub fn check(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::check)
    }

    /// Waits until every node answers and lists all the nodes as brokers.
    pub fn wait_until_serving(&mut self) -> Result<()> {
        let start = Instant::now();
        let count = self.nodes.len();
        for index in 0..count {
            while brokers_listed_by(&self.nodes[index]).ok() != Some(count) {
                self.check()?;
                if start.elapsed() > START_LIMIT {
                    let node = &self.nodes[index];
                    bail!("node {} does not serve:\n{}", node.id(), node.log_tail());
                }
                interrupt::sleep(Duration::from_millis(2) + start.elapsed() / 100)?;
            }
        }
        Ok(())
    }
}

fn brokers_listed_by(node: &Node) -> Result<usize> {
    let mut connection = Connection::open_with_timeout(node.address(), Duration::from_secs(2))?;
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    Ok(connection.call(12, &no_topics)?.brokers.len())
}

/// Were a port taken, the load would go to whoever holds it.
fn check_ports(layout: &Layout) -> Result<()> {
    ensure!(layout.nodes > 0, "a cluster needs a node");
    let end = u32::from(layout.first_port) + 3 * u32::from(layout.nodes);
    ensure!(
        layout.first_port > 0 && end <= 1 << 16,
        "ports {}..{end} do not all exist",
        layout.first_port
    );
    // A broker that was just killed holds its ports until the kernel has taken its ring apart.
    let deadline = Instant::now() + Duration::from_secs(5);
    for id in layout.ids() {
        for address in [0, 1, 2].map(|group| layout.address(group, id)) {
            while TcpListener::bind(address).is_err() && Instant::now() < deadline {
                interrupt::sleep(Duration::from_millis(10))?;
            }
            TcpListener::bind(address)
                .with_context(|| format!("{address} is not free; choose another --port"))?;
        }
    }
    Ok(())
}
