//! The sources of a setting's value, and their precedence.

use std::collections::BTreeMap;
use std::fmt;

use crate::value::{Parser, Value};
use crate::{Definition, Secrets};

pub(crate) type Properties = BTreeMap<String, String>;

pub(crate) fn collect<K: AsRef<str>, V: AsRef<str>>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Properties {
    let own = |(name, value): (K, V)| (name.as_ref().into(), value.as_ref().into());
    pairs.into_iter().map(own).collect()
}

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    /// Set on the topic.
    Topic = 1,
    /// Set on this broker while it ran.
    DynamicBroker = 2,
    /// Set for all brokers while they ran.
    DynamicCluster = 3,
    /// Given to the node when it started.
    Static = 4,
    /// Set nowhere.
    Default = 5,
}

/// What has been set for a node.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layers {
    pub(crate) broker: Properties,
    pub(crate) cluster: Properties,
    pub(crate) startup: Properties,
    pub(crate) secrets: Secrets,
}

/// Prints only names, since a value may be a password.
impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers = [&self.broker, &self.cluster, &self.startup];
        f.debug_list().entries(layers.map(Properties::keys)).finish()
    }
}

/// A value that some layer holds for a setting.
pub(crate) struct LayerValue<'a> {
    pub(crate) name: &'static str,
    pub(crate) source: Source,
    pub(crate) text: &'a str,
    pub(crate) value: Value<'a>,
}

/// The layers as a node, or one topic on it, sees them.
#[derive(Clone, Copy)]
pub(crate) struct LayerView<'a> {
    pub(crate) layers: &'a Layers,
    pub(crate) topic: Option<&'a Properties>,
}

impl<'a> LayerView<'a> {
    /// The values set for `definition`, highest precedence first, and then its default. Values are
    /// checked before they are stored, so an invalid one came from another release. It is skipped.
    pub(crate) fn candidates(self, definition: &Definition) -> Vec<LayerValue<'a>> {
        let mut found = Vec::new();
        let mut offer = |name, source, text: Option<&'a str>| {
            if let Some(text) = text
                && let Ok(value) = definition.parse(name, text)
            {
                found.push(LayerValue { name, source, text, value });
            }
        };
        let get = |pairs: &'a Properties, name| pairs.get(name).map(|text: &String| text.trim());
        let on_node = || definition.names_on_node(self.topic.is_some());
        if let Some(topic) = self.topic {
            offer(definition.name, Source::Topic, get(topic, definition.name));
        }
        for (source, pairs) in [
            (Source::DynamicBroker, &self.layers.broker),
            (Source::DynamicCluster, &self.layers.cluster),
            (Source::Static, &self.layers.startup),
        ] {
            if source == Source::Static || definition.dynamic || self.topic.is_some() {
                on_node().for_each(|name| offer(name, source, get(pairs, name)));
            }
        }
        offer(on_node().next().unwrap_or(definition.name), Source::Default, definition.default);
        found
    }

    /// The effective value.
    pub(crate) fn read<T>(self, definition: &Definition, parse: Parser<T>) -> T {
        let candidates = self.candidates(definition);
        let value = candidates.first().map_or(Value::Unset, |first| first.value);
        parse(value).expect("an entry has a default or an optional type")
    }
}
