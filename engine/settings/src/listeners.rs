//! A node's addresses: Kafka's lists of listeners, the defaults, and the checks on them.

use crate::keys::same_listener;
use crate::layers::Properties;
use crate::{Address, ConfigError, Sasl, Settings, SettingsError, Tls, Voter};

/// The listener names to use when `listeners` and `controller.listener.names` are not set.
const DEFAULT_CLIENT_LISTENER: &str = "PLAINTEXT";
const DEFAULT_PEER_LISTENER: &str = "CONTROLLER";

/// A port for clients.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// The name, in capitals. A client is told each broker's address for the listener of this name.
    pub name: String,
    /// The address to bind.
    pub address: Address,
    /// Its TLS settings, if it uses TLS.
    pub tls: Option<Tls>,
    /// How clients log in, if they do.
    pub sasl: Option<Sasl>,
    pub(crate) advertise: Option<Address>,
}

/// One of Kafka's four security protocols.
#[derive(Clone, Copy, Default)]
pub(crate) struct SecurityProtocol {
    pub(crate) tls: bool,
    pub(crate) sasl: bool,
}

/// Checks Kafka's lists of listeners, and sets `listen`, `advertise` and `peer.advertise`, where
/// unset, from them.
pub(crate) fn apply_kafka_lists(pairs: &mut Properties) -> Result<(), ConfigError> {
    let (bound, advertised) = (list(pairs, "listeners")?, list(pairs, "advertised.listeners")?);
    let peers = peer_name(pairs);
    let names = client_names(pairs, &bound);
    // Error messages include this name without escaping it.
    if !is_name(&peers) {
        let reason = "Expected a name of letters, digits, - and _";
        return Err(invalid(pairs, "controller.listener.names", reason));
    }
    let map = "listener.security.protocol.map";
    if let Some(name) = names.iter().chain([&peers]).find(|it| protocol(pairs, it).is_none()) {
        let reason = format!("Map {name} to PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL");
        return Err(invalid(pairs, map, &reason));
    }
    if protocol(pairs, &peers).is_some_and(|it| it.sasl) {
        let reason = format!("Nodes do not use SASL: map {peers} to SSL, or set peer.secret.file");
        return Err(invalid(pairs, map, &reason));
    }
    let is_known = |name: &String| *name == peers || names.contains(name);
    if let Some((name, _)) = advertised.iter().find(|(name, _)| !is_known(name)) {
        let reason = format!("{name} is not among the listeners");
        return Err(invalid(pairs, "advertised.listeners", &reason));
    }
    for (key, list, name) in [
        ("listen", &bound, &names[0]),
        ("advertise", &advertised, &names[0]),
        ("peer.advertise", &advertised, &peers),
    ] {
        // An advertised listener with no host leaves the choice to the broker.
        let address =
            address_in(list, name).filter(|it| key.ends_with("listen") || !it.is_wildcard());
        if let Some(address) = address {
            pairs.entry(key.into()).or_insert(address.to_string());
        }
    }
    Ok(())
}

/// The controllers' entry in `listeners`.
pub(crate) fn listed_peer_port(pairs: &Properties) -> Option<Address> {
    address_in(&list(pairs, "listeners").ok()?, &peer_name(pairs)).cloned()
}

fn invalid(pairs: &Properties, name: &'static str, reason: &str) -> ConfigError {
    let value = pairs.get(name).cloned().unwrap_or_default();
    ConfigError::Invalid { name, value, reason: reason.into() }
}

fn items<'a>(pairs: &'a Properties, name: &str) -> impl Iterator<Item = &'a str> {
    let list = pairs.get(name).map_or("", String::as_str);
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

/// The names and addresses in the list of listeners called `name`.
fn list(pairs: &Properties, name: &'static str) -> Result<Vec<(String, Address)>, ConfigError> {
    let invalid = |reason: &str| invalid(pairs, name, reason);
    let mut found = Vec::new();
    for item in items(pairs, name) {
        let parts = item.split_once("://").filter(|(name, _)| is_name(name));
        let (listener, address) = parts.ok_or_else(|| invalid("Expected NAME://HOST:PORT,..."))?;
        let listener = listener.to_ascii_uppercase();
        let mut other_controllers = items(pairs, "controller.listener.names").skip(1);
        if other_controllers.any(|it| same_listener(it, &listener)) {
            return Err(invalid("Only the first of controller.listener.names is supported"));
        }
        if address_in(&found, &listener).is_some() {
            return Err(invalid("Each listener must have a different name"));
        }
        found.push((listener, Address::in_kafka_list(address).map_err(|why| invalid(&why))?));
    }
    Ok(found)
}

