//! A shard's budget for replies that sockets have yet to take.

use skidway_host::{Budget, Charge};
use skidway_protocol::ApiKey;

/// Once it is spent, small replies may overdraw it by half, so that clients who have stopped
/// reading large ones hold up nobody else.
#[derive(Clone)]
pub(crate) struct ReplyMemory {
    main: Budget,
    /// For connections that have taken records before, when the rest has no room for them. So a
    /// crowd of new ones that never read doesn't hold them up.
    reserve: Budget,
}

impl ReplyMemory {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            main: Budget::new(limit),
            reserve: Budget::new(limit / 4),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.main.used() + self.reserve.used()
    }

    pub(crate) fn available(&self) -> usize {
        self.main.available()
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.main.charge(bytes)
    }

    /// The most that one fetch may take, which leaves as much for the next.
    pub(crate) fn for_one_fetch(&self) -> usize {
        self.available() / 2
    }

    /// The budget that `bytes` of records in a reply may be charged to, if any. The deeper the
    /// overdraft, the fewer may, so there is always room for smaller batches than those that caused it.
    pub(crate) fn room_for(&self, bytes: usize, is_proven: bool) -> Option<&Budget> {
        if self.available() > 0 || bytes <= self.overdraft_left() / 16 {
            return Some(&self.main);
        }
        (is_proven && bytes <= self.reserve.available()).then_some(&self.reserve)
    }

    /// Whether a request may start whose reply is of no size that we could choose.
    pub(super) fn admits_request(&self, api: impl FnOnce() -> Option<ApiKey>) -> bool {
        self.overdraft_left() > 0 || !api().is_some_and(may_outgrow_its_request)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.available() == 0
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.main.used() > self.main.limit() / 2
    }

    fn overdraft_left(&self) -> usize {
        (self.main.limit() / 2 * 3).saturating_sub(self.main.used())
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
