//! A node's addresses: Kafka's way to write them, their defaults, and which of them go together.

use crate::layers::Pairs;
use crate::{Address, ConfigError, Settings, SettingsError, Voter};

/// Sets `listen`, `advertise` and their peer twins, where unset, from Kafka's lists of listeners.
pub(crate) fn translate(pairs: &mut Pairs) -> Result<(), ConfigError> {
    for (name, for_clients, for_peers) in [
        ("listeners", "listen", "peer.listen"),
        ("advertised.listeners", "advertise", "peer.advertise"),
    ] {
        let (clients, peers) = split(pairs, name)?;
        for (key, address) in [(for_clients, clients), (for_peers, peers)] {
            // An advertised listener with no host leaves the choice to the broker.
            if let Some(address) = address.filter(|it| name == "listeners" || !it.is_wildcard()) {
                pairs.entry(key.into()).or_insert(address.to_string());
            }
        }
    }
    Ok(())
}

/// The addresses for clients and for peers in the list of listeners called `name`.
fn split(
    pairs: &Pairs,
    name: &'static str,
) -> Result<(Option<Address>, Option<Address>), ConfigError> {
    let items = |name| {
        let list = pairs.get(name).map_or("", String::as_str);
        list.split(',').map(str::trim).filter(|it| !it.is_empty())
    };
    let invalid = |reason: &str| ConfigError::Invalid {
        name,
        value: pairs[name].clone(),
        reason: reason.into(),
    };
    let (mut clients, mut peers) = (None, None);
    for item in items(name) {
        let parts = item.split_once("://");
        let (listener, address) = parts.ok_or_else(|| invalid("Expected NAME://HOST:PORT,..."))?;
        let is_this = |name: &str| name.trim().eq_ignore_ascii_case(listener);
        let for_peers = items("controller.listener.names").any(is_this);
        let protocol = items("listener.security.protocol.map")
            .filter_map(|entry| entry.split_once(':'))
            .find_map(|(name, protocol)| is_this(name).then_some(protocol.trim()))
            .unwrap_or(listener)
            .to_ascii_uppercase();
        match protocol.as_str() {
            "PLAINTEXT" => {}
            "SSL" | "SASL_PLAINTEXT" | "SASL_SSL" => {
                return Err(ConfigError::Security(format!("The listener {item}")));
            }
            unmapped if for_peers && is_this(unmapped) => {}
            _ => return Err(invalid("Map each name in listener.security.protocol.map")),
        }
        let address = address.parse().map_err(|why: String| invalid(&why))?;
        let slot = if for_peers { &mut peers } else { &mut clients };
        if slot.replace(address).is_some() {
            return Err(invalid(
                "Only one listener for clients and one in controller.listener.names are supported",
            ));
        }
    }
    Ok((clients, peers))
}

impl Settings {
    /// The address to tell clients, given the `port` that `listen` was bound to. With none, a lone
    /// node listens on every address: tell each client the one that it connected to.
    pub fn advertised(&self, port: u16) -> Option<Address> {
        if self.advertise.is_some() {
            return self.advertise.clone();
        }
        let host = match (self.listen.is_wildcard(), self.voters.is_empty()) {
            (false, _) => self.listen.host.clone(),
            (true, false) => self.advertised_to_peers(0)?.host,
            (true, true) => return None,
        };
        Some(Address { host, port })
    }

    /// The address to tell peers, given the `port` that `peer_listen` was bound to. There is none
    /// without a peer port.
    pub fn advertised_to_peers(&self, port: u16) -> Option<Address> {
        let listen = self.peer_listen.as_ref()?;
        let voter = self.own_voter().filter(|_| listen.is_wildcard());
        let stated = (self.peer_advertise.as_ref()).or(voter.map(|voter| &voter.address));
        let host = listen.host.clone();
        let address = stated.cloned().unwrap_or(Address { host, port });
        // Kafka's sample file gives a lone node a wildcard peer port.
        Some(address).filter(|address| !address.is_wildcard() || !self.voters.is_empty())
    }

    pub(crate) fn own_voter(&self) -> Option<&Voter> {
        self.voters.iter().find(|voter| voter.id == self.node_id)
    }

    pub(crate) fn check_addresses(&self) -> Result<(), SettingsError> {
        self.check_roles()?;
        let to_peers = self.advertised_to_peers(self.peer_listen.as_ref().map_or(0, |it| it.port));
        let to_clients = self.advertised(self.listen.port);
        let remote = (self.voters.iter()).find(|voter| !voter.address.is_loopback());
        for (address, flag) in [
            (to_peers, "--peer-advertise"),
            (to_clients.filter(|_| self.roles.broker), "--advertise"),
        ] {
            match (address, remote) {
                (Some(address), _) if address.is_wildcard() => {
                    return Err(SettingsError::Wildcard { address, flag });
                }
                (Some(address), Some(voter)) if address.is_loopback() => {
                    return Err(SettingsError::Loopback {
                        address,
                        voter: voter.address.clone(),
                        flag: match flag {
                            "--advertise" => "--listen or --advertise",
                            _ => "--peer-listen or --peer-advertise",
                        },
                    });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_roles(&self) -> Result<(), SettingsError> {
        let id = self.node_id.0;
        let is_local = |text: &str| text.parse().is_ok_and(|it: Address| it.is_loopback());
        let bootstrap = self.layers.fixed.get("controller.quorum.bootstrap.servers");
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
