//! Runs Kafka or Skidway on loopback, as one node or several.

mod certificate;
mod cluster;
mod kafka;
mod node;
mod skidway;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

pub use cluster::Cluster;
pub use kafka::Kafka;
pub use node::Node;
pub use skidway::Skidway;

use crate::client::{Admin, Security};
use crate::system::Cpus;

/// A broker that can be launched.
pub trait Product {
    /// The name to print.
    fn name(&self) -> &'static str;

    /// Readies the empty directory of node `id` for its first start.
    fn prepare(&self, layout: &Layout, id: i32) -> Result<()>;

    /// The command that starts node `id`.
    fn command(&self, layout: &Layout, id: i32) -> Command;
}

/// Where and how the nodes of a cluster run. Each is both broker and controller; ids start at 1.
#[derive(Clone, Debug)]
pub struct Layout {
    /// How many nodes.
    pub nodes: u16,
    /// The first of `3 * nodes` loopback ports; the clients' ports come first.
    pub first_port: u16,
    /// Gets a directory for each node, with its data and its log.
    pub directory: PathBuf,
    /// Confines every node.
    pub cpus: Option<Cpus>,
    /// Whether each node gets only one of those.
    pub apart: bool,
    /// Broker settings, by Kafka's names.
    pub settings: Vec<(String, String)>,
}

impl Layout {
    /// Nodes at their default settings, on any CPU.
    pub fn new(nodes: u16, first_port: u16, directory: impl Into<PathBuf>) -> Self {
        Self {
            nodes,
            first_port,
            directory: directory.into(),
            cpus: None,
            apart: false,
            settings: Vec::new(),
        }
    }

    /// Adds a broker setting.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// Gives a lone node a fourth port, with TLS, and returns a client of that port.
    pub fn listen_with_tls(&mut self) -> Result<Admin> {
        ensure!(self.nodes == 1, "only a lone node gets a port with TLS");
        let (plain, peer, tls) = (
            self.client_address(1),
            self.peer_address(1),
            self.address(3, 1),
        );
        let keys = certificate::issue(&self.directory)?;
        let for_clients = format!("PLAINTEXT://{plain},SSL://{tls}");
        let protocols = "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT";
        *self = (self.clone())
            .set("listeners", &format!("{for_clients},CONTROLLER://{peer}"))
            .set("advertised.listeners", &for_clients)
            .set("listener.security.protocol.map", protocols)
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", &keys.to_string_lossy());
        let security = Security {
            tls_ca: Some(keys),
            ..Security::default()
        };
        Ok(Admin::with_access(vec![tls.into()], security.access()?))
    }

    fn ids(&self) -> impl Iterator<Item = i32> + use<> {
        1..=i32::from(self.nodes)
    }

    fn cpus_of(&self, id: i32) -> Option<Cpus> {
        let all = self.cpus.as_ref()?;
        Some(match self.apart {
            true => all.nth(id as usize - 1),
            false => all.clone(),
        })
    }

    fn address(&self, group: u16, id: i32) -> SocketAddr {
        let port = self.first_port + group * self.nodes + (id - 1) as u16;
        (Ipv4Addr::LOCALHOST, port).into()
    }

    fn client_address(&self, id: i32) -> SocketAddr {
        self.address(0, id)
    }

    fn peer_address(&self, id: i32) -> SocketAddr {
        self.address(1, id)
    }

    fn http_address(&self, id: i32) -> SocketAddr {
        self.address(2, id)
    }

    fn voters(&self) -> String {
        let voter = |id| format!("{id}@{}", self.peer_address(id));
        self.ids().map(voter).collect::<Vec<_>>().join(",")
    }

    fn node_directory(&self, id: i32) -> PathBuf {
        self.directory.join(format!("node-{id}"))
    }

    fn data_directory(&self, id: i32) -> PathBuf {
        self.node_directory(id).join("data")
    }
}
