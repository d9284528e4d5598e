//! Validates a node's settings, and reports all their problems at once.

use crate::keys::{NodeKey, for_listener, unknown_setting};
use crate::layers::{Layers, Properties, collect};
use crate::{ConfigError, Settings, SettingsError, kafka_keys, listeners};

/// If one of these is invalid, errors about the node's addresses would mislead, so they are left
/// out.
const ADDRESS_KEYS: &[&str] = &[
    "advertise",
    "controller.quorum.voters",
    "listen",
    "node.id",
    "peer.advertise",
    "peer.listen",
    "process.roles",
];

impl Settings {
    /// As [`Settings::review`], with only the first problem.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, SettingsError> {
        Self::review(pairs).map_err(|mut problems| problems.swap_remove(0))
    }

    /// Reads a node's settings, or gives every problem with them. Of two pairs with one name, the
    /// later wins.
    pub fn review<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, Vec<SettingsError>> {
        let pairs = collect(pairs);
        let (mut layers, mut ignored, mut problems) = (Layers::default(), Vec::new(), Vec::new());
        let mut addresses_are_valid = true;
        for (name, value) in &pairs {
            let key = NodeKey::find(name).or_else(|| Some(for_listener(name)?.1));
            if let Err(error) = check(name, key, value, &pairs) {
                addresses_are_valid &=
                    key.is_none_or(|it| !ADDRESS_KEYS.contains(&it.definition.name));
                problems.push(error.into());
                continue;
            }
            if key.is_none() || kafka_keys::is_tuning(name) {
                ignored.push(name.clone());
            }
            if key.is_some() || kafka_keys::INTER_BROKER.contains(&name.as_str()) {
                layers.startup.insert(name.clone(), value.clone());
            }
        }
        if let Err(error) = listeners::apply_kafka_lists(&mut layers.startup) {
            addresses_are_valid = false;
            problems.push(error.into());
        }
        let settings = Self::from_layers(layers, ignored);
        let is_reliable =
            |error: &_| addresses_are_valid || *error == SettingsError::VotersWithoutIds;
        problems.extend(settings.check_addresses().err().filter(is_reliable));
        problems.extend(settings.conflicts());
        // A setting that was refused must not also be reported as missing.
        let is_reliable = |it: &SettingsError| {
            let name = it.name().unwrap_or_default();
            addresses_are_valid && pairs.contains_key(name) == settings.is_set(name)
        };
        problems.extend(settings.security_problems().into_iter().filter(is_reliable));
        if problems.is_empty() { Ok(settings) } else { Err(problems) }
    }

    /// The errors for pairs of settings that conflict.
    fn conflicts(&self) -> impl Iterator<Item = SettingsError> + use<> {
        let broker = self.heartbeat_interval >= self.session_timeout;
        let consumer = self.consumer_heartbeat_interval >= self.consumer_session_timeout;
        let classic = self.group_min_session_timeout > self.group_max_session_timeout;
        let cordoned = self.cordoned_dirs.first_unknown(&self.data_dirs);
        let errors = [
            cordoned.map(|it| SettingsError::UnknownCordonedDir(it.display().to_string())),
            broker.then_some(SettingsError::HeartbeatIntervalTooLong),
            consumer.then_some(SettingsError::ConsumerHeartbeatIntervalTooLong),
            classic.then_some(SettingsError::EmptySessionTimeoutRange),
        ];
        errors.into_iter().flatten()
    }
}

/// Checks one pair, where `key` is the setting that `name` stands for, if Skidway has it.
fn check(
    name: &str,
    key: Option<NodeKey>,
    value: &str,
    all: &Properties,
) -> Result<(), ConfigError> {
    match key {
        Some(_) if has_placeholder(value, all) => Err(ConfigError::Placeholder(name.into())),
        Some(key) => key.check(value),
        None if kafka_keys::is_ignored(name) => Ok(()),
        None if kafka_keys::is_security(name) => Err(ConfigError::Security(name.into())),
        None => Err(unknown_setting(name)),
    }
}

/// Whether Kafka would have one of its config providers fill in a part of `value`.
fn has_placeholder(value: &str, all: &Properties) -> bool {
    let providers = all.get("config.providers").map_or("", String::as_str);
    providers.split(',').any(|provider| value.contains(&format!("${{{}:", provider.trim())))
}
