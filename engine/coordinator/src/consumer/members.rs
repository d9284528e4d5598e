//! The members of a group in the consumer protocol, built from its records.

use std::collections::BTreeMap;

use skidway_protocol::ResponseError;
use skidway_records::PartitionId;

use super::denied::DeniedTopics;
use super::member::Member;
use super::{CurrentAssignment, MemberProfile, Partitions};
use crate::env::GroupEnv;
use crate::{GroupResult, Text};

/// Compaction can leave a member's records in any order, so any of them creates the member.
#[derive(Debug, Default)]
pub(super) struct ConsumerMembers {
    by_id: BTreeMap<Text, Member>,
    by_instance: BTreeMap<Text, Text>,
    /// How many members own each partition. It exceeds 1 only while a compacted log is replayed.
    holders: BTreeMap<PartitionId, u32>,
    weight: usize,
}

impl ConsumerMembers {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// The estimated memory of the profiles, which is the part that clients control.
    pub(super) fn profiles_weight(&self) -> usize {
        self.by_id.values().map(|it| it.profile.weight()).sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Text, &Member)> {
        self.by_id.iter()
    }

    pub(super) fn get(&self, id: &str) -> GroupResult<(&Text, &Member)> {
        self.by_id.get_key_value(id).ok_or(ResponseError::UnknownMemberId)
    }

    pub(super) fn of_instance(&self, instance: &str) -> GroupResult<(&Text, &Member)> {
        self.get(self.by_instance.get(instance).ok_or(ResponseError::UnknownMemberId)?)
    }

    /// The member that a request names, unless a newer one has taken its instance.
    pub(super) fn find(&self, id: &str, instance: Option<&str>) -> GroupResult<(&Text, &Member)> {
        let found = instance.map_or_else(|| self.get(id), |it| self.of_instance(it))?;
        (**found.0 == *id).then_some(found).ok_or(ResponseError::FencedInstanceId)
    }

    pub(super) fn is_held(&self, partition: &PartitionId) -> bool {
        self.holders.contains_key(partition)
    }

    /// Restarts the member's session timeout.
    pub(super) fn renew_session(&mut self, id: &str, env: &mut GroupEnv) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.expires = env.deadline(env.config.consumer_session_timeout);
        }
    }

    /// Starts the timeout within which the member must give up partitions.
    pub(super) fn start_revoke_timer(&mut self, id: &str, env: &mut GroupEnv) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.revoke_by = env.deadline(member.profile.rebalance_timeout);
        }
    }

    /// Notes what a heartbeat reported as `owned`, and whether its reply changes the assignment.
    pub(super) fn note_report(&mut self, id: &str, owned: Option<&Partitions>, has_changed: bool) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.has_acknowledged = match owned {
                Some(owned) => member.current.assigned.keys().all(|id| owned.contains(id)),
                None => member.has_acknowledged && !has_changed,
            };
        }
    }

    fn edit<R>(&mut self, id: &Text, edit: impl FnOnce(&mut Member) -> R) -> R {
        self.weight -= self.by_id.get(id).map_or(0, |it| id.len() + it.weight());
        let member = self.by_id.entry(id.clone()).or_default();
        let result = edit(member);
        self.weight += id.len() + member.weight();
        result
    }

    pub(super) fn set_profile(&mut self, id: &Text, profile: MemberProfile) {
        let instance = profile.instance.clone();
        let old = self.edit(id, |it| {
            if let Some(denied) = &mut it.denied {
                denied.topics_hash = None;
            }
            std::mem::replace(&mut it.profile, profile)
        });
        if let Some(old) = old.instance.filter(|old| self.by_instance.get(old) == Some(id)) {
            self.by_instance.remove(&old);
        }
        self.by_instance.extend(instance.map(|instance| (instance, id.clone())));
    }

    pub(super) fn set_denied(&mut self, id: &Text, denied: DeniedTopics) {
        self.edit(id, |member| member.denied = Some(denied));
    }

    pub(super) fn set_target(&mut self, id: &Text, target: Partitions) {
        self.edit(id, |member| member.target = target);
    }

    pub(super) fn set_current(&mut self, id: &Text, current: CurrentAssignment) {
        for partition in current.partitions() {
            *self.holders.entry(*partition).or_default() += 1;
        }
        let old = self.edit(id, |it| std::mem::replace(&mut it.current, current));
        for partition in old.partitions() {
            match self.holders.get_mut(partition) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
    }

    pub(super) fn remove(&mut self, id: &Text) {
        self.set_current(id, CurrentAssignment::default());
        self.set_profile(id, MemberProfile::default());
        self.weight -= self.by_id.remove(id).map_or(0, |it| id.len() + it.weight());
    }
}
