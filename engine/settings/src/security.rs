//! How a port is protected: the settings' values, and which of them go together.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skidway_security::{Mechanism, PrincipalRules, Secret};

use crate::catalogue::NodeKey;
use crate::listeners::{Protocol, same_listener};
use crate::value::{Typed, Value, one_of};
use crate::{Address, Settings, SettingsError};

const PREFIX: &str = "listener.name.";

/// Stands for the HTTP port in `listener.name.NAME.KEY`.
const HTTP: &str = "HTTP";

const TLS_KEYS: &[&str] = &[
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.principal.mapping.rules",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];
/// The two ways to give each of a chain, a key and the authorities: in a file, and inline.
const CHAIN: [&str; 2] = ["ssl.keystore.location", "ssl.keystore.certificate.chain"];
const KEY: [&str; 2] = ["ssl.key.location", "ssl.keystore.key"];
const TRUSTED: [&str; 2] = ["ssl.truststore.location", "ssl.truststore.certificates"];
const SASL_KEYS: &[&str] = &["connections.max.reauth.ms", "sasl.enabled.mechanisms"];

/// How a port encrypts.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// Its certificate chain.
    pub keystore: StoreSource,
    /// Its private key, which may be in the same place.
    pub key: StoreSource,
    /// The authorities that vouch for the other side.
    pub truststore: Option<StoreSource>,
    /// Opens `keystore`.
    pub keystore_password: Option<Secret>,
    /// Opens the key, if that has a password of its own.
    pub key_password: Option<Secret>,
    /// Opens `truststore`.
    pub truststore_password: Option<Secret>,
    /// Whether the other side must show a certificate.
    pub client_auth: ClientAuth,
    /// The versions that it speaks.
    pub versions: TlsVersions,
    /// How a certificate names a user.
    pub principals: PrincipalRules,
}

/// Where certificates or a key are. It prints as the file's or the setting's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreSource {
    /// In this file.
    File(PathBuf),
    /// In the value of this setting.
    Inline(&'static str, Secret),
}

impl StoreSource {
    fn either(
        file: Option<String>,
        inline: Option<Secret>,
        keys: [&'static str; 2],
    ) -> Option<Self> {
        let inline = inline.map(|text| Self::Inline(keys[1], text));
        file.map(|path| Self::File(path.into())).or(inline)
    }
}

impl fmt::Display for StoreSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path:?}"),
            Self::Inline(setting, _) => f.write_str(setting),
        }
    }
}

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    /// It isn't asked.
    None,
    /// If it shows one, that must be valid.
    Requested,
    /// It must.
    Required,
}

/// At least one is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TlsVersions {
    /// TLS 1.2.
    pub tls12: bool,
    /// TLS 1.3.
    pub tls13: bool,
}

/// How a listener's clients log in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sasl {
    /// There is at least one.
    pub mechanisms: Vec<Mechanism>,
    /// How long a login lasts, if not for the whole connection.
    pub session: Option<Duration>,
}

/// What the files of secrets hold. The engine reads no files, so it is [given](Settings::with_secrets) them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Secrets {
    /// From `peer.secret.file`.
    pub peer: Option<Secret>,
    /// From `sasl.first.users.file`: each user's password.
    pub first_users: BTreeMap<String, Secret>,
}

/// For `listener.name.NAME.KEY`: the listener's name and the setting.
pub(crate) fn for_listener(name: &str) -> Option<(&str, NodeKey)> {
    let rest = name.strip_prefix(PREFIX)?;
    TLS_KEYS.iter().chain(SASL_KEYS).find_map(|key| {
        let listener = rest.strip_suffix(key)?.strip_suffix('.')?;
        Some((listener, NodeKey::find(key)?))
    })
}

/// Whether both are spellings of one listener's own value for one key.
pub(crate) fn same_override(one: &str, other: &str) -> bool {
    let both = for_listener(one).zip(for_listener(other));
    both.is_some_and(|(one, other)| same_listener(one.0, other.0) && one.1.name == other.1.name)
}

