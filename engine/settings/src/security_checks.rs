//! Finds security settings that are missing, that conflict, or that would have no effect.

use std::path::PathBuf;

use crate::keys::{LISTENER_PREFIX, NodeKey, SASL_KEYS, TLS_KEYS, same_listener, same_override};
use crate::port_security::{CHAIN, HTTP, KEY, TRUSTED};
use crate::{CONNECTION_RATE, ClientAuth, Settings, SettingsError, StoreSource, Tls, kafka_keys};

impl Settings {
    /// Each way in which the node would be less protected than its settings suggest.
    pub(crate) fn security_problems(&self) -> Vec<SettingsError> {
        let problems =
            [self.missing_files(), self.stores_given_twice(), self.ineffective_settings()].concat();
        let problems = problems.into_iter().chain(self.unprotected_replication());
        problems.map(|(name, problem)| SettingsError::Security { name, problem }).collect()
    }

    /// The name and TLS settings of each port except the peer port.
    fn client_and_http_ports(&self) -> impl Iterator<Item = (String, Option<Tls>)> + use<> {
        let listeners = self.listeners().into_iter().map(|it| (it.name, it.tls));
        listeners.chain([(HTTP.into(), self.http_tls())])
    }

    fn missing_files(&self) -> Vec<(String, String)> {
        let mut problems = Vec::new();
        let mut need = |key: &str, why: String| {
            problems.push((key.into(), format!("must name a file, since {why}")));
        };
        let peers = self.peer_listener().0;
        for (name, tls) in self.client_and_http_ports().chain([(peers.clone(), self.peer_tls())]) {
            let Some(tls) = tls else { continue };
            if tls.keystore == StoreSource::File(PathBuf::new()) {
                need("ssl.keystore.location", format!("{name} uses TLS"));
            }
            let key = "ssl.truststore.location";
            let mut for_clients = self.client_and_http_ports().filter_map(|it| it.1);
            let is_shared = for_clients
                .any(|it| it.client_auth != ClientAuth::None && it.truststore == tls.truststore);
            let is_explicit = TRUSTED.iter().any(|key| self.has_override(&name, key));
            let has_override = is_explicit && tls.truststore.is_some() && !is_shared;
            if name == peers && !has_override {
                let why = "the peer port accepts any certificate that it trusts as a node's: \
                           give it a certificate authority that signs none for clients";
                need(&format!("{LISTENER_PREFIX}{}.{key}", name.to_lowercase()), why.into());
            } else if tls.client_auth != ClientAuth::None && tls.truststore.is_none() {
                need(key, format!("{name} asks clients for certificates"));
            }
        }
        problems
    }

    fn stores_given_twice(&self) -> Vec<(String, String)> {
        let given =
            |name: &str| self.layers.startup.get(name).is_some_and(|it| !it.trim().is_empty());
        let mut problems = Vec::new();
        for name in self.layers.startup.keys().filter(|name| given(name)) {
            for [file, inline] in [CHAIN, KEY, TRUSTED] {
                if name.strip_suffix(inline).is_some_and(|it| given(&format!("{it}{file}"))) {
                    problems.push((name.clone(), format!("and {file} are both set: set only one")));
                }
            }
        }
        problems
    }

