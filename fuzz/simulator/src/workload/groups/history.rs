//! What a group's members were given and what they committed.

use std::collections::BTreeMap;

use skidway_protocol::ResponseError::*;
use skidway_protocol::messages::OffsetFetchResponse;
use skidway_records::PartitionId;

use crate::check::require;
use crate::workload::RunEnv;
use crate::{Check, ClientError, Violation};

/// A partition's index in [`GroupHistory::partitions`].
pub(super) type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CommitOutcome {
    /// No reply came, so it may still be applied after later commits.
    Unanswered,
    /// It has been applied by now, or never will be.
    Settled,
    Refused,
}

#[derive(Default)]
pub(super) struct GroupHistory {
    /// The partitions that the group shares, with their topics' names.
    pub(super) partitions: Vec<(String, PartitionId)>,
    /// By partition and generation, which in the consumer protocol is the member's epoch.
    owners: BTreeMap<(Slot, i32), String>,
    /// Each commit uses its index here as its offset.
    commits: Vec<(Slot, CommitOutcome)>,
    /// Each partition's latest acknowledged commit.
    pub(super) acknowledged: BTreeMap<Slot, usize>,
}

impl GroupHistory {
    pub(super) fn new(env: &RunEnv) -> Self {
        let mut partitions = Vec::new();
        let topics = &env.history.borrow().topics;
        for (&topic, known) in topics.iter().filter(|(_, it)| !it.plan.transactional) {
            let ids = (0..known.partitions).map(|index| PartitionId { topic, index });
            partitions.extend(ids.map(|id| (known.plan.name.clone(), id)));
        }
        // A classic assignment has one byte for a slot.
        partitions.truncate(u8::MAX.into());
        Self { partitions, ..Self::default() }
    }

    pub(super) fn grant(
        &mut self,
        slot: Slot,
        generation: i32,
        member: &str,
    ) -> Result<(), Violation> {
        let owner = self.owners.entry((slot, generation)).or_insert(member.into());
        require!(
            Check::OneOwner,
            owner == member,
            "{owner} and {member} both have {:?} in generation {generation}",
            self.partitions[slot]
        );
        Ok(())
    }

    /// Another member that has been given the partition after `generation`.
    pub(super) fn successor(&self, slot: Slot, generation: i32, member: &str) -> Option<String> {
        let mut later = self.owners.range((slot, generation + 1)..=(slot, i32::MAX));
        later.find(|(_, owner)| *owner != member).map(|(_, owner)| owner.clone())
    }

    /// The offset for a new commit.
    pub(super) fn begin_commit(&mut self, slot: Slot) -> usize {
        self.commits.push((slot, CommitOutcome::Unanswered));
        self.commits.len() - 1
    }

    pub(super) fn end_commit(&mut self, offset: usize, outcome: &Result<(), ClientError>) {
        let (slot, known) = &mut self.commits[offset];
        *known = match outcome.as_ref().map_err(ClientError::code) {
            Err(None) => CommitOutcome::Unanswered,
            Ok(()) | Err(Some(NotCoordinator | CoordinatorNotAvailable)) => CommitOutcome::Settled,
            Err(Some(_)) => CommitOutcome::Refused,
        };
        if outcome.is_ok() {
            let latest = self.acknowledged.entry(*slot).or_default();
            *latest = offset.max(*latest);
        }
    }

    /// Checks a reply against what was `acknowledged` before the request was sent.
    pub(super) fn check_offsets(
        &self,
        reply: &OffsetFetchResponse,
        acknowledged: &BTreeMap<Slot, usize>,
    ) -> Result<(), Violation> {
        for (slot, (name, id)) in self.partitions.iter().enumerate() {
            let topics = reply.topics.iter().filter(|it| it.name.as_str() == name);
            let mut partitions = topics.flat_map(|topic| &topic.partitions);
            let found = partitions.find(|it| it.partition_index == id.index);
            let found = found.map(|it| it.committed_offset as usize);
            let floor = acknowledged.get(&slot).copied();
            let is_right = match found.map(|offset| self.commits.get(offset)) {
                None => floor.is_none(),
                Some(Some(&(of, CommitOutcome::Unanswered))) => of == slot,
                Some(Some(&(of, CommitOutcome::Settled))) => of == slot && found >= floor,
                Some(_) => false,
            };
            require!(
                Check::CommittedOffsets,
                is_right,
                "{name}-{} has offset {found:?} after {floor:?} was acknowledged",
                id.index
            );
        }
        Ok(())
    }
}
