//! Where a broker is.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Result};

/// A broker's address, and the name that its certificate must bear.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub(super) host: String,
    pub(super) address: SocketAddr,
}

impl Endpoint {
    /// Prefers IPv4, as Java does.
    pub(super) fn resolve(host: &str, port: i32) -> Result<Self> {
        let port = u16::try_from(port).with_context(|| format!("{port} is not a port"))?;
        let addresses = (host, port).to_socket_addrs();
        let addresses = addresses.with_context(|| format!("looking up {host:?}"))?;
        let address = addresses.min_by_key(SocketAddr::is_ipv6);
        let address = address.with_context(|| format!("{host:?} has no address"))?;
        Ok(Self { host: host.into(), address })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let host = address.ip().to_string();
        Self { host, address }
    }
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = text.rsplit_once(':').context("expected HOST:PORT")?;
        let port = port.parse().context("expected HOST:PORT")?;
        Self::resolve(host.trim_matches(['[', ']']), port)
    }
}