    fn ineffective_settings(&self) -> Vec<(String, String)> {
        let (listeners, (peers, peer_protocol)) = (self.listeners(), self.peer_listener());
        let mut ineffective = Vec::new();
        for (name, listener, key) in self.overrides() {
            let found = listeners.iter().find(|it| same_listener(&it.name, listener));
            let protocol = match found {
                Some(found) => Some((found.tls.is_some(), found.sasl.is_some())),
                None if same_listener(HTTP, listener) && !same_listener(&peers, listener) => {
                    Some((self.http_has_tls, false))
                }
                None => same_listener(&peers, listener).then_some((peer_protocol.tls, false)),
            };
            let is_duplicate =
                |(other, ..): (&str, _, _)| other > name && same_override(name, other);
            let why = match protocol {
                _ if self.overrides().any(is_duplicate) => "it is also set under another spelling",
                None if self.roles.broker => "there is no such listener",
                Some((false, _)) if TLS_KEYS.contains(&key) => "that listener does not use TLS",
                Some((_, false)) if SASL_KEYS.contains(&key) => "that listener does not use SASL",
                Some(_) if found.is_none() && key == CONNECTION_RATE => {
                    "only the connections of clients are limited"
                }
                _ => continue,
            };
            ineffective.push((name, why));
        }
        let any = |tls: bool, sasl: Option<bool>| {
            let mut all = listeners.iter();
            all.any(|it| (!tls || it.tls.is_some()) && sasl.is_none_or(|s| s == it.sasl.is_some()))
        };
        let no_tls = !any(true, None) && !peer_protocol.tls && !self.http_has_tls;
        let no_sasl = !any(false, Some(true));
        let without_login = listeners.iter().filter(|it| it.sasl.is_none());
        let mut by_subject = without_login.filter_map(|it| it.tls.clone()).chain(self.http_tls());
        let no_subjects = by_subject.all(|tls| tls.client_auth == ClientAuth::None);
        let rules: [(&[&str], bool, &str); 6] = [
            (
                &["ssl.principal.mapping.rules"],
                !no_tls && no_subjects,
                "no SSL listener asks clients for certificates; set ssl.client.auth",
            ),
            (TLS_KEYS, no_tls, "no listener uses TLS"),
            (SASL_KEYS, no_sasl, "no listener uses SASL"),
            (
                &["sasl.first.users.file"],
                // With an authorizer, users log in to the HTTP port.
                no_sasl && !self.authorizes,
                "no listener uses SASL",
            ),
            (
                &["ssl.client.auth"],
                !no_tls && !any(true, Some(false)),
                "it affects only SSL listeners; for SASL_SSL, set listener.name.NAME.ssl.client.auth",
            ),
            (
                &["super.users", "allow.everyone.if.no.acl.found"],
                !self.authorizes,
                "without authorizer.class.name everyone may do everything",
            ),
        ];
        // A node that is only a controller may share its file with brokers.
        for (keys, _, why) in rules.into_iter().filter(|it| it.1 && self.roles.broker) {
            let changed =
                keys.iter().filter(|key| !key.ends_with(".type") && self.differs_from_default(key));
            ineffective.extend(changed.map(|&key| (key, why)));
        }
        let problem =
            |(name, why): (&str, _)| (name.into(), format!("would have no effect: {why}"));
        ineffective.into_iter().map(problem).collect()
    }

    fn differs_from_default(&self, name: &str) -> bool {
        let default = NodeKey::find(name).and_then(|key| key.definition.default);
        let given = self.layers.startup.get(name);
        given.is_some_and(|it| !it.trim().eq_ignore_ascii_case(default.unwrap_or_default()))
    }

    /// Kafka's brokers replicate through a listener, and Skidway's through the peer port.
    fn unprotected_replication(&self) -> Option<(String, String)> {
        let keys = kafka_keys::INTER_BROKER;
        let (key, name) =
            keys.iter().find_map(|&key| Some((key, self.layers.startup.get(key)?)))?;
        let asked = self.protocol_of(name.trim());
        let asked = asked.filter(|_| !self.voters.is_empty() && self.peer_listen.is_some())?;
        let problem = if asked.tls && !self.peer_listener().1.tls {
            "asks for encrypted replication, but replicas use the peer port: \
             map the listener in controller.listener.names to SSL"
        } else if asked.sasl && !self.authenticates_peers() {
            "asks brokers to log in to each other, but replicas use the peer port: \
             set peer.secret.file"
        } else {
            return None;
        };
        Some((key.into(), problem.into()))
    }
}
