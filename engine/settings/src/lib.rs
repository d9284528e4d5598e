//! Skidway's settings: names, defaults, validation and typed values, with no I/O.
//!
//! Read [`Settings`] first, then [`TopicConfig`]. Each is declared as a catalogue, in which one
//! entry gives a field, its names, its rule and its default. A topic config's value is the first
//! of: the topic's own, this broker's dynamic one, the cluster's dynamic one, the one that the node
//! started with, the default.

mod address;
mod connections;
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
mod port_security;
mod security;
mod security_checks;
mod topic;
mod validation;
mod value;

pub use address::{Address, Voter};
pub use definition::{ConfigType, Definition};
pub use describe::{Described, Synonym};
pub use error::{ConfigError, SettingsError};
pub use keys::{
    check_broker_config, check_topic_config, is_known, is_list, node_definitions, same_setting,
    topic_definitions,
};
pub use layers::Source;
pub use listeners::Listener;
pub use node::{AssignorNames, IoChoice, LogFormat, Roles, Settings};
pub use security::{ClientAuth, Sasl, Secrets, StoreSource, Tls, TlsVersions};
pub use topic::{CleanupPolicy, ThrottledReplicas, TopicConfig};
pub use value::parse_size;
