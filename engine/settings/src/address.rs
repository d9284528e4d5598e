//! Where a node listens, and where others find it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use skidway_records::NodeId;

use crate::value::{FromValue, Value};

/// A host and a port. It prints as `host:port`, ready to bind or dial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// A name or an IP address, without brackets. An IPv6 address may end in `%` and its zone.
    pub host: String,
    /// In an address to listen on, 0 asks for any free port.
    pub port: u16,
}

impl Address {
    /// Whether it means every address of the machine.
    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Whether only its own machine can reach it.
    pub fn is_loopback(&self) -> bool {
        let name = self.host.strip_suffix('.').unwrap_or(&self.host);
        name.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// The host as an IP address, or `None` if it is a name.
    pub fn ip(&self) -> Option<IpAddr> {
        let (host, _zone) = self.host.split_once('%').unwrap_or((&self.host, ""));
        host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// Parses an address in one of Kafka's lists, where an IPv6 address may lack its brackets.
    pub(crate) fn in_kafka_list(text: &str) -> Result<Self, String> {
        text.parse().or_else(|error| {
            let bracketed = text.rsplit_once(':').map(|(host, port)| format!("[{host}]:{port}"));
            bracketed.and_then(|it| it.parse().ok()).ok_or(error)
        })
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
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

/// An empty host, as in Kafka's `:9092`, is the wildcard of both IPv6 and IPv4.
impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |text: &str| {
            let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            (1..=253).contains(&text.len()) && text.chars().all(in_name)
        };
        let ipv6 = |text: &str| text.parse::<Ipv6Addr>().ok();
        let address = text.rsplit_once(':').and_then(|(host, port)| {
            let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
                Some(ip) => match ip.split_once('%') {
                    Some((ip, zone)) if is_name(zone) => format!("{}%{zone}", ipv6(ip)?),
                    _ => ipv6(ip)?.to_canonical().to_string(),
                },
                None if host.is_empty() => "::".into(),
                None => is_name(host).then(|| host.into())?,
            };
            Some(Self { host, port: port.parse().ok()? })
        });
        address.ok_or_else(|| {
            "Expected HOST:PORT, such as 127.0.0.1:9092, [::1]:9092, or :9092 for every address"
                .into()
        })
    }
}

impl FromValue for Address {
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

/// The voters are sorted by id.
impl FromValue for Vec<Voter> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let mut voters = Self::new();
        for item in value.items()? {
            let voter = item.split_once('@').and_then(|(id, address)| {
                let id = NodeId::from_wire(id.parse().ok()?)?;
                Some(Voter { id, address: Address::in_kafka_list(address).ok()? })
            });
            let voter = voter.ok_or("Expected ID@HOST:PORT,..., such as 1@10.0.0.1:9093")?;
            // A single voter may have a wildcard address, since no other voter connects to it.
            if voter.address.is_wildcard() && value.items()?.count() > 1 || voter.address.port == 0
            {
                return Err(format!("Nobody can connect to {}", voter.address));
            }
            if voters.iter().any(|known| known.id == voter.id || known.address == voter.address) {
                return Err(format!("The id or the address of {item} is listed twice"));
            }
            voters.push(voter);
        }
        voters.sort_by_key(|voter| voter.id);
        Ok(voters)
    }
}
