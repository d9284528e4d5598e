//! The settings that a container of Apache Kafka's image would have, for `skidway --container`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use skidway_linux::read_small_file;
use skidway_settings::{Settings, is_known};
use skidway_text::{TextFile, properties};

use super::{Config, ConfigEntry, ConfigError, is_service_link};

/// Where that image looks for a file of settings, and for the files that variables name.
pub(super) const MOUNTED_FILE: &str = "/mnt/shared/config/server.properties";
pub(super) const SECRETS: &str = "/etc/kafka/secrets";

/// Variables that name a file in [`SECRETS`], and the settings that get its path or its contents.
const PATHS: [(&str, &str); 2] = [
    ("ssl.keystore.filename", "ssl.keystore.location"),
    ("ssl.truststore.filename", "ssl.truststore.location"),
];
const CREDENTIALS: [(&str, &str); 3] = [
    ("ssl.keystore.credentials", "ssl.keystore.password"),
    ("ssl.key.credentials", "ssl.key.password"),
    ("ssl.truststore.credentials", "ssl.truststore.password"),
];

/// What the `KAFKA_*` variables say.
#[derive(Default)]
pub(super) struct Variables {
    pub(super) entries: Vec<ConfigEntry>,
    /// The names of the variables that are not settings. Kafka ignores them too.
    pub(super) unknown: Vec<String>,
    /// Whether `KAFKA_OPTS` names a JAAS file, which holds users.
    pub(super) names_jaas_file: bool,
}

impl Variables {
    pub(super) fn read(
        secrets: &Path,
        environment: &[(OsString, OsString)],
    ) -> Result<Self, ConfigError> {
        let mut found = Self::default();
        for (variable, value) in BTreeMap::from_iter(environment.iter().cloned()) {
            let name = variable.to_string_lossy();
            if name == "CLUSTER_ID" {
                found.unknown.push(name.to_string());
            }
            let Some(key) = name.strip_prefix("KAFKA_").map(key_of) else {
                continue;
            };
            let value = value.into_string().map_err(|_| ConfigError::NotText(variable.clone()))?;
            found.names_jaas_file |=
                key == "opts" && value.contains("java.security.auth.login.config");
            let is_unset = key.ends_with("listeners") && value.trim().is_empty();
            if is_for_java(&key) || is_service_link(&key) || is_unset {
                continue;
            }
            // zookeeper.connect must be refused: if it were ignored, each broker would become a
            // cluster of its own.
            if !is_known(&key) && key != "zookeeper.connect" {
                found.unknown.push(name.escape_debug().to_string());
                continue;
            }
            let (key, value) = resolve(secrets, key, value)?;
            let origin = format!("the variable {}", name.escape_debug());
            found.entries.push(ConfigEntry { key, value, origin });
        }
        Ok(found)
    }
}

/// One underscore is a dot, two are an underscore, and three a hyphen.
fn key_of(name: &str) -> String {
    let dotted = name.to_ascii_lowercase().replace('_', ".");
    dotted.replace("...", "-").replace("..", "_")
}

fn is_for_java(key: &str) -> bool {
    let words = Vec::from_iter(key.split('.'));
    matches!(words[..], [.., "opts"] | ["version"] | ["jmx" | "log4j" | "tools", ..])
}

/// The key and the value that a variable sets. Kafka's image copies a value into a properties file,
/// so its backslashes are escapes.
fn resolve(secrets: &Path, key: String, value: String) -> Result<(String, String), ConfigError> {
    let target = |table: &[(&str, &str)]| Some(table.iter().find(|it| it.0 == key)?.1.to_owned());
    let path = secrets.join(value.trim().trim_start_matches('/'));
    if let Some(key) = target(&PATHS) {
        return Ok((key, path.to_string_lossy().into()));
    }
    if let Some(key) = target(&CREDENTIALS) {
        let read = || {
            let bytes = read_small_file(&path)?;
            let file = TextFile::decode(&bytes);
            Ok((key, file.checked().map_err(io::Error::other)?.into()))
        };
        return read().map_err(|error| ConfigError::Credentials(path, error));
    }
    Ok(match properties::parse(format!("key={value}").as_bytes()).as_deref() {
        Ok([only]) => (key, only.value.clone()),
        _ => (key, value),
    })
}

