//! Where the nodes of a cluster run.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;

use crate::Node;
use crate::system::Cpus;

/// A broker that can be launched: Skidway or Kafka.
pub trait Product {
    /// The name to print.
    fn name(&self) -> &'static str;

    /// Makes the directory of node `id`, and returns the node, which is not running yet.
    fn node(&self, layout: &Layout, id: i32) -> Result<Node>;
}

/// Where and how the nodes of a cluster run. Each is both broker and controller; ids start at 1.
#[derive(Clone, Debug)]
pub struct Layout {
    /// How many nodes.
    pub nodes: u16,
    /// The loopback address that they all listen on.
    pub ip: Ipv4Addr,
    /// The first of `3 * nodes` ports: those for clients, then for peers, then for HTTP.
    pub first_port: u16,
    /// Gets a directory for each node, with its data and its log.
    pub directory: PathBuf,
    /// Confines every node.
    pub cpus: Option<Cpus>,
    /// Whether each node gets only one of those CPUs.
    pub one_cpu_each: bool,
    /// Broker settings, by Kafka's names.
    pub settings: Vec<(String, String)>,
}

impl Layout {
    /// Nodes on 127.0.0.1 at their default settings, on any CPU.
    pub fn new(nodes: u16, first_port: u16, directory: impl Into<PathBuf>) -> Self {
        Self {
            nodes,
            ip: Ipv4Addr::LOCALHOST,
            first_port,
            directory: directory.into(),
            cpus: None,
            one_cpu_each: false,
            settings: Vec::new(),
        }
    }

    /// Adds a broker setting.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// Gives a lone node a second listener for clients, on the port after its own three.
    /// `protocol` is its name too. Returns its address.
    pub fn add_listener(&mut self, protocol: &str) -> SocketAddr {
        assert_eq!(self.nodes, 1, "only a lone node gets a second listener");
        let ([plain, peer, _], added) = (self.addresses(1), self.address(3));
        let for_clients = format!("PLAINTEXT://{plain},{protocol}://{added}");
        let protocols = format!("PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,{protocol}:{protocol}");
        let settings = [
            ("listeners", format!("{for_clients},CONTROLLER://{peer}")),
            ("advertised.listeners", for_clients),
            ("listener.security.protocol.map", protocols),
        ];
        let settings = settings.map(|(key, value)| (key.into(), value));
        self.settings.extend(settings);
        added
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = i32> + use<> {
        1..=i32::from(self.nodes)
    }

    pub(crate) fn cpus_of(&self, id: i32) -> Option<Cpus> {
        let all = self.cpus.as_ref()?;
        let own = self.one_cpu_each.then(|| all.nth(id as usize - 1));
        own.or_else(|| Some(all.clone()))
    }

    fn address(&self, offset: u16) -> SocketAddr {
        (self.ip, self.first_port + offset).into()
    }

    /// Where node `id` listens for clients, for peers and for HTTP.
    pub(crate) fn addresses(&self, id: i32) -> [SocketAddr; 3] {
        [0, 1, 2].map(|group| self.address(group * self.nodes + (id - 1) as u16))
    }

    pub(crate) fn voters(&self) -> String {
        let voter = |id| format!("{id}@{}", self.addresses(id)[1]);
        Vec::from_iter(self.ids().map(voter)).join(",")
    }
}
