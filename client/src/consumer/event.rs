//! What a poll returns, and the options for positions.

use super::Records;
use crate::TopicPartition;

/// What a poll returns. Match the kinds that you need and ignore the rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Up to `max.poll.records` records.
    Records(Records),
    /// The group assigned these partitions to this consumer, in addition to any that it has. No
    /// record of theirs has been returned yet, so this is the time to
    /// [`seek`](super::Consumer::seek).
    Assigned(Vec<TopicPartition>),
    /// The group is revoking these partitions. They return no more records, but this consumer owns
    /// them until it polls again: finish processing and commit now.
    Revoking(Vec<TopicPartition>),
    /// This consumer was removed from the group, so another may already own these partitions. It is
    /// too late to commit. The next poll joins the group again.
    Lost(Vec<TopicPartition>),
    /// Every record that the partition had at the last fetch has been polled. Returned only with
    /// [`report_ends`](super::ConsumerBuilder::report_ends).
    #[non_exhaustive]
    End {
        /// The partition.
        partition: TopicPartition,
        /// Its position.
        offset: i64,
    },
    /// A new leader lacks records that were polled, or that the group had committed. Reading
    /// continues where the logs diverge, so the offsets from there on are returned again, with
    /// different records. With [`OffsetReset::Fail`] this is an error instead.
    #[non_exhaustive]
    Truncated {
        /// The partition.
        partition: TopicPartition,
        /// Its new position.
        offset: i64,
        /// Its previous position.
        previous: i64,
    },
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seek {
    /// The group's committed offset. If there is none, or no group, [`OffsetReset`] decides.
    Committed,
    /// The first record that the partition still has.
    Beginning,
    /// The next record to be written.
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
    /// Do not reset: polls return an error for that partition until the program seeks.
    Fail,
}

/// `isolation.level`: which records of transactions are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// All records, including those of open and aborted transactions.
    #[default]
    ReadUncommitted = 0,
    /// Skip aborted transactions. An open transaction holds back all records after its first.
    ReadCommitted = 1,
}

/// `group.protocol`: how a group assigns its partitions. All members should use the same protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member assigns, with an [`Assignor`](super::Assignor) that all members support.
    #[default]
    Classic,
    /// The coordinator assigns (KIP-848). It needs Skidway, or Kafka 4.0 or later.
    Consumer,
}
