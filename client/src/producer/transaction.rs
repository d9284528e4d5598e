//! The rules of a transactional producer's side of a transaction.

use std::collections::VecDeque;
use std::task::Poll;

use skidway_records::Outcome;

use crate::{Commit, Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// Offsets to be committed with the transaction.
#[derive(Clone)]
pub(super) struct GroupOffsets {
    pub(super) group: GroupMetadata,
    /// In order of topic.
    pub(super) commits: Vec<(TopicPartition, Commit)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Between,
    Open,
    /// The coordinator is told once every record has been settled.
    Ending(Outcome),
}

/// The current transaction, or the state between two.
#[derive(Default)]
pub(super) struct Transaction {
    pub(super) phase: Phase,
    /// How many transactions have begun.
    pub(super) number: u64,
    /// The number of the last that ended, and how.
    ended: Option<(u64, Outcome)>,
    /// Why it can only be aborted.
    failure: Option<Error>,
    pub(super) offsets: VecDeque<GroupOffsets>,
    /// Whether any request of it may have reached a broker.
    pub(super) announced: bool,
    /// Whether one of its requests has failed or may still be in flight. Transaction version 1 then
    /// needs a new epoch, or that request could become part of the next transaction.
    pub(super) in_doubt: bool,
}

fn invalid_state<T>(reason: &str) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidState, reason))
}

impl Transaction {
    /// Pending while the last one is ending, or the producer is not `ready`.
    pub(super) fn begin(&mut self, ready: bool) -> Poll<Result<()>> {
        match self.phase {
            Phase::Open => {
                Poll::Ready(self.admit().and(invalid_state("a transaction is open already")))
            }
            Phase::Between if ready => {
                self.phase = Phase::Open;
                self.number += 1;
                Poll::Ready(Ok(()))
            }
            _ => Poll::Pending,
        }
    }

    /// Whether records and offsets may be added.
    #[inline]
    pub(super) fn admit(&self) -> Result<()> {
        match (self.phase, &self.failure) {
            (Phase::Open, None) => Ok(()),
            (Phase::Open, Some(failure)) => Err(failure.clone()),
            (Phase::Between, _) => invalid_state("no transaction is open; call begin_transaction"),
            (Phase::Ending(_), _) => invalid_state("the transaction is ending"),
        }
    }

    /// Starts to end it. Asking again for the same outcome is harmless.
    pub(super) fn end(&mut self, outcome: Outcome) -> Result<()> {
        match (self.phase, outcome) {
            (Phase::Open, Outcome::Commit) => self.admit()?,
            (Phase::Open, Outcome::Abort) => {}
            (Phase::Ending(current), _) if current == outcome => return Ok(()),
            (Phase::Ending(Outcome::Commit), _) => {
                return invalid_state("a commit is in progress; call commit_transaction again");
            }
            (Phase::Ending(Outcome::Abort), _) => {
                return invalid_state("the transaction is being aborted");
            }
            (Phase::Between, _) if self.ended.is_none() => return self.admit(),
            (Phase::Between, _) => return Ok(()),
        }
        self.phase = Phase::Ending(outcome);
        Ok(())
    }

    /// Ready once transaction `number` has ended with `wanted`, or cannot.
    pub(super) fn poll_end(&self, number: u64, wanted: Outcome) -> Poll<Result<()>> {
        Poll::Ready(match self.ended {
            Some(ended) if ended == (number, wanted) => Ok(()),
            Some((ended, _)) if ended >= number => invalid_state(match wanted {
                Outcome::Commit => "the transaction has been aborted",
                Outcome::Abort => "the transaction has been committed",
            }),
            _ => match &self.failure {
                Some(failure) if wanted == Outcome::Commit => Err(failure.clone()),
                _ => return Poll::Pending,
            },
        })
    }

    /// Ready once the offsets given to transaction `number` are in it, or never will be.
    pub(super) fn poll_offsets(&self, number: u64) -> Poll<Result<()>> {
        match self.abort_reason() {
            _ if self.ended.is_some_and(|(ended, _)| ended >= number) => {
                self.poll_end(number, Outcome::Commit)
            }
            Some(error) => Poll::Ready(Err(error)),
            None if self.offsets.is_empty() => Poll::Ready(Ok(())),
            None => Poll::Pending,
        }
    }

    /// Records that one of its records or requests has failed.
    pub(super) fn fail(&mut self, cause: Error) {
        self.in_doubt = true;
        if matches!(self.phase, Phase::Open | Phase::Ending(Outcome::Commit)) {
            self.phase = Phase::Open;
            let error = cause.context("the transaction must be aborted");
            self.failure.get_or_insert(error.with_kind(ErrorKind::MustAbort));
        }
    }

    /// Why it will be aborted, so that nothing more should be sent.
    pub(super) fn abort_reason(&self) -> Option<Error> {
        let aborted = || Error::new(ErrorKind::InvalidState, "the transaction was aborted");
        let aborting = self.phase == Phase::Ending(Outcome::Abort);
        self.failure.clone().or_else(|| aborting.then(aborted))
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        *self =
            Self { number: self.number, ended: Some((self.number, outcome)), ..Self::default() };
    }
}
