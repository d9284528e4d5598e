//! The shard at the other end of a connection, and which of ours serves it.

use skidway_records::NodeId;

/// The shard of another node that dialled a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerShard {
    /// Its index, which is below `count`.
    pub index: usize,
    /// How many shards its node has.
    pub count: usize,
}

impl PeerShard {
    /// Which of this node's `shards`, at least one, takes the connection that it dials from `node`.
    pub fn receiving_shard(self, _node: NodeId, shards: usize) -> usize {
        self.index % shards
    }
}
