//! The node's one budget for memory, and its parts.

use skidway_host::NodeBudget;
use skidway_settings::Settings;

/// Each part has a limit for all shards together, and reserves nothing. What the parts and the
/// unwritten batches leave of the whole is cache.
pub struct NodeMemory {
    /// `--memory`.
    pub whole: NodeBudget,
    /// Requests that are being read or passed on.
    pub requests: NodeBudget,
    /// Replies that are being sent, and requests that wait for theirs.
    pub replies: NodeBudget,
    /// Replies to connections that have taken records before, once `replies` is spent.
    pub reply_reserve: NodeBudget,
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
}

impl NodeMemory {
    /// Divides `bytes` for a node with this many `shards`.
    pub fn new(bytes: usize, shards: usize, settings: &Settings) -> Self {
        let whole = NodeBudget::new(bytes, shards);
        Self {
            requests: whole.part(bytes / 8),
            replies: whole.part(bytes / 8),
            reply_reserve: whole.part(bytes / 32),
            sessions: whole.part(bytes / 16),
            session_slots: NodeBudget::new(settings.fetch_session_slots, shards),
            replication: whole.part(bytes / 16),
            groups: whole.part(settings.group_memory),
            transactions: whole.part(settings.transaction_memory),
            whole,
        }
    }
}