impl Settings {
    /// These settings, and what the files that they name hold.
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        Arc::make_mut(&mut self.layers).secrets = secrets;
        self
    }

    /// What [`Settings::with_secrets`] was given.
    pub fn secrets(&self) -> &Secrets {
        &self.layers.secrets
    }

    /// How nodes encrypt what they say to each other, if they do.
    pub fn peer_tls(&self) -> Option<Tls> {
        let (name, protocol) = self.peer_listener();
        let client_auth = ClientAuth::Required;
        (self.tls_of(&name, protocol)).map(|tls| Tls { client_auth, ..tls })
    }

    /// How the HTTP port encrypts, if it does.
    pub fn http_tls(&self) -> Option<Tls> {
        let protocol = Protocol {
            tls: self.http_has_tls,
            sasl: false,
        };
        let mut tls = self.tls_of(HTTP, protocol)?;
        // Probes have no certificate, so only the port's own setting can require one.
        if tls.client_auth == ClientAuth::Required && !self.has_own(HTTP, "ssl.client.auth") {
            tls.client_auth = ClientAuth::Requested;
        }
        Some(tls)
    }

    /// The ports for anyone but other nodes: each one's name, and how it encrypts.
    fn outer_ports(&self) -> impl Iterator<Item = (String, Option<Tls>)> + use<> {
        let listeners = self.listeners().into_iter().map(|it| (it.name, it.tls));
        listeners.chain([(HTTP.into(), self.http_tls())])
    }

    /// Refuses a peer port at `address` through which other machines could pass for nodes.
    pub fn check_peer_port(&self, address: &Address) -> Result<(), SettingsError> {
        match self.authenticates_peers() || self.open_peer_port || address.is_loopback() {
            true => Ok(()),
            false => Err(SettingsError::OpenPeerPort(address.clone())),
        }
    }

    /// Whether nodes know each other by a secret or by certificates.
    pub fn authenticates_peers(&self) -> bool {
        self.peer_secret_file.is_some() || self.peer_listener().1.tls
    }

    pub(crate) fn tls_of(&self, listener: &str, protocol: Protocol) -> Option<Tls> {
        let own = protocol.tls.then(|| self.as_seen_by(listener))?;
        let keystore = StoreSource::either(own.keystore, own.inline_chain, CHAIN);
        let keystore = keystore.unwrap_or(StoreSource::File(PathBuf::new()));
        // As in Kafka, clients that log in are asked for a certificate only if their listener says.
        let is_asked = !protocol.sasl || self.has_own(listener, "ssl.client.auth");
        Some(Tls {
            key: StoreSource::either(own.key, own.inline_key, KEY).unwrap_or(keystore.clone()),
            keystore,
            truststore: StoreSource::either(own.truststore, own.inline_trusted, TRUSTED),
            keystore_password: own.keystore_password,
            key_password: own.key_password,
            truststore_password: own.truststore_password,
            client_auth: match is_asked {
                true => own.client_auth,
                false => ClientAuth::None,
            },
            versions: own.tls_versions,
            principals: own.principal_rules,
        })
    }

    pub(crate) fn sasl_of(&self, listener: &str, protocol: Protocol) -> Option<Sasl> {
        let own = protocol.sasl.then(|| self.as_seen_by(listener))?;
        Some(Sasl {
            mechanisms: own.mechanisms,
            session: Some(own.login_lifetime).filter(|it| !it.is_zero()),
        })
    }

    /// Each `listener.name.NAME.KEY` that is set: all of it, the listener's name, and the key.
    fn overrides(&self) -> impl Iterator<Item = (&str, &str, &'static str)> {
        self.layers.fixed.keys().filter_map(|name| {
            for_listener(name).map(|(listener, key)| (name.as_str(), listener, key.name))
        })
    }

    fn has_own(&self, listener: &str, key: &str) -> bool {
        (self.overrides()).any(|(_, of, found)| same_listener(of, listener) && found == key)
    }

    fn as_seen_by(&self, listener: &str) -> Self {
        let mut layers = (*self.layers).clone();
        let has_own = |keys: [&str; 2]| keys.iter().any(|key| self.has_own(listener, key));
        // A key goes with one certificate, so a listener with its own doesn't inherit it.
        for (keys, owner) in [(CHAIN, CHAIN), (KEY, CHAIN), (KEY, KEY), (TRUSTED, TRUSTED)] {
            if has_own(owner) {
                layers
                    .fixed
                    .retain(|name, _| !keys.contains(&name.as_str()));
            }
        }
        for (name, _, key) in (self.overrides()).filter(|it| same_listener(it.1, listener)) {
            (layers.fixed).insert(key.into(), self.layers.fixed[name].clone());
        }
        Self::as_stated(layers, Vec::new())
    }

    /// Each way in which the node would be less protected than its settings suggest.
    pub(crate) fn security_problems(&self) -> Vec<SettingsError> {
        let problems = [
            self.missing_files(),
            self.stores_given_twice(),
            self.idle_settings(),
        ]
        .concat();
        let problems = problems.into_iter().chain(self.weaker_replication());
        (problems.map(|(name, problem)| SettingsError::Protection { name, problem })).collect()
    }

    fn missing_files(&self) -> Vec<(String, String)> {
        let mut problems = Vec::new();
        let mut need = |key: &str, why: String| {
            problems.push((key.into(), format!("must name a file, since {why}")));
        };
        let peers = self.peer_listener().0;
        for (name, tls) in self.outer_ports().chain([(peers.clone(), self.peer_tls())]) {
            let Some(tls) = tls else { continue };
            if tls.keystore == StoreSource::File(PathBuf::new()) {
                need("ssl.keystore.location", format!("{name} uses TLS"));
            }
            let key = "ssl.truststore.location";
            let mut for_clients = self.outer_ports().filter_map(|it| it.1);
            let is_shared = for_clients
                .any(|it| it.client_auth != ClientAuth::None && it.truststore == tls.truststore);
            let is_stated = TRUSTED.iter().any(|key| self.has_own(&name, key));
            let has_own = is_stated && tls.truststore.is_some() && !is_shared;
            if name == peers && !has_own {
                let why = "any certificate that the peer port trusts passes for a node's: \
                           give it an authority that signs none for clients";
                need(
                    &format!("{PREFIX}{}.{key}", name.to_lowercase()),
                    why.into(),
                );
            } else if tls.client_auth != ClientAuth::None && tls.truststore.is_none() {
                need(key, format!("{name} asks clients for certificates"));
            }
        }
        problems
    }

    fn stores_given_twice(&self) -> Vec<(String, String)> {
        let given =
            |name: &str| (self.layers.fixed.get(name)).is_some_and(|it| !it.trim().is_empty());
        let mut problems = Vec::new();
        for name in self.layers.fixed.keys().filter(|name| given(name)) {
            for [file, inline] in [CHAIN, KEY, TRUSTED] {
                if (name.strip_suffix(inline)).is_some_and(|it| given(&format!("{it}{file}"))) {
                    problems.push((
                        name.clone(),
                        format!("takes the place of {file}: set only one"),
                    ));
                }
            }
        }
        problems
    }

    fn idle_settings(&self) -> Vec<(String, String)> {
        let (listeners, (peers, peer_protocol)) = (self.listeners(), self.peer_listener());
        let mut idle = Vec::new();
        for (name, listener, key) in self.overrides() {
            let found = (listeners.iter()).find(|it| same_listener(&it.name, listener));
            let protocol = match found {
                Some(found) => Some((found.tls.is_some(), found.sasl.is_some())),
                None if same_listener(HTTP, listener) && !same_listener(&peers, listener) => {
                    Some((self.http_has_tls, false))
                }
                None => same_listener(&peers, listener).then_some((peer_protocol.tls, false)),
            };
            let is_twin = |(other, ..): (&str, _, _)| other > name && same_override(name, other);
            let why = match protocol {
                _ if self.overrides().any(is_twin) => "it is also set under another spelling",
                None if self.roles.broker => "there is no such listener",
                Some((false, _)) if TLS_KEYS.contains(&key) => "that listener does not use TLS",
                Some((_, false)) if SASL_KEYS.contains(&key) => "that listener does not use SASL",
                _ => continue,
            };
            idle.push((name, why));
        }
        let any = |tls: bool, sasl: Option<bool>| {
            let mut all = listeners.iter();
            all.any(|it| (!tls || it.tls.is_some()) && sasl.is_none_or(|s| s == it.sasl.is_some()))
        };
        let no_tls = !any(true, None) && !peer_protocol.tls && !self.http_has_tls;
        let no_sasl = !any(false, Some(true));
        let without_login = listeners.iter().filter(|it| it.sasl.is_none());
        let mut by_subject = (without_login.filter_map(|it| it.tls.clone())).chain(self.http_tls());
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
                "it governs only SSL listeners; for SASL_SSL, set listener.name.NAME.ssl.client.auth",
            ),
            (
                &["super.users", "allow.everyone.if.no.acl.found"],
                !self.authorizes,
                "without authorizer.class.name everyone may do everything",
            ),
        ];
        // A node that is only a controller may share its file with brokers.
        for (keys, _, why) in rules.into_iter().filter(|it| it.1 && self.roles.broker) {
            let changed = (keys.iter())
                .filter(|key| !key.ends_with(".type") && self.departs_from_default(key));
            idle.extend(changed.map(|&key| (key, why)));
        }
        let problem =
            |(name, why): (&str, _)| (name.into(), format!("would have no effect: {why}"));
        idle.into_iter().map(problem).collect()
    }

    fn departs_from_default(&self, name: &str) -> bool {
        let default = NodeKey::find(name).and_then(|key| key.definition.default);
        let given = self.layers.fixed.get(name);
        given.is_some_and(|it| !it.trim().eq_ignore_ascii_case(default.unwrap_or_default()))
    }

    /// Kafka's brokers replicate through a listener, and ours through the peer port.
    fn weaker_replication(&self) -> Option<(String, String)> {
        let keys = [
            "inter.broker.listener.name",
            "security.inter.broker.protocol",
        ];
        let (key, name) =
            (keys.iter()).find_map(|&key| Some((key, self.layers.fixed.get(key)?)))?;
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

impl Typed for ClientAuth {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [
            ("required", Self::Required),
            ("requested", Self::Requested),
            ("none", Self::None),
        ];
        one_of(&value.text()?.to_ascii_lowercase(), &choices)
    }
}

