//! One member: its subscription, its target assignment, and its current assignment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::PartitionId;

use super::denied::DeniedTopics;
use super::{Assignor, Partitions};
use crate::{Client, Text};

/// The estimated memory overhead, in bytes, of a member, a name and a partition.
const MEMBER_WEIGHT: usize = 1024;
pub(super) const NAME_WEIGHT: usize = 32;
const PARTITION_WEIGHT: usize = 48;

/// What a member reports about itself: Kafka's `ConsumerGroupMemberMetadata`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberProfile {
    /// Its `group.instance.id`, if it is static.
    pub instance: Option<Text>,
    /// Its rack.
    pub rack: Option<Text>,
    /// Its client id and host.
    pub client: Client,
    /// The topics that it subscribes to by name, in order.
    pub topics: Arc<[Text]>,
    /// Its regular expression; empty for none.
    pub pattern: Text,
    /// How long it may take to give up partitions.
    pub rebalance_timeout: Duration,
    /// The assignor that it prefers.
    pub assignor: Option<Assignor>,
}

impl MemberProfile {
    pub(super) fn weight(&self) -> usize {
        let names = self.topics.iter().chain(&self.instance).chain(&self.rack);
        let names: usize = names.map(|name| NAME_WEIGHT + name.len()).sum();
        MEMBER_WEIGHT + names + self.client.weight() + self.pattern.len()
    }

    /// Whether an assignor would treat the two alike.
    pub(super) fn subscribes_like(&self, other: &Self) -> bool {
        (&self.topics, &self.pattern, self.assignor)
            == (&other.topics, &other.pattern, other.assignor)
    }
}

/// How far a member is from its target. The numbers are those in Kafka's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemberState {
    #[default]
    Stable = 0,
    /// It must give up partitions before it moves to the next epoch.
    Revoking = 1,
    /// Other members still own partitions that are in its target.
    Waiting = 2,
}

/// The partitions that a member owns, each with the epoch at which it got them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CurrentAssignment {
    pub(crate) epoch: i32,
    pub(crate) previous_epoch: i32,
    pub(crate) state: MemberState,
    pub(crate) assigned: BTreeMap<PartitionId, i32>,
    pub(crate) revoking: BTreeMap<PartitionId, i32>,
}

impl CurrentAssignment {
    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == target_epoch
    }

    /// Whether a heartbeat with `epoch` is valid. It may be one epoch behind if a reply was lost.
    pub(super) fn accepts(&self, epoch: i32, owned: Option<&Partitions>) -> bool {
        let owns_no_more =
            |owned: &Partitions| owned.iter().all(|id| self.assigned.contains_key(id));
        epoch == self.epoch
            || epoch < self.epoch && epoch == self.previous_epoch && owned.is_some_and(owns_no_more)
    }

    /// Whether the member has had `partition` without a break since `epoch`.
    pub(super) fn has_had(&self, partition: PartitionId, epoch: i32) -> bool {
        let since = self.assigned.get(&partition).or_else(|| self.revoking.get(&partition));
        since.is_some_and(|&since| (since..=self.epoch).contains(&epoch))
    }

    /// The next step towards `target`, if any: first revoke partitions, then take free ones.
    ///
    /// A member that `is_acquiring` may yet take a partition that is missing from `owned`. So it
    /// has given that up only once it has been told to, and has reported again.
    pub(super) fn step(
        &self,
        target: &Partitions,
        target_epoch: i32,
        owned: Option<&Partitions>,
        is_acquiring: bool,
        is_held: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let may_own = |id: &PartitionId| owned.is_none_or(|owned| owned.contains(id));
        if self.has_reached(target_epoch) || self.revoking.keys().any(may_own) {
            return None;
        }
        let (assigned, revoking): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.assigned.clone().into_iter().partition(|(id, _)| target.contains(id));
        if revoking.keys().any(|id| is_acquiring || may_own(id)) {
            return Some(Self { state: MemberState::Revoking, assigned, revoking, ..*self });
        }
        let previous_epoch =
            if target_epoch == self.epoch { self.previous_epoch } else { self.epoch };
        let mut next = Self {
            epoch: target_epoch,
            previous_epoch,
            state: MemberState::Stable,
            assigned,
            revoking: BTreeMap::new(),
        };
        for id in target.iter().filter(|id| !self.assigned.contains_key(id)) {
            if is_held(id) && !self.revoking.contains_key(id) {
                next.state = MemberState::Waiting;
            } else {
                next.assigned.insert(*id, target_epoch);
            }
        }
        (next != *self).then_some(next)
    }
}

#[derive(Debug, Default)]
pub(super) struct Member {
    pub(super) profile: MemberProfile,
    pub(super) target: Partitions,
    pub(super) current: CurrentAssignment,
    pub(super) expires: Instant,
    /// The deadline for giving up partitions, while it is revoking.
    pub(super) revoke_by: Instant,
    /// Whether it has told this coordinator that it owns all of its current assignment.
    pub(super) has_acknowledged: bool,
    /// Unknown until its first heartbeat to this coordinator.
    pub(super) denied: Option<DeniedTopics>,
}

impl Member {
    pub(super) fn weight(&self) -> usize {
        let held = self.current.assigned.len() + self.current.revoking.len();
        self.profile.weight() + (self.target.len() + 2 * held) * PARTITION_WEIGHT
    }

    pub(super) fn deadline(&self) -> Instant {
        match self.current.state {
            MemberState::Revoking => self.expires.min(self.revoke_by),
            MemberState::Stable | MemberState::Waiting => self.expires,
        }
    }
}
