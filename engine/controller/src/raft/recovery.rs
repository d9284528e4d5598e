//! Starting a quorum of one from a survivor's log.

use bytes::Bytes;
use raft::{GetEntriesContext, Storage};
use skidway_peer::lineage::{recoveries, successor};
use skidway_records::NodeId;
use uuid::Uuid;

use super::snapshot::Snapshot;
use super::{Log, Member, Membership};

impl Log {
    /// The id by which its nodes know each other, unless it has never been part of a cluster.
    pub fn cluster(&self) -> Option<Uuid> {
        Some(self.snapshot.as_ref()?.cluster)
    }

    /// The state in its snapshot, and every later proposal. Those that it does not know to be
    /// committed may well have been, and brokers may have acted on them.
    pub fn state_and_proposals(&self) -> Option<(Bytes, Vec<Bytes>)> {
        let snapshot = self.snapshot.as_ref()?;
        let (start, end) = (snapshot.index + 1, self.last_index().ok()? + 1);
        let entries = self.entries(start, end, None, GetEntriesContext::empty(false));
        let data = entries.ok()?.into_iter().map(|entry| entry.data);
        let proposals = data.filter(|data| !data.is_empty()).collect();
        Some((snapshot.state.clone(), proposals))
    }

    /// Whether [`Log::recovered`] made it, and no node has run on it since.
    pub fn is_newly_recovered(&self) -> bool {
        // A sole voter's first act is to stand, in a new term.
        self.snapshot.as_ref().is_some_and(|snapshot| {
            recoveries(snapshot.cluster) > 0
                && snapshot.term == self.hard_state.term
                && self.hard_state.vote == 0
                && self.last_index() == Ok(snapshot.index)
                && snapshot.membership.members.len() == 1
        })
    }

    /// The log of a new quorum that starts from `state`, with `node` on `directory` as its only
    /// member. It grows as a single node does. `None` if this log has never been part of a cluster.
    pub fn recovered(
        &self,
        node: NodeId,
        directory: Uuid,
        state: &[u8],
        random: u64,
    ) -> Option<Self> {
        let before = self.latest_membership();
        let address = before.get(node).map(|it| it.address.clone()).unwrap_or_default();
        let survivor = Member { node, directory, address, votes: true };
        let mut membership = Membership::of_voters([survivor].into_iter());
        membership.retired = &before.retired - &membership.seats;
        let (index, term) = (self.last_index().ok()? + 1, self.hard_state.term + 1);
        let cluster = successor(self.cluster()?, random);
        let mut log = Self::default();
        (log.hard_state.term, log.hard_state.commit) = (term, index);
        log.restore(Snapshot::new(cluster, (index, term), &membership, state));
        Some(log)
    }
}
