//! A shard's budget for replies that sockets have yet to take.

use skidway_host::{Budget, Charge};
use skidway_protocol::ApiKey;

/// Once it is spent, small replies may overdraw it by half, so that clients who have stopped
/// reading large ones hold up nobody else.
#[derive(Clone)]
pub(crate) struct ReplyMemory(Budget);

impl ReplyMemory {
    pub(crate) fn new(limit: usize) -> Self {
        Self(Budget::new(limit))
    }

    pub(crate) fn used(&self) -> usize {
        self.0.used()
    }

    pub(crate) fn available(&self) -> usize {
        self.0.available()
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.charge(bytes)
    }

    /// The most that one fetch may take, which leaves as much for the next.
    pub(crate) fn for_one_fetch(&self) -> usize {
        self.available() / 2
    }

    /// Whether `bytes` of records may go into a reply. The deeper the overdraft, the fewer may, so
    /// there is always room for smaller batches than those that caused it.
    pub(crate) fn admits(&self, bytes: usize) -> bool {
        self.available() > 0 || bytes <= self.overdraft_left() / 16
    }

    /// Whether a request may start whose reply is of no size that we could choose.
    pub(super) fn admits_request(&self, api: impl FnOnce() -> Option<ApiKey>) -> bool {
        self.overdraft_left() > 0 || !api().is_some_and(may_outgrow_its_request)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.available() == 0
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.used() > self.0.limit() / 2
    }

    fn overdraft_left(&self) -> usize {
        (self.0.limit() / 2 * 3).saturating_sub(self.used())
    }
}

fn may_outgrow_its_request(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        Metadata
            | OffsetFetch
            | ListGroups
            | DescribeGroups
            | ConsumerGroupDescribe
            | DescribeConfigs
            | DescribeTopicPartitions
            | DescribeLogDirs
            | ListPartitionReassignments
            | DescribeAcls
            | DescribeClientQuotas
            | DescribeUserScramCredentials
            | DescribeProducers
            | DescribeTransactions
            | ListTransactions
    )
}
