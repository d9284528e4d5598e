//! The TLS and SASL settings that apply to each port.

use std::path::PathBuf;
use std::sync::Arc;

use crate::keys::{for_listener, same_listener};
use crate::listeners::SecurityProtocol;
use crate::{Address, ClientAuth, Sasl, Secrets, Settings, SettingsError, StoreSource, Tls};

/// The name of the HTTP port in `listener.name.NAME.KEY`.
pub(crate) const HTTP: &str = "HTTP";

/// The chain, the key and the trusted certificates each have two settings: a file, and inline text.
pub(crate) const CHAIN: [&str; 2] = ["ssl.keystore.location", "ssl.keystore.certificate.chain"];
pub(crate) const KEY: [&str; 2] = ["ssl.key.location", "ssl.keystore.key"];
pub(crate) const TRUSTED: [&str; 2] = ["ssl.truststore.location", "ssl.truststore.certificates"];

impl Settings {
    /// Adds the contents of the secret files that these settings name.
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        Arc::make_mut(&mut self.layers).secrets = secrets;
        self
    }

    /// What [`Settings::with_secrets`] was given.
    pub fn secrets(&self) -> &Secrets {
        &self.layers.secrets
    }

    /// The peer port's TLS settings, if it uses TLS.
    pub fn peer_tls(&self) -> Option<Tls> {
        let (name, protocol) = self.peer_listener();
        self.tls_of(&name, protocol).map(|tls| Tls { client_auth: ClientAuth::Required, ..tls })
    }

    /// The HTTP port's TLS settings, if it uses TLS.
    pub fn http_tls(&self) -> Option<Tls> {
        let protocol = SecurityProtocol { tls: self.http_has_tls, sasl: false };
        let mut tls = self.tls_of(HTTP, protocol)?;
        // Health probes have no certificate, so only the port's own setting can require one.
        if tls.client_auth == ClientAuth::Required && !self.has_override(HTTP, "ssl.client.auth") {
            tls.client_auth = ClientAuth::Requested;
        }
        Some(tls)
    }

    /// Refuses a peer port at `address` that other machines could reach without authenticating.
    pub fn check_peer_port(&self, address: &Address) -> Result<(), SettingsError> {
        if self.authenticates_peers() || self.allow_unauthenticated_peers || address.is_loopback() {
            Ok(())
        } else {
            Err(SettingsError::UnauthenticatedPeerPort(address.clone()))
        }
    }

    /// Whether nodes authenticate each other, with a secret or with certificates.
    pub fn authenticates_peers(&self) -> bool {
        self.peer_secret_file.is_some() || self.peer_listener().1.tls
    }

    pub(crate) fn tls_of(&self, listener: &str, protocol: SecurityProtocol) -> Option<Tls> {
        let own = protocol.tls.then(|| self.with_listener_overrides(listener))?;
        let keystore = StoreSource::either(own.keystore, own.inline_chain, CHAIN);
        let keystore = keystore.unwrap_or(StoreSource::File(PathBuf::new()));
        // As in Kafka, a SASL listener asks for certificates only if it has its own
        // ssl.client.auth.
        let is_asked = !protocol.sasl || self.has_override(listener, "ssl.client.auth");
        Some(Tls {
            key: StoreSource::either(own.key, own.inline_key, KEY).unwrap_or(keystore.clone()),
            keystore,
            truststore: StoreSource::either(own.truststore, own.inline_trusted, TRUSTED),
            keystore_password: own.keystore_password,
            key_password: own.key_password,
            truststore_password: own.truststore_password,
            client_auth: if is_asked { own.client_auth } else { ClientAuth::None },
            versions: own.tls_versions,
            principals: own.principal_rules,
        })
    }

    pub(crate) fn sasl_of(&self, listener: &str, protocol: SecurityProtocol) -> Option<Sasl> {
        let own = protocol.sasl.then(|| self.with_listener_overrides(listener))?;
        Some(Sasl {
            mechanisms: own.mechanisms,
            session: Some(own.login_lifetime).filter(|it| !it.is_zero()),
        })
    }

    /// Each `listener.name.NAME.KEY` that is set, as its full name, `NAME` and `KEY`.
    pub(crate) fn overrides(&self) -> impl Iterator<Item = (&str, &str, &'static str)> {
        self.layers.startup.keys().filter_map(|name| {
            for_listener(name).map(|(listener, key)| (name.as_str(), listener, key.name))
        })
    }

    pub(crate) fn has_override(&self, listener: &str, key: &str) -> bool {
        self.overrides().any(|(_, of, found)| same_listener(of, listener) && found == key)
    }

    fn with_listener_overrides(&self, listener: &str) -> Self {
        let mut layers = (*self.layers).clone();
        let has_override =
            |keys: [&str; 2]| keys.iter().any(|key| self.has_override(listener, key));
        // A key belongs to one certificate, so a listener with its own chain does not inherit the
        // key.
        for (keys, owner) in [(CHAIN, CHAIN), (KEY, CHAIN), (KEY, KEY), (TRUSTED, TRUSTED)] {
            if has_override(owner) {
                layers.startup.retain(|name, _| !keys.contains(&name.as_str()));
            }
        }
        for (name, _, key) in self.overrides().filter(|it| same_listener(it.1, listener)) {
            layers.startup.insert(key.into(), self.layers.startup[name].clone());
        }
        Self::from_explicit_values(layers, Vec::new())
    }
}
