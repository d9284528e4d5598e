//! A consumer's side of a fetch session with one broker.

use std::collections::BTreeMap;

use skidway_records::{LeaderEpoch, Offset, PartitionId};

/// What a consumer asks of each partition.
pub(super) type Wants = BTreeMap<PartitionId, (Offset, LeaderEpoch)>;

/// The default is no session yet: its next request asks for one.
#[derive(Default)]
pub(super) struct FetchSession {
    pub(super) id: i32,
    pub(super) epoch: i32,
    /// What the broker believes that we want.
    told: Wants,
}

impl FetchSession {
    /// What the next request must say to get `wants`: what changed, and what to forget.
    pub(super) fn changes(&self, wants: &Wants) -> (Wants, Vec<PartitionId>) {
        let mut changed = wants.clone();
        changed.retain(|partition, want| self.told.get(partition) != Some(want));
        let forgotten = self.told.keys().filter(|it| !wants.contains_key(it));
        (changed, forgotten.copied().collect())
    }

    /// Handles a good reply to a request for `wants`. Id 0 means that the broker declined a session.
    pub(super) fn advance(&mut self, id: i32, wants: &Wants) {
        *self = match id {
            0 => Self::default(),
            _ => Self { id, epoch: self.epoch + 1, told: wants.clone() },
        };
    }
}
