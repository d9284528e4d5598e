//! Connection limits for specific IP addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::value::{FromValue, Value};

/// `max.connections.per.ip.overrides`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionOverrides(pub(crate) BTreeMap<IpAddr, usize>);

impl FromValue for ConnectionOverrides {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let read = |item: &str| {
            let (ip, max) = item.rsplit_once(':')?;
            let ip: IpAddr = ip.trim().trim_matches(['[', ']']).parse().ok()?;
            Some((ip.to_canonical(), max.trim().parse().ok()?))
        };
        let overrides = value.items()?.map(|item| {
            let expected = "an IP address (not a host name), a colon and a number";
            read(item).ok_or_else(|| format!("Expected {expected}, but found {item:?}"))
        });
        overrides.collect::<Result<_, _>>().map(Self)
    }
}
