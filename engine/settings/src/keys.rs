//! Finds a setting by name, and checks one value for it.

use crate::connection_rate::CONNECTION_RATE;
use crate::{ConfigError, ConfigType, Definition, Settings, TopicConfig, kafka_keys};

pub(crate) const LISTENER_PREFIX: &str = "listener.name.";

pub(crate) const TLS_KEYS: &[&str] = &[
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
pub(crate) const SASL_KEYS: &[&str] = &["connections.max.reauth.ms", "sasl.enabled.mechanisms"];

/// The settings of a node, without those that are the defaults of topic configs.
pub fn node_definitions() -> &'static [Definition] {
    Settings::DEFINITIONS
}

/// The configs of a topic.
pub fn topic_definitions() -> &'static [Definition] {
    TopicConfig::DEFINITIONS
}

/// A name that a node accepts.
#[derive(Clone, Copy)]
pub(crate) struct NodeKey {
    pub(crate) name: &'static str,
    pub(crate) definition: &'static Definition,
    pub(crate) for_topics: bool,
    /// Whether it has the highest precedence among its definition's names on a node.
    pub(crate) first: bool,
}

impl NodeKey {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let node = node_definitions().iter().chain(kafka_keys::TUNING).map(|entry| (entry, false));
        let topic = topic_definitions().iter().map(|entry| (entry, true));
        node.chain(topic).flat_map(|(definition, for_topics)| {
            let names = definition.names_on_node(for_topics).enumerate();
            names.map(move |(rank, name)| Self { name, definition, for_topics, first: rank == 0 })
        })
    }

    pub(crate) fn find(name: &str) -> Option<Self> {
        Self::all().find(|key| key.name == name)
    }

    pub(crate) fn is_dynamic(self) -> bool {
        self.first && (self.for_topics || self.definition.dynamic)
    }

    pub(crate) fn check(self, value: &str) -> Result<(), ConfigError> {
        check(self.definition, self.name, value)
    }
}

fn check(definition: &Definition, name: &'static str, value: &str) -> Result<(), ConfigError> {
    let checked = definition.parse(name, value).map(drop);
    checked.map_err(|reason| ConfigError::Invalid { name, value: value.into(), reason })
}

pub(crate) fn unknown_setting(name: &str) -> ConfigError {
    // The distance takes quadratic time, and a client chooses the name.
    let start: String = name.chars().take(100).collect();
    let ours = NodeKey::all().map(|key| key.name);
    let nearest =
        ours.chain(kafka_keys::ignored()).min_by_key(|known| strsim::levenshtein(&start, known));
    // Using a topic config's name on a node is a more likely mistake than a misspelling.
    let for_topics = topic_definition(name).and_then(|entry| entry.synonyms().next());
    ConfigError::UnknownSetting {
        name: name.into(),
        nearest: for_topics.or(nearest).expect("the catalogue has entries"),
    }
}

fn topic_definition(name: &str) -> Option<&'static Definition> {
    topic_definitions().iter().find(|entry| entry.name == name)
}

/// Checks a config that is to be set on a topic.
pub fn check_topic_config(name: &str, value: &str) -> Result<(), ConfigError> {
    let definition =
        topic_definition(name).ok_or_else(|| ConfigError::UnknownTopicConfig(name.into()))?;
    check(definition, definition.name, value)
}

/// Checks a setting that is to be changed on one running broker, or on all.
pub fn check_broker_config(name: &str, value: &str) -> Result<(), ConfigError> {
    match NodeKey::find(name).or_else(|| Some(for_listener(name)?.1)) {
        Some(key) if key.is_dynamic() => key.check(value),
        Some(_) => Err(ConfigError::ReadOnly(name.into())),
        None if kafka_keys::is_ignored(name) => Err(ConfigError::ReadOnly(name.into())),
        None if kafka_keys::is_security(name) => Err(ConfigError::Security(name.into())),
        None => Err(unknown_setting(name)),
    }
}

/// Whether `name` is a setting of Skidway's or of Kafka's, or is about security.
pub fn is_known(name: &str) -> bool {
    NodeKey::find(name).is_some() || kafka_keys::is_ignored(name) || kafka_keys::is_security(name)
}

/// Whether a value that a client gives for `name` may be shown. That of an unknown name may not,
/// nor that of one which cannot change at run time, as all that hold secrets.
pub fn is_public(name: &str) -> bool {
    let dynamic = || Some(NodeKey::find(name).filter(|key| key.is_dynamic())?.definition);
    topic_definition(name).or_else(dynamic).is_some_and(|it| it.kind != ConfigType::Password)
}

/// Whether a topic config or a node setting is a list, to which items can be appended.
pub fn is_list(name: &str) -> bool {
    let definition = topic_definition(name).or_else(|| Some(NodeKey::find(name)?.definition));
    definition.is_some_and(|definition| definition.kind == ConfigType::List)
}

/// Whether two names set the same thing on a node, as `log.retention.ms` and `log.retention.hours`
/// do.
pub fn same_setting(one: &str, other: &str) -> bool {
    let setting = |name| NodeKey::find(name).map(|key| key.definition.name);
    one == other
        || setting(one).is_some_and(|found| Some(found) == setting(other))
        || same_override(one, other)
}

/// Splits `listener.name.NAME.KEY` into the listener's name and the setting.
pub(crate) fn for_listener(name: &str) -> Option<(&str, NodeKey)> {
    let rest = name.strip_prefix(LISTENER_PREFIX)?;
    TLS_KEYS.iter().chain(SASL_KEYS).chain([&CONNECTION_RATE]).find_map(|key| {
        let listener = rest.strip_suffix(key)?.strip_suffix('.')?;
        Some((listener, NodeKey::find(key)?))
    })
}

/// Whether both names override the same key for the same listener.
pub(crate) fn same_override(one: &str, other: &str) -> bool {
    let both = for_listener(one).zip(for_listener(other));
    both.is_some_and(|(one, other)| same_listener(one.0, other.0) && one.1.name == other.1.name)
}

/// Compares listener names. Kafka ignores case, and in an environment variable's name a dot is
/// written as an underscore.
pub fn same_listener(one: &str, other: &str) -> bool {
    one.replace('_', ".").eq_ignore_ascii_case(&other.replace('_', "."))
}
