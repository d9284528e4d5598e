//! Skidway's settings: names, defaults, validation and typed values, with no I/O.
//!
//! Read [`Settings`] first, then [`TopicConfig`]. Each is declared as a catalogue, in which one
//! entry gives a field, its names, its valid values and its default. An entry's doc comment is
//! shown to users, by DescribeConfigs and in `docs/reference/configuration.md`.
//!
//! A topic config takes its value from the first of these that sets it: the topic, this broker's
//! dynamic configs, the cluster's dynamic configs, the node's start-up settings, the default.

mod address;
mod balancer_scope;
mod connection_rate;
mod cordon;
mod definition;
mod describe;
mod error;
mod kafka_keys;
mod kafka_values;
mod keys;
mod layers;
mod listeners;
mod macros;
mod node;
mod peer_port;
mod peer_secrets;
mod port_security;
mod security;
mod security_checks;
mod topic;
mod validation;
mod value;

pub use address::{Address, Voter};
pub use balancer_scope::BalancerScope;
pub use connection_rate::{CONNECTION_RATE, rate_limited_listener};
pub use cordon::CordonedDirs;
pub use definition::{ConfigType, Definition};
pub use describe::{Described, Synonym};
pub use error::{ConfigError, SettingsError};
pub use keys::{
    check_broker_config, check_topic_config, is_known, is_list, is_public, node_definitions,
    same_listener, same_setting, topic_definitions,
};
pub use layers::Source;
pub use listeners::Listener;
pub use node::{AssignorNames, IoChoice, LogFormat, Roles, Settings};
pub use peer_secrets::{PeerSecret, PeerSecrets};
pub use security::{ClientAuth, HttpDetails, Sasl, Secrets, StoreSource, Tls, TlsVersions};
pub use topic::{CleanupPolicy, ThrottledReplicas, TopicConfig};
pub use value::parse_size;
