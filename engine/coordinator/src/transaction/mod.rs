//! The rules of transactions: who owns a transactional id, and how each of its transactions ends.
//!
//! Read [`Coordinator`] first. [`TransactionMetadata`] is the state of one id.

mod coordinator;
mod metadata;
mod partitions;
#[cfg(test)]
mod tests;

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{Outcome, Producer};

pub use self::coordinator::{Coordinator, Loader, Resuming};
pub use self::metadata::{Protocol, State, TransactionMetadata};
pub use self::partitions::Partitions;
use crate::Text;

/// The most bytes of partitions in a transaction's record, which each addition writes in full.
pub const MAX_PARTITION_BYTES: usize = 1 << 20;

/// The settings of the transaction coordinator.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The longest timeout that a producer may ask for.
    pub max_timeout: Duration,
    /// How long an id is kept after its last transaction.
    pub id_expiration: Duration,
    /// How often to look for expired ids.
    pub expiration_check_interval: Duration,
}

impl Config {
    /// Refuses a timeout that a producer may not ask for.
    pub fn check_timeout(&self, timeout: Duration) -> Result<(), ResponseError> {
        let is_valid = !timeout.is_zero() && timeout <= self.max_timeout;
        is_valid.then_some(()).ok_or(ResponseError::InvalidTransactionTimeout)
    }
}

/// Why a request did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionError {
    /// The previous transaction's markers are being written. Nothing changed: retry afterwards.
    Completing,
    /// Nothing changed: retry with an unused producer id.
    NeedsProducerId,
    /// The error for the client.
    Error(ResponseError),
}

impl From<ResponseError> for TransactionError {
    fn from(error: ResponseError) -> Self {
        Self::Error(error)
    }
}

/// A transaction whose outcome is committed to the log, so its markers must now be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Its transactional id.
    pub id: Text,
    /// The producer that the markers name.
    pub producer: Producer,
    /// Commit or abort.
    pub outcome: Outcome,
    /// Whether the markers' epoch is above that of the transaction's records.
    pub bumped: bool,
    /// At least the serial of every [`verify`](Coordinator::verify) for this transaction, and less
    /// than that of every one for the next.
    pub serial: u64,
    /// The partitions that get a marker.
    pub partitions: Partitions,
}

/// Counts since they were last taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Transactions whose commit was completed.
    pub committed: usize,
    /// Transactions whose abort was completed, whatever its cause.
    pub aborted: usize,
}
