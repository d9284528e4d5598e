//! The named checks. Workloads make some during the run. The rest examine the final state.

mod balancing;
mod bank;
mod compaction;
mod final_state;
mod memory;
mod partition;

use std::fmt;

pub(crate) use self::balancing::{BalancingHistory, check_balance};
pub(crate) use self::final_state::check_cluster;
pub(crate) use self::memory::check_memory;

macro_rules! checks {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal,)+) => {
        /// Something that must hold in every run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Check {
            $($(#[$doc])+ $variant,)+
        }

        impl fmt::Display for Check {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $name,)+
                })
            }
        }
    };
}

checks! {
    /// A record acknowledged at `acks=all` on a default topic survives every fault.
    FlushedAck = "flushed-ack",
    /// One acknowledged at `acks=all` with `write.caching` survives any crash, and power loss on
    /// all but one in-sync replica.
    CachedAck = "cached-ack",
    /// One acknowledged at `acks=1` by the only replica survives a crash.
    LeaderAck = "leader-ack",
    /// What a consumer has read is never taken back, and was below the high watermark.
    CommittedRead = "committed-read",
    /// No offset is acknowledged or read with two different records.
    OneValuePerOffset = "one-value-per-offset",
    /// No record has two offsets.
    NoDuplicate = "no-duplicate",
    /// A producer's records are in the order in which it sent them.
    SendOrder = "send-order",
    /// A poll neither skips records nor goes back.
    PollOrder = "poll-order",
    /// Whatever is served is exactly what a producer sent to that partition, and was not refused.
    OnlyWhatWasSent = "only-what-was-sent",
    /// A retry is recognised and the next sequence is accepted, after any failover.
    Idempotence = "idempotence",
    /// No producer id is given out twice.
    UniqueProducerId = "unique-producer-id",
    /// The latest offset of a partition never goes back.
    WatermarkAdvances = "watermark-advances",
    /// All replicas end with the same batches.
    ReplicasAgree = "replicas-agree",
    /// An epoch has one leader, and epochs never go back in the metadata or in a log.
    OneLeaderPerEpoch = "one-leader-per-epoch",
    /// Created topics and partitions stay, and deleted ones stay away.
    TopicsLast = "topics-last",
    /// Nothing is deleted that retention should keep.
    Retention = "retention",
    /// Every replica of a compacted topic has each key's last value, and no deleted key.
    LastValue = "last-value",
    /// A partition has one owner in a generation of its group, and no former owner can commit.
    OneOwner = "one-owner",
    /// A group's offset is its last acknowledged commit or a later one, and never a refused one.
    CommittedOffsets = "committed-offsets",
    /// The accounts add up to what they began with.
    SumHolds = "sum-holds",
    /// A reader of committed data gets no record of a transaction that is open, or that aborts.
    OnlyCommitted = "only-committed",
    /// A transaction commits in all of its partitions or in none.
    WholeTransactions = "whole-transactions",
    /// A commit that was acknowledged survives every fault, on any topic.
    CommitAck = "commit-ack",
    /// Records and offsets commit together, so no order is done twice or left out.
    ExactlyOnce = "exactly-once",
    /// A producer that has a successor can neither write nor commit.
    Fencing = "fencing",
    /// No transaction stays open for good, on any replica or in any group.
    TransactionsEnd = "transactions-end",
    /// Clients get only errors that they can handle.
    KnownErrors = "known-errors",
    /// A node ends only when it is told to, or when its disk has failed it.
    NodeStaysUp = "node-stays-up",
    /// While one node or one link is broken and the rest are healthy, producers wait no longer than
    /// 5 seconds, or 20 for a hung disk.
    ServesDuringFault = "serves-during-fault",
    /// Once the clients have gone, no node holds memory for requests, replies or replication.
    MemoryReturns = "memory-returns",
    /// The balancer moves no replica or leadership back to a broker that it took it from.
    NoMoveBack = "no-move-back",
    /// The balancer moves nothing that an operator assigned.
    AssignmentsStay = "assignments-stay",
    /// Once faults stop, the balancer's moves end, and no move that it may make would even out the
    /// brokers or relieve a filling disk.
    BalanceSettles = "balance-settles",
    /// Once faults stop, the brokers agree, every replica is in sync and every client finishes.
    Recovers = "recovers",
}

/// A check that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{check}: {detail}")]
pub struct Violation {
    /// Which check.
    pub check: Check,
    /// What was observed.
    pub detail: String,
}

impl Check {
    pub(crate) fn fails(self, detail: String) -> Violation {
        Violation { check: self, detail }
    }
}

/// Returns a violation of the check unless the condition holds.
macro_rules! require {
    ($check:expr, $condition:expr, $($detail:tt)+) => {
        if !$condition {
            return Err($check.fails(format!($($detail)+)));
        }
    };
}
pub(crate) use require;
