//! Where a node listens, and where others find it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use skidway_records::NodeId;

use crate::value::{Typed, Value};

/// A host and a port. It prints as `host:port`, ready to bind or dial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// In an address to listen on, 0 asks for any free port.
    pub port: u16,
}

impl Address {
    /// Whether it stands for every address of the machine.
    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Whether only its own machine can reach it.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host = address.ip().to_canonical().to_string();
        let port = address.port();
        Self { host, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// An empty host, as in Kafka's `:9092`, is the wildcard.
impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(address.into());
        }
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let address = text.rsplit_once(':').and_then(|(host, port)| {
            let host = if host.is_empty() { "0.0.0.0" } else { host };
            let port = port.parse().ok()?;
            (host.len() <= 253 && host.chars().all(in_name)).then(|| Self {
                host: host.into(),
                port,
            })
        });
        address.ok_or_else(|| "Expected HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092".into())
    }
}

impl Typed for Address {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.text()?.parse()
    }
}

/// A member of the controller quorum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// Its node id.
    pub id: NodeId,
    /// Its peer port.
    pub address: Address,
}

/// In order of id.
impl Typed for Vec<Voter> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let mut voters = Self::new();
        for item in value.items()? {
            let voter = item.split_once('@').and_then(|(id, address)| {
                let id = NodeId::from_wire(id.parse().ok()?)?;
                let address = address.parse().ok()?;
                Some(Voter { id, address })
            });
            let voter = voter.ok_or("Expected ID@HOST:PORT,..., such as 1@10.0.0.1:9093")?;
            if voter.address.is_wildcard() || voter.address.port == 0 {
                return Err(format!("Nobody can connect to {}", voter.address));
            }
            if (voters.iter()).any(|known| known.id == voter.id || known.address == voter.address) {
                return Err(format!("The id or the address of {item} is there twice"));
            }
            voters.push(voter);
        }
        voters.sort_by_key(|voter| voter.id);
        Ok(voters)
    }
}
