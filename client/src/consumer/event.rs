//! What a poll gives, and the choices that a program makes about positions.

use super::Records;
use crate::TopicPartition;

/// What a poll gives. Match the kinds that matter and ignore the rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Up to `max.poll.records` records.
    Records(Records),
    /// The group gave this consumer these partitions, besides any that it has. None of their
    /// records has come yet, so this is the time to [`seek`](super::Consumer::seek).
    Assigned(Vec<TopicPartition>),
    /// The group wants these partitions back. They give no more records, but they are this
    /// consumer's until it polls again: finish their work and commit it now.
    Revoking(Vec<TopicPartition>),
    /// The group went on without this consumer, so these partitions may already be another's. It
    /// is too late to commit. The next poll joins the group again.
    Lost(Vec<TopicPartition>),
    /// All that the partition had at the last fetch has been polled. It comes only with
    /// [`report_ends`](super::ConsumerBuilder::report_ends).
    #[non_exhaustive]
    End {
        /// The partition.
        partition: TopicPartition,
        /// Its position.
        offset: i64,
    },
    /// A new leader lacks records that were polled, or that the group had committed. Reading goes
    /// on from where the logs part, so the offsets from there on come again, with other records.
    /// Under [`OffsetReset::Fail`] this is an error instead.
    #[non_exhaustive]
    Truncated {
        /// The partition.
        partition: TopicPartition,
        /// Its new position.
        offset: i64,
        /// Its position before.
        previous: i64,
    },
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seek {
    /// The group's committed offset. With none, or no group, [`OffsetReset`] decides.
    Committed,
    /// The first record that the partition still has.
    Beginning,
    /// The next record to come.
    End,
    /// This offset.
    Offset(i64),
    /// The first record whose timestamp is this or later, in milliseconds since the Unix epoch;
    /// the end if there is none.
    Time(i64),
}

/// `auto.offset.reset`: where to read from when there is no offset, or it is out of range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// The beginning.
    Earliest,
    /// The end.
    #[default]
    Latest,
    /// Nowhere: polls give an error for that partition until the program seeks.
    Fail,
}

/// `isolation.level`: which records of transactions are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// All, even of open and aborted transactions.
    #[default]
    ReadUncommitted = 0,
    /// Only those of committed transactions. An open one holds back all that follows it.
    ReadCommitted = 1,
}

/// `group.protocol`: how a group shares out its partitions. All its members should use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member assigns, with an [`Assignor`](super::Assignor) that all have.
    #[default]
    Classic,
    /// The coordinator assigns (KIP-848). It needs Skidway, or Kafka 4.0 or later.
    Consumer,
}
