//! The state of one transactional id, and the steps from one state to the next.
//!
//! Each step makes a new state and leaves the old one alone, so a refused request changes nothing.

use std::time::Duration;

use skidway_protocol::ResponseError::{InvalidProducerIdMapping, InvalidTxnState, ProducerFenced};
use skidway_records::{Outcome, Producer, ProducerEpoch, ProducerId, Timestamp};

use super::{Partitions, TransactionError};
use crate::Text;

/// The last epoch that a producer gets. The next is kept for the markers that fence this one.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

/// The two versions of the transaction protocol. A request's version shows which it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// A producer keeps its epoch from one transaction to the next.
    Old,
    /// Every end bumps the epoch, so a late request cannot touch the next transaction (KIP-890).
    Bumping,
}

/// The state of an id's latest transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The producer has not begun a transaction.
    Empty,
    /// It is open.
    Ongoing,
    /// Its outcome is decided, and its markers are being written.
    Prepared(Outcome),
    /// Every one of its partitions has the marker.
    Complete(Outcome),
}

impl State {
    /// Every state, indexed by its number in Kafka's records.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(Outcome::Commit),
        Self::Prepared(Outcome::Abort),
        Self::Complete(Outcome::Commit),
        Self::Complete(Outcome::Abort),
    ];

    /// Kafka's name for the state.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared(Outcome::Commit) => "PrepareCommit",
            Self::Prepared(Outcome::Abort) => "PrepareAbort",
            Self::Complete(Outcome::Commit) => "CompleteCommit",
            Self::Complete(Outcome::Abort) => "CompleteAbort",
        }
    }
}

/// The state of a transactional id. Each record in the log holds all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionMetadata {
    /// The id's owner. While a transaction is prepared, the producer that its markers name.
    pub producer: Producer,
    /// How long its transactions may stay open.
    pub timeout: Duration,
    /// The state of its latest transaction.
    pub state: State,
    /// The partitions that still need that transaction's marker.
    pub partitions: Partitions,
    /// When that transaction began.
    pub started: Option<Timestamp>,
    pub(crate) updated: Timestamp,
    /// The owner's id and epoch before the last bump, whose reply it may have missed. `None` if the
    /// bump gave the transactional id to another producer.
    pub(crate) previous: Option<Producer>,
    /// The producer id that takes over on completion, because this one has no epochs left.
    pub(crate) next_id: Option<ProducerId>,
    /// The protocol of the latest transaction's last step.
    pub(crate) protocol: Protocol,
}

fn first_epoch(fresh: Option<ProducerId>) -> Result<Producer, TransactionError> {
    Ok(Producer { id: fresh.ok_or(TransactionError::NeedsProducerId)?, epoch: ProducerEpoch(0) })
}

fn bumped(producer: Producer) -> Producer {
    Producer { epoch: ProducerEpoch(producer.epoch.0.saturating_add(1)), ..producer }
}

impl TransactionMetadata {
    /// The state of a new or expired id. `claimed` is the producer that held it before, if any.
    pub(super) fn new(
        claimed: Option<Producer>,
        timeout: Duration,
        fresh: Option<ProducerId>,
        wall: Timestamp,
    ) -> Result<Self, TransactionError> {
        Ok(Self {
            producer: first_epoch(fresh)?,
            timeout,
            state: State::Empty,
            partitions: Partitions::default(),
            started: None,
            updated: wall,
            previous: claimed,
            next_id: None,
            protocol: Protocol::Old,
        })
    }

    /// Gives the id to a new producer, or a new epoch to the one that is `claimed` (KIP-360).
    /// If a transaction is open, the next state only prepares its abort.
    pub(super) fn init(
        &self,
        claimed: Option<Producer>,
        timeout: Duration,
        fresh: Option<ProducerId>,
        wall: Timestamp,
    ) -> Result<Self, TransactionError> {
        let is_owner = claimed.is_none_or(|claimed| claimed == self.producer);
        let producer = match self.state {
            State::Prepared(_) => return Err(TransactionError::Completing),
            State::Ongoing if is_owner => return Ok(self.fence(claimed.is_some(), wall)),
            State::Empty | State::Complete(_) if is_owner => bumped(self.producer),
            State::Empty | State::Complete(_) if claimed == self.previous => self.producer,
            _ => return Err(ProducerFenced.into()),
        };
        Ok(Self {
            producer: if producer.epoch > LAST_EPOCH { first_epoch(fresh)? } else { producer },
            timeout,
            state: State::Empty,
            started: None,
            updated: wall,
            previous: claimed,
            ..self.clone()
        })
    }

