//! A shard's count in the node's budgets for replies, and for the fetches that wait to make theirs.

use skidway_host::{Budget, Charge};

use crate::memory::NodeMemory;

/// Once it is spent, small replies may overdraw it by half, so that clients who have stopped
/// reading large ones hold up nobody else.
#[derive(Clone)]
pub struct ReplyMemory {
    main: Budget,
    /// For connections that have taken records before, when the rest has no room for them. So a
    /// crowd of new ones that never read doesn't hold them up.
    reserve: Budget,
    fetches: Budget,
    whole: Budget,
}

impl ReplyMemory {
    /// One shard's count in the node's budget.
    pub fn new(node: &NodeMemory) -> Self {
        Self {
            main: node.replies.for_thread(),
            reserve: node.reply_reserve.for_thread(),
            fetches: node.fetches.for_thread(),
            whole: node.whole.for_thread(),
        }
    }

    /// The bytes charged on this shard, those of the reserve and of fetches included.
    pub fn used(&self) -> usize {
        self.main.used_here() + self.reserve.used_here() + self.fetches.used_here()
    }

    /// The bytes left, without the reserve.
    pub fn available(&self) -> usize {
        self.main.available()
    }

    /// Charges `bytes`, even past the limit, until the result is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.main.charge(bytes)
    }

    /// The most that one fetch may take, which leaves as much for the next.
    pub fn for_one_fetch(&self) -> usize {
        self.available() / 2
    }

    /// The budget that `bytes` of records in a reply may be charged to, if any. The deeper the
    /// overdraft, the fewer may, so there is always room for smaller batches than those that caused
    /// it.
    pub fn room_for(&self, bytes: usize, is_proven: bool) -> Option<&Budget> {
        if self.available() > 0 || bytes <= self.overdraft_left() / 16 {
            return Some(&self.main);
        }
        (is_proven && bytes <= self.reserve.available()).then_some(&self.reserve)
    }

    /// Whether nothing is left.
    pub fn is_spent(&self) -> bool {
        self.available() == 0
    }

    /// Whether more than half is charged.
    pub fn is_half_spent(&self) -> bool {
        self.main.used() > self.main.limit() / 2
    }

    /// How much more small replies may still take once the budget is spent.
    pub fn overdraft_left(&self) -> usize {
        (self.main.limit() / 2 * 3).saturating_sub(self.main.used())
    }

    /// Whether there is room for another fetch to be decoded.
    pub fn admits_fetch(&self) -> bool {
        self.fetches.available() > 0
    }

    /// Whether a fetch that holds `bytes` may wait for records. An eighth is kept for fetches that
    /// do not wait, and of the rest each leaves as much as it takes, for smaller ones.
    pub fn lets_fetch_wait(&self, bytes: usize) -> bool {
        2 * bytes + self.fetches.limit() / 8 <= self.fetches.available()
    }

    /// Charges what a fetch holds until it has its reply.
    pub fn charge_fetch(&self, bytes: usize) -> Charge {
        self.fetches.charge(bytes)
    }

    /// Charges only the whole budget, for what the number of partitions or connections limits.
    pub fn charge_to_node(&self, bytes: usize) -> Charge {
        self.whole.charge(bytes)
    }
}
