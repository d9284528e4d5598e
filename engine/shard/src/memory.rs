//! The node's one budget for memory, and its parts.

use std::sync::Mutex;

use skidway_host::{Budget, Charge, NodeBudget};
use skidway_records::{Codecs, InflationPool};
use skidway_settings::Settings;

/// Each part has a limit for all shards together, and reserves nothing. What the parts and the
/// unwritten batches leave of the whole is cache.
///
/// Parts are seldom full together, so their limits add up to more than the whole. With their
/// overdrafts, and with 5/16 for unwritten batches, they come to at most 1.25 times the whole. A
/// node with under 2 GiB may add one large inflation buffer to that.
pub struct NodeMemory {
    /// `--memory`.
    pub whole: NodeBudget,
    /// Requests that are being read or passed on.
    pub requests: NodeBudget,
    /// Replies that are being sent, and requests that wait for theirs.
    pub replies: NodeBudget,
    /// Replies to connections that have taken records before, once `replies` is spent.
    pub reply_reserve: NodeBudget,
    /// Fetches that wait for records, or for other shards.
    pub fetches: NodeBudget,
    /// Fetch sessions.
    pub sessions: NodeBudget,
    /// The number of fetch sessions, which is no part of the whole.
    pub session_slots: NodeBudget,
    /// Frames from leaders that are on their way into logs.
    pub replication: NodeBudget,
    /// Groups and their offsets.
    pub groups: NodeBudget,
    /// Transactional ids and their transactions.
    pub transactions: NodeBudget,
    /// The buffers for batches that inflate to more than a shard's own buffer holds.
    pub inflation: InflationPool,
    /// The count for `inflation`, and what was last charged to it.
    inflation_charge: (Budget, Mutex<Option<Charge>>),
}

impl NodeMemory {
    /// Divides `bytes` for a node with this many `shards`.
    pub fn new(bytes: usize, shards: usize, settings: &Settings) -> Self {
        let whole = NodeBudget::new(bytes, shards);
        let for_coordinators = (bytes / 6).min(256 << 20);
        Self {
            requests: whole.part(bytes / 8),
            replies: whole.part(bytes / 8),
            reply_reserve: whole.part(bytes / 32),
            fetches: whole.part(bytes / 10),
            sessions: whole.part(bytes / 16),
            session_slots: NodeBudget::new(settings.fetch_session_slots, shards),
            replication: whole.part(bytes / 16),
            groups: whole.part(settings.group_memory.unwrap_or(for_coordinators)),
            transactions: whole.part(settings.transaction_memory.unwrap_or(for_coordinators)),
            inflation: InflationPool::new(bytes / 16, bytes / 32, shards),
            inflation_charge: (whole.for_thread(), Mutex::default()),
            whole,
        }
    }

    /// Each shard calls this at a fixed interval, with its `codecs`. It frees the codecs' memory
    /// that has not been needed lately, and charges the large buffers that are left.
    pub(crate) fn inspect_codecs(&self, shard: usize, codecs: &mut Codecs) {
        codecs.release_if_idle();
        if shard == 0 {
            self.inflation.release_idle();
            let (budget, charge) = &self.inflation_charge;
            let mut charge = charge.lock().expect("a panic ends the process");
            charge.take();
            *charge = Some(budget.charge(self.inflation.size()));
        }
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::MAX_INFLATED_SIZE;

    use super::*;
    use crate::ReplyMemory;

    fn node(mebibytes: usize, shards: usize, given: &[(&str, &str)]) -> NodeMemory {
        NodeMemory::new(
            mebibytes << 20,
            shards,
            &Settings::from_pairs(given.iter().copied()).unwrap(),
        )
    }

    #[test]
    fn all_parts_together_stay_within_a_quarter_over_the_whole() {
        for mebibytes in [256, 512, 1024, 1536, 2047, 2048, 16 << 10, 256 << 10] {
            for shards in [1, 8, 64] {
                let it = node(mebibytes, shards, &[]);
                let whole = it.whole.limit();
                let parts = [
                    &it.requests,
                    &it.reply_reserve,
                    &it.fetches,
                    &it.sessions,
                    &it.replication,
                    &it.groups,
                    &it.transactions,
                ];
                let sum = parts.iter().map(|part| part.limit()).sum::<usize>()
                    + ReplyMemory::new(&it).overdraft_left()
                    + whole / 16 * 5
                    + it.inflation.limit()
                    + shards * (it.inflation.own_buffer_size() - (1 << 20));
                let one_buffer = if mebibytes < 2048 { MAX_INFLATED_SIZE } else { 0 };
                assert!(sum <= whole / 4 * 5 + one_buffer, "{mebibytes} MiB, {shards} shards");
            }
        }
    }

    #[test]
    fn groups_and_transactions_get_what_is_set_or_else_what_the_node_can_afford() {
        let limits = |it: NodeMemory| (it.groups.limit() >> 20, it.transactions.limit() >> 20);
        for shards in [1, 8, 64] {
            assert_eq!(limits(node(256, shards, &[])), (42, 42));
            assert_eq!(limits(node(1536, shards, &[])), (256, 256));
            assert_eq!(limits(node(256, shards, &[("group.memory", "1GiB")])), (1024, 42));
        }
    }
}
