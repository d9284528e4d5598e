//! Kafka's settings that are not ours.

/// The names of those that have no meaning here.
pub(crate) fn ignored() -> impl Iterator<Item = &'static str> {
    include_str!("ignored.txt").lines()
}

pub(crate) fn is_ignored(name: &str) -> bool {
    ignored().any(|known| known == name)
}

/// Whether the setting is about encryption, login or who may do what.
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

/// Whether the node would be less protected than this pair asks.
pub(crate) fn asks_for_security(name: &str, value: &str) -> bool {
    let harmless = matches!(
        (name, value.trim()),
        ("security.inter.broker.protocol", "PLAINTEXT") | ("authorizer.class.name", "")
    );
    is_security(name) && !harmless
}