/// The default settings of a container.
pub(super) fn defaults(config: &Config) -> Vec<(&'static str, String)> {
    let advertised = config.value_of("advertised.listeners");
    let listeners = advertised.map_or("PLAINTEXT://:9092".into(), on_every_address);
    let mut defaults = vec![("http", ":9644".to_owned()), ("listeners", listeners)];
    let addressing =
        ["advertise", "advertised.listeners", "controller.quorum.voters", "listen", "listeners"];
    // For a client on the host, through `-p 9092:9092`.
    if addressing.iter().all(|key| config.value_of(key).is_none()) {
        defaults.push(("advertise", "localhost:9092".into()));
    }
    defaults
}

fn on_every_address(listeners: &str) -> String {
    let without_host = |listener: &str| {
        let ((name, _), (_, port)) = (listener.split_once("://")?, listener.rsplit_once(':')?);
        Some(format!("{name}://:{port}"))
    };
    let all = listeners.split(',').map(|it| without_host(it).unwrap_or(it.into()));
    Vec::from_iter(all).join(",")
}

/// Whether Kafka, with these settings, would let anyone on the network act as one of its nodes.
pub(super) fn lets_anyone_replicate(settings: &Settings) -> bool {
    let is_open = |it: skidway_settings::Listener| {
        it.tls.is_none() && it.sasl.is_none() && !it.address.is_loopback()
    };
    !settings.authorizes
        && (!settings.roles.broker || settings.inter_broker_listener().is_some_and(is_open))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(secrets: &Path, variables: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
        let variables = Vec::from_iter(variables.iter().map(|&(k, v)| (k.into(), v.into())));
        let found = Variables::read(secrets, &variables).unwrap();
        let pairs = found.entries.iter().map(|it| format!("{}={}", it.key, it.value));
        (pairs.collect(), found.unknown)
    }

    #[test]
    fn names_and_values_are_read_as_the_image_reads_them() {
        let (pairs, unknown) = read(
            Path::new("/"),
            &[
                ("KAFKA_LISTENER_NAME_A__B___C_SSL_CLIENT_AUTH", "none"),
                ("KAFKA_SUPER_USERS", r"User:CN=a\\,b"),
                ("KAFKA_LOG_CLEANUP_POLICY", ""),
                ("KAFKA_ADVERTISED_LISTENERS", ""),
                ("KAFKA_HEAP_OPTS", "-Xmx1G"),
                ("KAFKA_JMX_PORT", "9101"),
                ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
                ("KAFKA_CONFLUENT_SUPPORT_METRICS_ENABLE", "false"),
                ("PATH", "/bin"),
            ],
        );
        let expected = [
            "listener.name.a_b-c.ssl.client.auth=none",
            "log.cleanup.policy=",
            r"super.users=User:CN=a\,b",
        ];
        assert_eq!(pairs, expected);
        assert_eq!(unknown, ["KAFKA_CONFLUENT_SUPPORT_METRICS_ENABLE"]);
    }

    #[test]
    fn stores_and_their_passwords_come_from_the_directory_of_secrets() {
        let secrets = tempfile::tempdir().unwrap();
        std::fs::write(secrets.path().join("creds"), "a\\b\n").unwrap();
        let variables = [
            ("KAFKA_SSL_KEYSTORE_FILENAME", "node.jks"),
            ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "creds"),
        ];
        let location = format!("ssl.keystore.location={}/node.jks", secrets.path().display());
        let (pairs, _) = read(secrets.path(), &variables);
        assert_eq!(pairs, ["ssl.keystore.password=a\\b\n", &location]);

        std::fs::write(secrets.path().join("creds"), b"hunter\xe9").unwrap();
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let error = Variables::read(secrets.path(), &variables).err().unwrap().to_string();
        assert!(error.contains("line 1 is not") && !error.contains("hunter"), "{error}");
    }
}
