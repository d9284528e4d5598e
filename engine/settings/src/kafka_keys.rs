//! Kafka's settings that Skidway does not implement.

use crate::Definition;
use crate::definition::{boolean, double, int, long, ratio};

const fn tuning(definition: Definition, default: &'static str) -> Definition {
    let doc = "Has no effect: it tunes a part of Kafka that Skidway does not have.";
    definition.default(default).dynamic().documented(doc)
}

/// Settings that tune Kafka's internals, and that tools change while it runs. They have Kafka's
/// types and defaults, and are stored and described, but nothing reads them.
pub(crate) const TUNING: &[Definition] = &[
    tuning(int("background.threads", 1), "10"),
    tuning(int("compression.lz4.level", 1).at_most(17), "9"),
    tuning(int("group.consumer.assignment.interval.ms", 0), "1000"),
    tuning(int("group.coordinator.cached.buffer.max.bytes", 0), "1048588"),
    tuning(long("log.cleaner.dedupe.buffer.size", 0), "134217728"),
    tuning(ratio("log.cleaner.io.buffer.load.factor"), "0.9"),
    tuning(int("log.cleaner.io.buffer.size", 0), "524288"),
    tuning(double("log.cleaner.io.max.bytes.per.second"), "1.7976931348623157E308"),
    tuning(int("log.index.interval.bytes", 0), "4096"),
    tuning(int("log.index.size.max.bytes", 4), "10485760"),
    tuning(boolean("log.preallocate"), "false"),
    tuning(long("log.roll.jitter.ms", 0), "0"),
    tuning(long("log.segment.delete.delay.ms", 0), "60000"),
    tuning(int("num.io.threads", 1), "8"),
    tuning(int("num.network.threads", 1), "3"),
    tuning(int("num.recovery.threads.per.data.dir", 1), "2"),
    tuning(int("num.replica.fetchers", 0), "1"),
];

/// Security settings that are safe to ignore: they choose a Java implementation, or ask for fewer
/// checks than Skidway makes.
const IGNORED_SECURITY: &[&str] = &[
    "ssl.allow.dn.changes",
    "ssl.allow.san.changes",
    "ssl.endpoint.identification.algorithm",
    "ssl.keymanager.algorithm",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
];

/// The keys that say how Kafka's brokers reach each other. They are checked against the peer port.
pub(crate) const INTER_BROKER: [&str; 2] =
    ["inter.broker.listener.name", "security.inter.broker.protocol"];

/// The names of the other settings that are ignored.
pub(crate) fn ignored() -> impl Iterator<Item = &'static str> {
    include_str!("ignored.txt").lines()
}

pub(crate) fn is_ignored(name: &str) -> bool {
    let for_listener = |key| name.strip_suffix(key).is_some_and(|it| it.ends_with('.'));
    let is_harmless = |&key| name == key || name.starts_with("listener.name.") && for_listener(key);
    ignored().any(|known| known == name)
        || IGNORED_SECURITY.iter().any(is_harmless)
        || name.starts_with("config.providers.")
}

pub(crate) fn is_tuning(name: &str) -> bool {
    TUNING.iter().any(|it| it.name == name)
}

/// Whether the setting is about encryption, login or authorization.
pub(crate) fn is_security(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "allow.everyone.",
        "alter.config.policy.",
        "authorizer.",
        "connections.max.reauth.",
        "create.topic.policy.",
        "delegation.token.",
        "listener.name.",
        "principal.",
        "sasl.",
        "security.",
        "ssl.",
        "super.users",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// What to do about a security setting that Skidway lacks.
pub(crate) fn advice(name: &str) -> &'static str {
    if name.ends_with("sasl.jaas.config") {
        "users are kept in the cluster's metadata, so list the initial ones in sasl.first.users.file"
    } else if name.starts_with("sasl.mechanism.") {
        "nodes authenticate each other with peer.secret.file or with TLS certificates"
    } else {
        "remove it if the node is safe without it"
    }
}