impl Typed for TlsVersions {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let (mut tls12, mut tls13) = (false, false);
        // Java has turned the older ones off too, but they are still in many files.
        for item in value
            .items()?
            .filter(|it| !["TLSv1", "TLSv1.1"].contains(it))
        {
            let is_older = one_of(item, &[("TLSv1.2", true), ("TLSv1.3", false)])?;
            tls12 |= is_older;
            tls13 |= !is_older;
        }
        let versions = (tls12 || tls13).then_some(Self { tls12, tls13 });
        versions.ok_or_else(|| "It must list TLSv1.2, TLSv1.3 or both".into())
    }
}

/// `ssl.keystore.type` and `ssl.truststore.type`.
pub(crate) fn store_type(value: Value<'_>) -> Result<(), String> {
    let known = ["PEM", "PKCS12", "JKS"].map(|name| (name, ()));
    one_of(&value.text()?.to_ascii_uppercase(), &known).map_err(|rule| {
        format!("{rule}. `keytool -importkeystore -deststoretype PKCS12` converts any other")
    })
}

impl Typed for PrincipalRules {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.text()?.parse()
    }
}

impl Typed for Vec<Mechanism> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let known = Mechanism::ALL.map(|it| (it.name(), it));
        let names = value.text()?.split(',');
        (names.map(|name| one_of(&name.trim().to_ascii_uppercase(), &known))).collect()
    }
}