    /// Accepts only the owner, and only once the previous transaction is complete.
    pub(super) fn check(&self, producer: Producer) -> Result<(), TransactionError> {
        if matches!(self.state, State::Prepared(_)) {
            Err(TransactionError::Completing)
        } else if producer.id != self.producer.id {
            Err(InvalidProducerIdMapping.into())
        } else if producer.epoch != self.producer.epoch || producer.epoch > LAST_EPOCH {
            Err(ProducerFenced.into())
        } else {
            Ok(())
        }
    }

    /// Adds partitions to the open transaction, or opens one. `None` if it has them all.
    pub(super) fn add(
        &self,
        partitions: &[(Text, i32)],
        protocol: Protocol,
        wall: Timestamp,
    ) -> Option<Self> {
        let is_open = self.state == State::Ongoing;
        let has = |(topic, index): &(Text, i32)| self.partitions.contains(topic, *index);
        if is_open && partitions.iter().all(has) {
            return None;
        }
        let mut next = Self {
            state: State::Ongoing,
            started: if is_open { self.started } else { Some(wall) },
            updated: wall,
            protocol,
            ..self.clone()
        };
        next.partitions.extend(partitions.iter().cloned());
        Some(next)
    }

    /// Decides the transaction. A retry returns the same state, which must still be written:
    /// otherwise a deposed coordinator could mistake the end of the next transaction for a retry.
    pub(super) fn end(
        &self,
        producer: Producer,
        outcome: Outcome,
        protocol: Protocol,
        fresh: Option<ProducerId>,
        wall: Timestamp,
    ) -> Result<Self, TransactionError> {
        if let State::Complete(decided) = self.state
            && [protocol, self.protocol] == [Protocol::Bumping; 2]
            && self.previous == Some(producer)
        {
            return self.end_again(decided, outcome, fresh, wall);
        }
        self.check(producer)?;
        let started = match (self.state, outcome, protocol) {
            (State::Ongoing, ..) => self.started,
            // The producer cannot know whether a partition was added, or is about to be.
            (_, Outcome::Abort, Protocol::Bumping) => Some(wall),
            (State::Complete(decided), _, Protocol::Old) if decided == outcome => {
                return Ok(self.clone());
            }
            _ => return Err(InvalidTxnState.into()),
        };
        let mut next = Self {
            state: State::Prepared(outcome),
            started,
            updated: wall,
            protocol,
            ..self.clone()
        };
        if protocol == Protocol::Bumping {
            (next.producer, next.previous) = (bumped(producer), Some(producer));
            if next.producer.epoch > LAST_EPOCH {
                next.next_id = Some(first_epoch(fresh)?.id);
            }
        }
        Ok(next)
    }

    /// Handles an EndTxn for a transaction that an earlier request or a timeout already ended.
    fn end_again(
        &self,
        decided: Outcome,
        asked: Outcome,
        fresh: Option<ProducerId>,
        wall: Timestamp,
    ) -> Result<Self, TransactionError> {
        if asked != decided {
            Err(InvalidTxnState.into())
        } else if self.producer.epoch > LAST_EPOCH {
            Ok(Self { producer: first_epoch(fresh)?, updated: wall, ..self.clone() })
        } else {
            Ok(self.clone())
        }
    }

    /// Aborts the open transaction under a new epoch. With `may_resume`, its producer can get that
    /// epoch from InitProducerId.
    pub(super) fn fence(&self, may_resume: bool, wall: Timestamp) -> Self {
        Self {
            producer: bumped(self.producer),
            state: State::Prepared(Outcome::Abort),
            updated: wall,
            previous: may_resume.then_some(self.producer),
            protocol: Protocol::Bumping,
            ..self.clone()
        }
    }

    /// The state after the markers of `outcome` are written.
    pub(super) fn complete(&self, outcome: Outcome, wall: Timestamp) -> Self {
        Self {
            producer: self.next_owner(),
            state: State::Complete(outcome),
            partitions: Partitions::default(),
            updated: wall,
            next_id: None,
            ..*self
        }
    }

    /// Who may begin the next transaction.
    pub(super) fn next_owner(&self) -> Producer {
        first_epoch(self.next_id).unwrap_or(self.producer)
    }
}