fn is_name(text: &str) -> bool {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    (1..=100).contains(&text.len()) && text.chars().all(in_name)
}

fn address_in<'a>(list: &'a [(String, Address)], name: &str) -> Option<&'a Address> {
    list.iter().find(|it| it.0 == name).map(|it| &it.1)
}

fn peer_name(pairs: &Properties) -> String {
    let explicit = items(pairs, "controller.listener.names").next();
    explicit.unwrap_or(DEFAULT_PEER_LISTENER).to_ascii_uppercase()
}

/// The names of the client listeners. There is at least one.
fn client_names(pairs: &Properties, bound: &[(String, Address)]) -> Vec<String> {
    let peers = peer_name(pairs);
    let names = bound.iter().map(|it| it.0.clone()).filter(|it| *it != peers);
    match Vec::from_iter(names) {
        names if names.is_empty() => vec![DEFAULT_CLIENT_LISTENER.into()],
        names => names,
    }
}

fn protocol(pairs: &Properties, listener: &str) -> Option<SecurityProtocol> {
    let mapped = items(pairs, "listener.security.protocol.map")
        .filter_map(|entry| entry.split_once(':'))
        .find_map(|(name, protocol)| same_listener(name.trim(), listener).then_some(protocol));
    let name = mapped.unwrap_or(listener).trim().to_ascii_uppercase();
    let (tls, sasl) = match name.as_str() {
        "PLAINTEXT" => (false, false),
        "SSL" => (true, false),
        "SASL_PLAINTEXT" => (false, true),
        "SASL_SSL" => (true, true),
        _ if mapped.is_none() && name == peer_name(pairs) => (false, false),
        _ => return None,
    };
    Some(SecurityProtocol { tls, sasl })
}

impl Settings {
    /// The ports for clients. The first is `listen`; a node that is only a controller has none.
    pub fn listeners(&self) -> Vec<Listener> {
        let pairs = &self.layers.startup;
        let [bound, advertised] =
            ["listeners", "advertised.listeners"].map(|name| list(pairs, name).unwrap_or_default());
        let names = client_names(pairs, &bound).into_iter();
        let listener = |(index, name): (usize, String)| {
            let protocol = self.protocol_of(&name)?;
            let (address, advertise) = match index {
                0 => (&self.listen, self.advertise.as_ref()),
                _ => {
                    let advertise = address_in(&advertised, &name).filter(|it| !it.is_wildcard());
                    (address_in(&bound, &name)?, advertise)
                }
            };
            Some(Listener {
                address: address.clone(),
                advertise: advertise.cloned(),
                tls: self.tls_of(&name, protocol),
                sasl: self.sasl_of(&name, protocol),
                name,
            })
        };
        let listeners = names.enumerate().filter_map(listener);
        listeners.filter(|_| self.roles.broker).collect()
    }

    /// The address to tell a listener's clients, given the `port` that it was bound to. `None`
    /// means a single node that listens on every address: tell each client the address that it
    /// connected to.
    pub fn advertised(&self, listener: &Listener, port: u16) -> Option<Address> {
        if listener.advertise.is_some() {
            return listener.advertise.clone();
        }
        let host = match (listener.address.is_wildcard(), self.voters.is_empty()) {
            (false, _) => listener.address.host.clone(),
            (true, false) => self.advertised_to_peers(0)?.host,
            (true, true) => return None,
        };
        Some(Address { host, port })
    }

    /// This node's actual ports, written as a value of the setting `name`.
    pub(crate) fn implied_addresses(&self, name: &str) -> Option<String> {
        if !name.contains("listener") && name != "advertise" {
            return None;
        }
        let (clients, peers) = (self.listeners(), self.peer_listener().0);
        let ports = clients.iter().map(|it| (&it.name, it.address.clone()));
        let ports = ports.chain(self.peer_listen.clone().map(|it| (&peers, it)));
        let advertised =
            |it: &Listener| self.advertised(it, it.address.port).unwrap_or(it.address.clone());
        let entries = match name {
            "advertise" => vec![advertised(clients.first()?).to_string()],
            "controller.listener.names" => vec![peers.clone()],
            "listeners" => ports.map(|(name, address)| format!("{name}://{address}")).collect(),
            "advertised.listeners" => {
                clients.iter().map(|it| format!("{}://{}", it.name, advertised(it))).collect()
            }
            // Without a map, a listener's name is its protocol, except on a plaintext peer port.
            "listener.security.protocol.map" => ports
                .map(|(name, _)| match self.protocol_of(name) {
                    Some(it) if it.tls || it.sasl => format!("{name}:{name}"),
                    _ => format!("{name}:PLAINTEXT"),
                })
                .collect(),
            _ => return None,
        };
        Some(entries.join(","))
    }

