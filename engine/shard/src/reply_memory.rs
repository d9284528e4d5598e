//! A shard's budget for replies that sockets have yet to take.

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
}

impl ReplyMemory {
    /// One shard's count in the node's budget.
    pub fn new(node: &NodeMemory) -> Self {
        Self { main: node.replies.for_thread(), reserve: node.reply_reserve.for_thread() }
    }

    /// The bytes charged on this shard, those of the reserve included.
    pub fn used(&self) -> usize {
        self.main.used_here() + self.reserve.used_here()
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
}
