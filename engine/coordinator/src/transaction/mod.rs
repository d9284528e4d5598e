//! The rules of transactions: who owns a transactional id, and how each of its transactions ends.
//!
//! Read [`Coordinator`] first. [`Transactor`] is the state of one id.

mod coordinator;
mod metadata;
mod partitions;
#[cfg(test)]
mod tests;

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{Outcome, Producer};

pub use self::coordinator::{Coordinator, Loader};
pub use self::metadata::{Protocol, State, Transactor};
pub use self::partitions::Partitions;
use crate::Text;

/// The most that a transaction's list of partitions takes in its record, which is written anew for
/// each addition.
pub const MAX_PARTITION_BYTES: usize = 1 << 20;

/// What the operator chooses.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The longest timeout that a producer may ask for.
    pub max_timeout: Duration,
    /// How long an id is kept after its last transaction.
    pub id_expiration: Duration,
    /// How often ids are checked for that.
    pub expiration_check_interval: Duration,
}

impl Config {
    /// Refuses a timeout that a producer may not ask for.
    pub fn check_timeout(&self, timeout: Duration) -> Result<(), ResponseError> {
        let is_valid = !timeout.is_zero() && timeout <= self.max_timeout;
        (is_valid.then_some(())).ok_or(ResponseError::InvalidTransactionTimeout)
    }
}

/// Why a request has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The last transaction's markers are being written. Nothing has changed: ask again after that.
    Completing,
    /// Nothing has changed: ask again with a producer id that nobody has had.
    NeedsProducerId,
    /// What the client is to be told.
    Error(ResponseError),
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::Error(error)
    }
}

/// A transaction whose outcome is committed to the log, and whose markers are therefore to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Its transactional id.
    pub id: Text,
    /// The producer that the markers name.
    pub producer: Producer,
    /// What they say.
    pub outcome: Outcome,
    /// Whether their epoch is above that of the transaction's records.
    pub bumped: bool,
    /// No less than the serial of any [`verify`](Coordinator::verify) for this transaction, and less
    /// than any for the next.
    pub serial: u64,
    /// Where they go.
    pub partitions: Partitions,
}

/// What has happened since they were last taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Transactions whose commit was completed.
    pub committed: usize,
    /// Transactions whose abort was completed, whatever its cause.
    pub aborted: usize,
}
