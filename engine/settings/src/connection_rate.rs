//! `listener.name.NAME.max.connection.creation.rate`, the only setting of one listener that can
//! change while the node runs.

use std::collections::BTreeSet;

use crate::keys::{LISTENER_PREFIX, NodeKey, same_listener};
use crate::layers::Properties;
use crate::{Described, Settings, Source, Synonym};

/// The setting that limits the rate of new connections.
pub const CONNECTION_RATE: &str = "max.connection.creation.rate";

/// The listener, if `name` is [`CONNECTION_RATE`] with a listener's prefix.
pub fn rate_limited_listener(name: &str) -> Option<&str> {
    name.strip_prefix(LISTENER_PREFIX)?.strip_suffix(CONNECTION_RATE)?.strip_suffix('.')
}

/// A limit that is set for one listener.
struct ListenerRate<'a> {
    name: &'a str,
    listener: &'a str,
    source: Source,
    rate: u64,
}

impl Settings {
    /// The most new connections that `listener` accepts in a second, if it has a limit of its own.
    pub fn max_connection_rate_of(&self, listener: &str) -> Option<u64> {
        self.listener_rates().find(|it| same_listener(it.listener, listener)).map(|it| it.rate)
    }

    /// Describes each listener's limit that is set in a source for which `from` holds.
    pub(crate) fn describe_listener_rates(&self, from: fn(Source) -> bool) -> Vec<Described> {
        let definition = NodeKey::find(CONNECTION_RATE).expect("it is in the catalogue").definition;
        let rates = || self.listener_rates().filter(|it| from(it.source));
        let describe = |name: &str| {
            let synonyms = Vec::from_iter(rates().filter(|it| it.name == name).map(|it| Synonym {
                name: name.to_owned().into(),
                value: Some(it.rate.to_string()),
                source: it.source,
            }));
            let Synonym { name, value, source } = synonyms[0].clone();
            let (kind, doc) = (definition.kind, definition.doc());
            Described { name, value, source, kind, read_only: false, synonyms, doc }
        };
        BTreeSet::from_iter(rates().map(|it| it.name)).into_iter().map(describe).collect()
    }

    /// Highest precedence first.
    fn listener_rates(&self) -> impl Iterator<Item = ListenerRate<'_>> {
        rates_in(&self.layers.broker, Source::DynamicBroker)
            .chain(rates_in(&self.layers.cluster, Source::DynamicCluster))
            .chain(rates_in(&self.layers.startup, Source::Static))
    }
}

fn rates_in(pairs: &Properties, source: Source) -> impl Iterator<Item = ListenerRate<'_>> {
    pairs.iter().filter_map(move |(name, value)| {
        let listener = rate_limited_listener(name)?;
        let rate = value.trim().parse::<i32>().ok()?.try_into().ok()?;
        Some(ListenerRate { name, listener, source, rate })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check_broker_config;

    const OWN: &str = "listener.name.plaintext.max.connection.creation.rate";

    #[test]
    fn a_listeners_limit_is_beside_the_brokers_and_has_the_usual_precedence() {
        let started = Settings::from_pairs([(OWN, "5"), (CONNECTION_RATE, "9")]).unwrap();
        let rates =
            |it: &Settings| (it.max_connection_rate, it.max_connection_rate_of("PLAINTEXT"));
        assert_eq!(rates(&started), (9, Some(5)));
        assert_eq!(started.max_connection_rate_of("SSL"), None);
        assert_eq!(rates(&started.with_dynamic([(OWN, "6")], [])), (9, Some(6)));
        let changed = started.with_dynamic([(OWN, "6")], [(OWN, "7")]);
        assert_eq!(rates(&changed), (9, Some(7)));

        let described = changed.describe_broker(1).into_iter().find(|it| it.name == OWN).unwrap();
        assert_eq!((described.value.as_deref(), described.synonyms.len()), (Some("7"), 3));
        assert_eq!(changed.describe_cluster()[0].value.as_deref(), Some("6"));
    }

    #[test]
    fn a_limit_that_would_have_no_effect_is_refused() {
        assert!(check_broker_config(OWN, "5").is_ok());
        assert!(check_broker_config(OWN, "-1").is_err());
        assert!(check_broker_config("listener.name.ssl.ssl.client.auth", "none").is_err());
        for (listener, cause) in
            [("other", "no such listener"), ("controller", "only the connections")]
        {
            let name = format!("{LISTENER_PREFIX}{listener}.{CONNECTION_RATE}");
            let error = Settings::from_pairs([(name, "5")]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
