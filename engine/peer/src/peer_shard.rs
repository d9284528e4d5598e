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
    ///
    /// Between equal nodes it is the one with the same index, which has the same partitions. A node
    /// with several times as many shards gives different peers different parts of them.
    pub fn receiving_shard(self, node: NodeId, shards: usize) -> usize {
        let part = node.0.unsigned_abs() as usize % (shards / self.count).max(1);
        (part * self.count + self.index) % shards
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_nodes_pair_their_shards_and_smaller_peers_use_all_of_ours() {
        let receiving = |count, shards| {
            let from =
                |node| (0..count).map(move |index| (NodeId(node), PeerShard { index, count }));
            Vec::from_iter((0..2).flat_map(from).map(|(node, it)| it.receiving_shard(node, shards)))
        };
        assert_eq!(receiving(3, 3), [0, 1, 2, 0, 1, 2]);
        assert_eq!(receiving(2, 4), [0, 1, 2, 3]);
        assert_eq!(receiving(3, 2), [0, 1, 0, 0, 1, 0]);
    }
}
