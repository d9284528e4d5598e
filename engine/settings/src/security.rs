//! The typed values of the security settings.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use skidway_security::{Mechanism, PrincipalRules, Secret};

use crate::PeerSecrets;
use crate::value::{FromValue, Value, one_of, which_listed};

/// A port's TLS settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// Its certificate chain.
    pub keystore: StoreSource,
    /// Its private key, which may be in the same place.
    pub key: StoreSource,
    /// The certificate authorities that it trusts to sign the other side's certificate.
    pub truststore: Option<StoreSource>,
    /// The password of `keystore`.
    pub keystore_password: Option<Secret>,
    /// The password of the key, if it has its own.
    pub key_password: Option<Secret>,
    /// The password of `truststore`.
    pub truststore_password: Option<Secret>,
    /// Whether the other side must present a certificate.
    pub client_auth: ClientAuth,
    /// The TLS versions that it accepts.
    pub versions: TlsVersions,
    /// The rules that turn a certificate's subject into a user name.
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
    pub(crate) fn either(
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

/// Whether a client must present a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    /// The client is not asked for one.
    None,
    /// It is optional, but must be valid if it is presented.
    Requested,
    /// The client must present a valid one.
    Required,
}

/// The enabled TLS versions. At least one is true.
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
    /// The enabled mechanisms. There is at least one.
    pub mechanisms: Vec<Mechanism>,
    /// How long a login lasts, if not for the whole connection.
    pub session: Option<Duration>,
}

/// The contents of the secret files. The engine reads no files, so the caller passes these to
/// [`crate::Settings::with_secrets`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Secrets {
    /// From `peer.secret.file`.
    pub peer: Option<PeerSecrets>,
    /// From `sasl.first.users.file`: each user's password.
    pub first_users: BTreeMap<String, Secret>,
}

/// Whom the console shows more than names and figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpDetails {
    /// Those whom a listener would let in. Without a login, that is only the node's own machine.
    Auto,
    /// Also anyone with a login, and anyone at all if no listener asks for one.
    Anywhere,
    /// Nobody.
    Off,
}

impl FromValue for HttpDetails {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [("auto", Self::Auto), ("anywhere", Self::Anywhere), ("off", Self::Off)];
        one_of(&value.text()?.to_ascii_lowercase(), &choices)
    }
}

impl FromValue for ClientAuth {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices =
            [("required", Self::Required), ("requested", Self::Requested), ("none", Self::None)];
        one_of(&value.text()?.to_ascii_lowercase(), &choices)
    }
}

impl FromValue for TlsVersions {
    fn read(value: Value<'_>) -> Result<Self, String> {
        // Java has disabled the older versions too, but many files still list them.
        let items = value.items()?.filter(|it| !["TLSv1", "TLSv1.1"].contains(it));
        let [tls12, tls13] = which_listed(items, ["TLSv1.2", "TLSv1.3"])?;
        let versions = (tls12 || tls13).then_some(Self { tls12, tls13 });
        versions.ok_or_else(|| "It must list TLSv1.2, TLSv1.3 or both".into())
    }
}

/// `ssl.keystore.type` and `ssl.truststore.type`.
pub(crate) fn store_type(value: Value<'_>) -> Result<(), String> {
    let known = ["PEM", "PKCS12", "JKS"].map(|name| (name, ()));
    one_of(&value.text()?.to_ascii_uppercase(), &known).map_err(|rule| {
        format!("{rule}. Convert it with `keytool -importkeystore -deststoretype PKCS12`")
    })
}

impl FromValue for PrincipalRules {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.text()?.parse()
    }
}

impl FromValue for Vec<Mechanism> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let known = Mechanism::ALL.map(|it| (it.name(), it));
        let names = value.text()?.split(',');
        names.map(|name| one_of(&name.trim().to_ascii_uppercase(), &known)).collect()
    }
}

/// Whether `authorizer.class.name` names Kafka's own authorizer.
pub(crate) fn is_standard_authorizer(value: Value<'_>) -> Result<bool, String> {
    const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    one_of(value.text()?, &[(STANDARD, true), ("", false)])
}

/// Principals separated by semicolons, since a certificate's subject contains commas.
pub(crate) fn principals(value: Value<'_>) -> Result<Vec<String>, String> {
    let names = value.text()?.split(';').map(str::trim);
    let names = Vec::from_iter(names.filter(|it| !it.is_empty()).map(String::from));
    if names.iter().all(|name| name.starts_with("User:")) {
        Ok(names)
    } else {
        Err("Expected User:NAME;User:NAME...".into())
    }
}

/// Host names without ports. One may be `*`, or start with `*.`.
pub(crate) fn host_names(value: Value<'_>) -> Result<Vec<String>, String> {
    let is_valid = |item: &String| {
        let name = item.strip_prefix("*.").unwrap_or(item);
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        item == "*" || !name.trim_matches('.').is_empty() && name.chars().all(in_name)
    };
    let names = Vec::from_iter(value.items()?.map(String::from));
    if names.iter().all(is_valid) {
        Ok(names)
    } else {
        Err("Expected names without ports, as in kafka.example.com,*.example.net".into())
    }
}
