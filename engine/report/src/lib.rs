//! What a node tells its operators beyond Kafka's APIs. Start with [`Query`].
//!
//! A node answers only for itself. Whoever wants the whole cluster asks each broker and merges.
//! Counters rise from the start of a node or of a connection, so a rate takes two reports. Times are
//! milliseconds since 1970. Every list in a report has a limit, and a count of what was left out.

pub mod clients;
pub mod configs;
pub mod events;
pub mod groups;
pub mod node;
pub mod quorum;
pub mod records;
pub mod wire;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A question to one node.
pub trait Query: Serialize + DeserializeOwned + Send + 'static {
    /// What stands for it on the wire.
    const NAME: &str;

    /// The answer.
    type Report: Serialize + DeserializeOwned + Send + 'static;
}

/// Why there is no report.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ReportError {
    /// Kafka's error code.
    pub code: i16,
    /// The cause, for a person.
    pub message: String,
}

impl ReportError {
    /// An error with Kafka's code for `error`.
    pub fn new(error: skidway_protocol::ResponseError, message: impl Into<String>) -> Self {
        Self { code: error.code(), message: message.into() }
    }
}
