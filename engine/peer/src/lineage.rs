//! Telling a recovered cluster from the cluster that it was recovered from.
//!
//! Clients go on seeing the cluster id in the metadata. The id by which nodes know each other
//! changes, so that a node with an older log can neither vote nor be voted for. The new id shows
//! where it came from, which needs no record that an old node, or a damaged log, would lack:
//!
//! | Bits | When the cluster is founded | After a recovery |
//! |---|---|---|
//! | First 64 | Random | Unchanged |
//! | Next 16 | A one, then random | A zero, then the number of recoveries so far |
//! | Last 48 | Random | Drawn again |

use std::cmp::Ordering;

use skidway_records::NodeId;
use uuid::Uuid;

use crate::hello::{HandshakeError, HandshakeErrorKind};

const RANDOM_BITS: u32 = 48;
const MOST_RECOVERIES: u64 = (1 << 15) - 1;

/// How often `skidway recover` has rebuilt the cluster with this id.
pub fn recoveries(cluster: Uuid) -> u64 {
    let count = cluster.as_u64_pair().1 >> RANDOM_BITS;
    if count <= MOST_RECOVERIES { count } else { 0 }
}

/// The id after one more recovery.
pub fn successor(cluster: Uuid, random: u64) -> Uuid {
    let count = (recoveries(cluster) + 1).min(MOST_RECOVERIES);
    let low = count << RANDOM_BITS | random >> (u64::BITS - RANDOM_BITS);
    Uuid::from_u64_pair(cluster.as_u64_pair().0, low)
}

/// Why two nodes with different cluster ids must not talk, if a recovery is what parted them.
pub(crate) fn refusal(theirs: (NodeId, Uuid), ours: (NodeId, Uuid)) -> Option<HandshakeError> {
    if theirs.1.as_u64_pair().0 != ours.1.as_u64_pair().0 {
        return None;
    }
    let outdated = |old: NodeId, new: NodeId| {
        format!(
            "the data of node {old} is from before `skidway recover` rebuilt its cluster, which \
             node {new} is part of: if it may hold the only copy of a partition, move just \
             `metadata` out of its data directory; otherwise empty the data directories of node \
             {old}; then start it again"
        )
    };
    let (kind, reason) = match recoveries(theirs.1).cmp(&recoveries(ours.1)) {
        Ordering::Greater => (HandshakeErrorKind::Superseded, outdated(ours.0, theirs.0)),
        Ordering::Less => (HandshakeErrorKind::PeerSuperseded, outdated(theirs.0, ours.0)),
        Ordering::Equal if recoveries(ours.1) == 0 => return None,
        Ordering::Equal => {
            let reason = format!(
                "nodes {} and {} come from separate runs of `skidway recover`: keep one of the two \
                 clusters, and start the nodes of the other with empty data directories",
                theirs.0, ours.0
            );
            (HandshakeErrorKind::OtherCluster, reason)
        }
    };
    Some(HandshakeError { kind, reason })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_ids_of_one_cluster_the_one_with_more_recoveries_stands() {
        let kind = |theirs, ours| Some(refusal((NodeId(1), theirs), (NodeId(2), ours))?.kind);
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut found = || Uuid::from_u64_pair(rng.u64(..) >> 1, rng.u64(..) | 1 << 63);
            let (first, stranger) = (found(), found());
            let (second, rival) = (successor(first, rng.u64(..)), successor(first, rng.u64(..)));
            let third = successor(second, rng.u64(..));
            for (old, new) in [(first, second), (first, third), (second, third)] {
                assert_eq!(kind(new, old), Some(HandshakeErrorKind::Superseded));
                assert_eq!(kind(old, new), Some(HandshakeErrorKind::PeerSuperseded));
            }
            assert_eq!(kind(rival, second), Some(HandshakeErrorKind::OtherCluster));
            assert_eq!(kind(third, stranger), None);
        }
    }
}
