//! The outcome of an append.

use skidway_records::{
    BatchError, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp,
};

/// Where a producer's batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// Its first offset.
    pub base: Offset,
    /// One past its last.
    pub end: Offset,
    /// Its largest timestamp, which is the append time on a topic that uses those.
    pub timestamp: Timestamp,
    /// Whether an earlier try had appended it already. The caller must still wait for `end`.
    pub duplicate: bool,
}

/// Why nothing was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// The disk is full.
    #[error("the disk is full")]
    Full,
    /// The log is being truncated, or is closed or deleted.
    #[error("the log takes no appends now")]
    Unavailable,
    /// The log has a later leader epoch.
    #[error("leader epoch {found} is older than the log's, {current}")]
    StaleLeaderEpoch {
        /// The log's epoch.
        current: LeaderEpoch,
        /// The batch's epoch.
        found: LeaderEpoch,
    },
    /// The producer id has a later epoch.
    #[error("producer epoch {found} is older than the current one, {current}")]
    FencedProducer {
        /// The latest known epoch.
        current: ProducerEpoch,
        /// The batch's epoch.
        found: ProducerEpoch,
    },
    /// The batch neither follows its producer's last nor repeats one of its last five.
    #[error("sequence number {found} is out of order: {expected} comes next")]
    OutOfOrderSequence {
        /// The sequence that must come next.
        expected: Sequence,
        /// The batch's first sequence.
        found: Sequence,
    },
    /// The producer's state is on disk. See [`crate::Log::after_lookup`].
    #[error("the producer's earlier batches have yet to be looked up on disk")]
    NeedsLookup(ProducerId),
    /// The batch is not transactional, but its producer's transaction is open.
    #[error("the batch is not transactional, but its producer has an open transaction")]
    InsideTransaction,
    /// A replicated batch does not start where the one before it ends.
    #[error("a batch at offset {found} does not follow offset {expected}")]
    Gap {
        /// Where it should start.
        expected: Offset,
        /// Where it starts.
        found: Offset,
    },
    /// Replicated bytes are not whole, undamaged batches.
    #[error(transparent)]
    Damaged(#[from] BatchError),
}