    pub(crate) fn protocol_of(&self, listener: &str) -> Option<SecurityProtocol> {
        protocol(&self.layers.startup, listener)
    }

    /// The peer port's name and protocol.
    pub(crate) fn peer_listener(&self) -> (String, SecurityProtocol) {
        let name = peer_name(&self.layers.startup);
        let protocol = self.protocol_of(&name).unwrap_or_default();
        (name, protocol)
    }

    /// The address to tell peers, given the `port` that `peer_listen` was bound to. There is none
    /// without a peer port.
    pub fn advertised_to_peers(&self, port: u16) -> Option<Address> {
        let listen = self.peer_listen.as_ref()?;
        let voter = self.own_voter().filter(|_| listen.is_wildcard());
        let explicit = self.peer_advertise.as_ref().or(voter.map(|voter| &voter.address));
        let address = explicit.cloned().unwrap_or(Address { port, ..listen.clone() });
        // Kafka's sample file gives a single node a wildcard peer port.
        Some(address).filter(|address| !address.is_wildcard() || !self.voters.is_empty())
    }

    pub(crate) fn own_voter(&self) -> Option<&Voter> {
        self.voters.iter().find(|voter| voter.id == self.node_id)
    }

    pub(crate) fn check_addresses(&self) -> Result<(), SettingsError> {
        self.check_roles()?;
        let unreachable = |it: &&Voter| it.id != self.node_id && it.address.is_wildcard();
        if let Some(voter) = self.voters.iter().find(unreachable) {
            return Err(SettingsError::WildcardVoter(voter.address.clone()));
        }
        let to_peers = self.advertised_to_peers(self.peer_listen.as_ref().map_or(0, |it| it.port));
        // A loopback listener is allowed if other machines can reach another one.
        let listeners = self.listeners();
        let to_clients = listeners.iter().filter_map(|it| self.advertised(it, it.address.port));
        let to_clients = to_clients.min_by_key(|it| (!it.is_wildcard(), it.is_loopback()));
        let is_remote = |it: &&Voter| it.id != self.node_id && !it.address.is_loopback();
        let remote = self.voters.iter().find(is_remote);
        // Advertising loopback is right behind a container's published port. With several voters it
        // is refused, because the brokers' addresses would hide each other.
        let is_forwarded = |it: &Listener| it.advertise.is_some() && !it.address.is_loopback();
        let is_intended = self.voters.len() == 1 && listeners.iter().any(is_forwarded);
        let to_clients = to_clients.filter(|it| !(is_intended && it.is_loopback()));
        for (address, flag, either_flag) in [
            (to_peers, "--peer-advertise", "--peer-listen or --peer-advertise"),
            (to_clients, "--advertise", "--listen or --advertise"),
        ] {
            let Some(address) = address else { continue };
            if address.is_wildcard() {
                return Err(SettingsError::Wildcard { address, flag });
            }
            if let Some(voter) = remote.filter(|_| address.is_loopback()) {
                let voter = voter.address.clone();
                return Err(SettingsError::Loopback { address, voter, flag: either_flag });
            }
        }
        Ok(())
    }

    fn check_roles(&self) -> Result<(), SettingsError> {
        let id = self.node_id.0;
        let is_local = |text: &str| text.parse().is_ok_and(|it: Address| it.is_loopback());
        let bootstrap = self.layers.startup.get("controller.quorum.bootstrap.servers");
        let names_others =
            bootstrap.is_some_and(|it| !it.trim().is_empty() && !is_local(it.trim()));
        match (self.voters.is_empty(), self.own_voter().is_some()) {
            (true, _) if names_others => Err(SettingsError::VotersWithoutIds),
            (true, _) if !self.roles.controller => Err(SettingsError::NoVoters),
            (false, true) if !self.roles.controller => Err(SettingsError::VoterNotController(id)),
            (false, false) if self.peer_listen.is_none() => Err(SettingsError::NoPeerAddress(id)),
            _ => Ok(()),
        }
    }
}
