//! Declaring a catalogue, and finding a name in one.

use crate::definition::Alias;
use crate::{ConfigError, ConfigType, Definition, Settings, TopicConfig, kafka_keys, security};

/// Declares a struct with a field for each entry, its `DEFINITIONS`, and `read` to fill it.
///
/// `field: Type as Parsed` reads the value as `Parsed` and converts it. Entries under `fieldless`
/// are checked and described like the others, but no field holds them.
macro_rules! catalogue {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($own:ident: $own_type:ty),* }
        entries {$(
            $(#[doc = $doc:literal])+
            $vis:vis $field:ident: $type:ty $(as $parsed:ty)? = $entry:expr;
        )*}
        fieldless {$(
            $(#[doc = $fieldless_doc:literal])+
            _ = $fieldless:expr;
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ $vis $field: $type,)*
            $(pub(crate) $own: $own_type,)*
        }

        impl $name {
            pub(crate) const DEFINITIONS: &[$crate::Definition] = &[
                $($entry
                    .documented(concat!($($doc),+))
                    .typed::<catalogue!(@first $($parsed,)? $type)>(),)*
                $($fieldless.documented(concat!($($fieldless_doc),+)),)*
            ];

            fn read(view: $crate::layers::View<'_>, $($own: $own_type),*) -> Self {
                let mut definitions = Self::DEFINITIONS.iter();
                let mut next = || definitions.next().expect("each field has a definition");
                Self {
                    $($field: view.read::<catalogue!(@first $($parsed,)? $type)>(next()).into(),)*
                    $($own,)*
                }
            }
        }
    };
    (@first $first:ty $(, $rest:ty)?) => { $first };
}

pub(crate) use catalogue;

/// The settings of a node, less those that are the defaults of topic configs.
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
    /// Whether it is the strongest of its definition's names on a node.
    pub(crate) first: bool,
    /// How many of its definition's units one of its own is.
    pub(crate) factor: i64,
}

impl NodeKey {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let node =
            (node_definitions().iter().chain(kafka_keys::TUNING)).map(|entry| (entry, false));
        let topic = topic_definitions().iter().map(|entry| (entry, true));
        node.chain(topic).flat_map(|(definition, for_topics)| {
            let own = (!for_topics).then_some((definition.name, 1));
            let names = own.into_iter().chain(definition.aliases.iter().copied());
            names.enumerate().map(move |(rank, (name, factor))| Self {
                name,
                definition,
                for_topics,
                first: rank == 0,
                factor,
            })
        })
    }

    pub(crate) fn find(name: &str) -> Option<Self> {
        Self::all().find(|key| key.name == name)
    }

    pub(crate) fn is_dynamic(self) -> bool {
        self.first && (self.for_topics || self.definition.dynamic)
    }

    pub(crate) fn check(self, value: &str) -> Result<(), ConfigError> {
        check(self.definition, (self.name, self.factor), value)
    }
}

fn check(definition: &Definition, (name, factor): Alias, value: &str) -> Result<(), ConfigError> {
    let checked = definition.parse(value, factor).map(drop);
    checked.map_err(|reason| ConfigError::Invalid {
        name,
        value: value.into(),
        reason,
    })
}

pub(crate) fn unknown_setting(name: &str) -> ConfigError {
    // The distance takes quadratic time, and a client chooses the name.
    let start: String = name.chars().take(100).collect();
    let ours = NodeKey::all().map(|key| key.name);
    let nearest = ours
        .chain(kafka_keys::ignored())
        .min_by_key(|known| strsim::levenshtein(&start, known));
    // A topic's name for a node's setting is a likelier slip than any misspelling.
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
    match topic_definition(name) {
        Some(definition) => check(definition, (definition.name, 1), value),
        None => Err(ConfigError::UnknownTopicConfig(name.into())),
    }
}

/// Checks a setting that is to be changed on one running broker, or on all.
pub fn check_broker_config(name: &str, value: &str) -> Result<(), ConfigError> {
    match NodeKey::find(name) {
        Some(key) if key.is_dynamic() => key.check(value),
        Some(_) => Err(ConfigError::ReadOnly(name.into())),
        None if security::for_listener(name).is_some() => Err(ConfigError::ReadOnly(name.into())),
        None if kafka_keys::is_ignored(name) => Err(ConfigError::ReadOnly(name.into())),
        None if kafka_keys::is_security(name) => Err(ConfigError::Security(name.into())),
        None => Err(unknown_setting(name)),
    }
}

/// Whether `name` is a setting of Skidway's or of Kafka's, or is about security.
pub fn is_known(name: &str) -> bool {
    NodeKey::find(name).is_some() || kafka_keys::is_ignored(name) || kafka_keys::is_security(name)
}

/// Whether a topic config or a node setting is a list, to which items can be appended.
pub fn is_list(name: &str) -> bool {
    let definition = topic_definition(name).or_else(|| Some(NodeKey::find(name)?.definition));
    definition.is_some_and(|definition| definition.kind == ConfigType::List)
}

/// Whether two names set the same thing on a node, as `log.retention.ms` and `log.retention.hours` do.
pub fn same_setting(one: &str, other: &str) -> bool {
    let setting = |name| NodeKey::find(name).map(|key| key.definition.name);
    one == other
        || setting(one).is_some_and(|found| Some(found) == setting(other))
        || security::same_override(one, other)
}
