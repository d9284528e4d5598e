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

/// What to do about a security setting that Skidway lacks.
pub(crate) fn cure(name: &str) -> &'static str {
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    if ends(&["sasl.jaas.config"]) {
        "users are kept in the cluster's metadata, and sasl.first.users.file creates the first"
    } else if ends(&["store.password", "key.password"]) {
        "PEM files are read unencrypted, so protect the key by its file's permissions"
    } else if ends(&[
        "keystore.key",
        "certificate.chain",
        "truststore.certificates",
    ]) {
        "put it in a PEM file, and name that in ssl.keystore.location or ssl.truststore.location"
    } else if name.starts_with("sasl.mechanism.") {
        "nodes know each other by peer.secret.file or by their certificates"
    } else {
        "remove it if the node is safe without it"
    }
}

/// Whether it says how Kafka's brokers reach each other, which is judged with the peer port.
pub(crate) fn is_inter_broker(name: &str) -> bool {
    name == "inter.broker.listener.name" || name == "security.inter.broker.protocol"
}
