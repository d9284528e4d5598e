//! What DescribeConfigs reports.

use std::borrow::Cow;

use crate::keys::NodeKey;
use crate::layers::{LayerValue, Properties};
use crate::topic::topic_overrides;
use crate::value::Value;
use crate::{ConfigType, Definition, Settings, Source, topic_definitions};

/// A setting and its effective value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    /// Its name.
    pub name: Cow<'static, str>,
    /// The effective value, unless it has none or is a password.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: Source,
    /// Its type.
    pub kind: ConfigType,
    /// Whether it takes a restart to change.
    pub read_only: bool,
    /// Every value that is set for it, highest precedence first.
    pub synonyms: Vec<Synonym>,
    /// What it does.
    pub doc: &'static str,
}

/// One of the values that are set for a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    /// The name that it is set under.
    pub name: Cow<'static, str>,
    /// The value, in that name's unit, unless it is a password.
    pub value: Option<String>,
    /// Where it is set.
    pub source: Source,
}

impl Described {
    fn new(definition: &Definition, candidates: &[LayerValue<'_>]) -> Option<Self> {
        let in_force = candidates.first();
        let source = in_force.map_or(Source::Default, |candidate| candidate.source);
        let is_shown = definition.kind != ConfigType::Password;
        let synonym = |candidate: &LayerValue<'_>| Synonym {
            name: candidate.name.into(),
            value: is_shown.then(|| candidate.text.into()),
            source: candidate.source,
        };
        (!definition.internal || source != Source::Default).then(|| Self {
            name: definition.name.into(),
            value: in_force.filter(|_| is_shown).map(|it| it.value.to_string()),
            source,
            kind: definition.kind,
            read_only: false,
            synonyms: candidates.iter().map(synonym).collect(),
            doc: definition.doc(),
        })
    }
}

impl Settings {
    /// Every config of a topic with these `overrides`, and with `replicas` as its replication
    /// factor.
    pub fn describe_topic<K: AsRef<str>, V: AsRef<str>>(
        &self,
        overrides: impl IntoIterator<Item = (K, V)>,
        replicas: usize,
    ) -> Vec<Described> {
        let overrides = topic_overrides(overrides);
        let view = self.view(Some(&overrides));
        let describe = |definition| Described::new(definition, &view.candidates(definition));
        let mut all: Vec<_> = topic_definitions().iter().filter_map(describe).collect();
        for described in &mut all {
            if described.name == "min.insync.replicas" && described.value.is_none() {
                let in_force = self.topic(&overrides).min_insync_replicas(replicas);
                described.value = Some(in_force.to_string());
            }
        }
        all
    }

    /// Every setting of this node, where `automatic_replicas` is the replication factor that the
    /// cluster would choose now.
    pub fn describe_broker(&self, automatic_replicas: usize) -> Vec<Described> {
        let describe = |key: NodeKey| {
            let mut described = self.describe_key(key, |_| true)?;
            if described.value.is_none() {
                described.value = self.implied_value(key.name, automatic_replicas);
            }
            Some(described)
        };
        NodeKey::all().filter_map(describe).chain(self.describe_listener_rates(|_| true)).collect()
    }

    /// The effective value of a setting whose default depends on others, or on the cluster.
    fn implied_value(&self, name: &str, automatic: usize) -> Option<String> {
        let min_isr = |replicas: Option<usize>| {
            self.topic(Properties::new()).min_insync_replicas(replicas.unwrap_or(automatic))
        };
        Some(match name {
            "default.replication.factor"
            | "offsets.topic.replication.factor"
            | "transaction.state.log.replication.factor" => automatic.to_string(),
            "min.insync.replicas" => min_isr(self.default_replication_factor).to_string(),
            "transaction.state.log.min.isr" => min_isr(self.transaction_topic_replicas).to_string(),
            "metadata.log.dir" => self.data_dirs[0].to_string_lossy().into(),
            _ => return self.implied_addresses(name),
        })
    }

    /// The settings that were changed for all brokers: the broker resource with an empty name.
    pub fn describe_cluster(&self) -> Vec<Described> {
        let keys = NodeKey::all().filter(|key| self.layers.cluster.contains_key(key.name));
        let from = |source| source == Source::DynamicCluster;
        let described = keys.filter_map(|key| self.describe_key(key, from));
        described.chain(self.describe_listener_rates(from)).collect()
    }

    fn describe_key(&self, key: NodeKey, from: fn(Source) -> bool) -> Option<Described> {
        let no_overrides = Properties::new();
        let view = self.view(key.for_topics.then_some(&no_overrides));
        let mut candidates = view.candidates(key.definition);
        candidates.retain(|found| from(found.source));
        let in_force = candidates.first().map(|found| found.value);
        candidates.retain(|found| key.first || found.name == key.name);
        let mut described = Described::new(key.definition, &candidates)?;
        let factor = key.definition.factor(key.name);
        if factor > 1 {
            described.kind = ConfigType::Int;
        }
        if !key.first {
            described.value = in_force.map(|value| in_unit(value, factor));
        }
        described.name = key.name.into();
        described.read_only = !key.is_dynamic();
        Some(described)
    }
}

/// Converts milliseconds to whole minutes or hours. A positive time is never rounded down to 0.
fn in_unit(value: Value<'_>, factor: i64) -> String {
    match value {
        Value::Number(millis @ 1..) if factor > 1 => {
            (millis / factor).clamp(1, i32::MAX.into()).to_string()
        }
        value => value.to_string(),
    }
}
