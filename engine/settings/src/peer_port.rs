//! Chooses the peer port when `peer.listen` is not set.

use crate::listeners::listed_peer_port;
use crate::{Address, Listener, Settings, kafka_keys};

impl Settings {
    /// Fills in `peer_listen`, and for a broker with Kafka's listeners `peer_advertise` too.
    pub(crate) fn resolve_peer_port(&mut self) {
        if self.peer_listen.is_some() {
            return;
        }
        if !self.keeps_peer_port_closed() {
            self.peer_listen = self.implied_peer_port();
        }
        if let Some((listen, advertise)) = self.peer_port_from_inter_broker_listener() {
            self.peer_listen = Some(listen);
            self.peer_advertise.get_or_insert(advertise);
        }
    }

    /// Whether this is a single node that leaves its implied peer port closed, because anyone on
    /// the network could connect to that port as a node.
    pub fn keeps_peer_port_closed(&self) -> bool {
        let is_alone = self.voters.iter().all(|voter| voter.id == self.node_id);
        let is_open = |address| self.check_peer_port(&address).is_err();
        is_alone
            && self.roles.broker
            && !self.is_set("peer.listen")
            && self.implied_peer_port().is_some_and(is_open)
    }

    /// The listener through which Kafka's brokers would replicate.
    pub fn inter_broker_listener(&self) -> Option<Listener> {
        let keys = kafka_keys::INTER_BROKER;
        let explicit = keys.iter().find_map(|&key| self.layers.startup.get(key));
        let name = explicit.map_or("PLAINTEXT", |name| name.trim());
        self.listeners().into_iter().find(|it| it.name.eq_ignore_ascii_case(name))
    }

    fn implied_peer_port(&self) -> Option<Address> {
        let as_voter = || self.own_voter().map(|voter| voter.address.clone());
        listed_peer_port(&self.layers.startup).or_else(as_voter)
    }

    /// In Kafka, a node that is only a broker has no controller listener. Such a node uses the
    /// first voter's port number on its inter-broker host, unless a controller may be on that host.
    fn peer_port_from_inter_broker_listener(&self) -> Option<(Address, Address)> {
        let voter = self.voters.first().filter(|_| self.own_voter().is_none())?;
        if self.peer_listen.is_some() || !self.is_set("controller.listener.names") {
            return None;
        }
        let listener = self.inter_broker_listener()?;
        let host = listener.advertise.unwrap_or(listener.address.clone()).host;
        let is_here = |it: &Address| it.is_loopback() || it.host.eq_ignore_ascii_case(&host);
        if self.voters.iter().any(|voter| is_here(&voter.address)) {
            return None;
        }
        let taken = Vec::from_iter(self.listeners().iter().map(|it| it.address.port));
        let port = (voter.address.port..=u16::MAX).find(|port| !taken.contains(port))?;
        let listen = Address { port, ..listener.address };
        Some((listen, Address { host, port }))
    }
}