/// Whether `authorizer.class.name` names Kafka's own authorizer.
pub(crate) struct Authorizer(bool);

impl Typed for Authorizer {
    fn read(value: Value<'_>) -> Result<Self, String> {
        const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        one_of(value.text()?, &[(STANDARD, true), ("", false)]).map(Self)
    }
}

impl From<Authorizer> for bool {
    fn from(authorizer: Authorizer) -> Self {
        authorizer.0
    }
}

/// Principals between semicolons, since a certificate's subject has commas.
pub(crate) struct Principals(Vec<String>);

impl Typed for Principals {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let names = value.text()?.split(';').map(str::trim);
        let names = Vec::from_iter(names.filter(|it| !it.is_empty()).map(String::from));
        match names.iter().all(|name| name.starts_with("User:")) {
            true => Ok(Self(names)),
            false => Err("Expected User:NAME;User:NAME...".into()),
        }
    }
}

impl From<Principals> for Vec<String> {
    fn from(principals: Principals) -> Self {
        principals.0
    }
}

/// Host names without ports. One may be `*`, or start with `*.`.
pub(crate) struct HostNames(Vec<String>);

impl Typed for HostNames {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let is_valid = |item: &String| {
            let name = item.strip_prefix("*.").unwrap_or(item);
            let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            item == "*" || !name.trim_matches('.').is_empty() && name.chars().all(in_name)
        };
        let names = Vec::from_iter(value.items()?.map(String::from));
        if names.iter().all(is_valid) {
            Ok(Self(names))
        } else {
            Err("Expected names without ports, as in kafka.example.com,*.example.net".into())
        }
    }
}

impl From<HostNames> for Vec<String> {
    fn from(names: HostNames) -> Self {
        names.0
    }
}
