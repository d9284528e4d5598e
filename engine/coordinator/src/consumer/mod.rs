//! The consumer protocol (KIP-848): the coordinator assigns, and each member catches up by itself.
//!
//! A change of members, subscriptions, ACLs or topics bumps the group's epoch. The next heartbeat
//! computes a target for each member, and each member's own heartbeats move it there. A partition
//! is assigned only after its previous owner has given it up. Every step is written to the log.

pub(crate) mod assign;
mod denied;
mod heartbeat;
mod member;
mod members;
mod messages;
mod subscriptions;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skidway_protocol::ResponseError;
use skidway_records::{PartitionId, Timestamp};

use self::assign::Subscriber;
pub use self::assign::{Assignor, Partitions};
use self::denied::SharedSets;
use self::member::Member;
pub use self::member::MemberProfile;
pub(crate) use self::member::{CurrentAssignment, MemberState};
use self::members::ConsumerMembers;
pub use self::messages::{Description, Heartbeat, HeartbeatError, HeartbeatReply, MemberView};
use self::subscriptions::Subscriptions;
use crate::env::GroupEnv;
use crate::record::consumer::{ConsumerRecord, GroupEpoch};
use crate::{Cause, Commit, Config, GroupResult, Leaving, MemberRef, Text};

/// As in Kafka, a new group has this epoch and no members. Its first member gets the next epoch.
const FIRST_EPOCH: i32 = 1;

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    epoch: GroupEpoch,
    /// When the epoch was last bumped. For an empty group, that is when the last member left.
    since: Timestamp,
    target_epoch: i32,
    members: ConsumerMembers,
    subscriptions: Subscriptions,
    denied_sets: SharedSets,
}

impl ConsumerGroup {
    pub(crate) fn apply(&mut self, record: ConsumerRecord, time: Timestamp) {
        match record {
            ConsumerRecord::Epoch(epoch) => {
                (self.epoch, self.since) = (epoch.unwrap_or_default(), time)
            }
            ConsumerRecord::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or_default(),
            ConsumerRecord::MemberProfile(id, profile) => {
                self.subscriptions.on_members_changed();
                match profile {
                    Some(profile) => self.members.set_profile(&id, profile),
                    None => self.members.remove(&id),
                }
            }
            ConsumerRecord::Target(id, Some(target)) => self.members.set_target(&id, target),
            ConsumerRecord::CurrentAssignment(id, Some(current)) => {
                self.members.set_current(&id, current)
            }
            // These tombstones come only with that of the profile, which removes the whole member.
            ConsumerRecord::Target(id, None) | ConsumerRecord::CurrentAssignment(id, None) => {
                self.members.remove(&id);
            }
        }
    }

    fn record(&mut self, record: ConsumerRecord, env: &mut GroupEnv) {
        env.write(&record);
        self.apply(record, env.wall);
    }

    /// Writes the tombstones of an empty group.
    pub(crate) fn erase(&mut self, env: &mut GroupEnv) {
        self.record(ConsumerRecord::TargetEpoch(None), env);
        self.record(ConsumerRecord::Epoch(None), env);
    }

    /// Restarts the timeouts of the members of a group that was just loaded.
    pub(crate) fn resume(&mut self, env: &mut GroupEnv) {
        for id in Vec::from_iter(self.members.iter().map(|(id, _)| id.clone())) {
            self.members.renew_session(&id, env);
            self.members.start_revoke_timer(&id, env);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.len() == 0
    }

    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    /// Whether the log holds no live record of the group.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_empty() && self.epoch.epoch == 0 && self.target_epoch == 0
    }

    pub(crate) fn empty_since(&self) -> Timestamp {
        if self.is_empty() { self.since } else { Timestamp::default() }
    }

    pub(crate) fn weight(&self) -> usize {
        self.members.weight() + self.subscriptions.weight + self.denied_sets.weight()
    }

    pub(crate) fn state(&self) -> &'static str {
        let mut members = self.members.iter();
        if self.is_empty() {
            "Empty"
        } else if self.epoch.epoch != self.target_epoch {
            "Assigning"
        } else if members.all(|(_, member)| member.current.has_reached(self.target_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn subscribed_topics(&mut self, env: &GroupEnv) -> BTreeSet<Text> {
        self.subscriptions.refresh(&self.members, env);
        self.subscriptions.names()
    }

    pub(crate) fn describe(&self, config: &Config) -> Description {
        let members = self.members.iter().map(|(id, member)| MemberView {
            id: id.clone(),
            epoch: member.current.epoch,
            profile: member.profile.clone(),
            assigned: member.current.assigned.keys().copied().collect(),
            target: member.target.clone(),
        });
        Description {
            state: self.state(),
            epoch: self.epoch.epoch,
            target_epoch: self.target_epoch,
            assignor: self.assignor(config),
            members: members.collect(),
        }
    }

    /// A member may commit with an older epoch, if it has owned these partitions since that epoch.
    pub(crate) fn admit_commit(&self, commit: &Commit, env: &GroupEnv) -> GroupResult {
        let epoch = commit.sender.generation;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let current = &self.members.get(commit.sender.member)?.1.current;
        let mut partitions = commit.offsets.iter().filter_map(|offset| {
            let (topic, index) = (env.topics.named(offset.topic)?.id, offset.partition);
            Some(PartitionId { topic, index })
        });
        if !commit.supports_epochs {
            Err(ResponseError::UnsupportedVersion)
        } else if epoch == current.epoch || partitions.all(|id| current.has_had(id, epoch)) {
            Ok(())
        } else {
            Err(ResponseError::StaleMemberEpoch)
        }
    }

    pub(crate) fn admit_fetch(&self, sender: MemberRef) -> GroupResult {
        if sender.member.is_empty() && sender.generation < 0 {
            return Ok(());
        }
        let is_current = self.members.get(sender.member)?.1.current.epoch == sender.generation;
        is_current.then_some(()).ok_or(ResponseError::StaleMemberEpoch)
    }

    /// Removes members for an admin client. Each is named by its id, its instance or both.
    pub(crate) fn leave(&mut self, leaving: &[Leaving], env: &mut GroupEnv) -> Vec<GroupResult> {
        let mut first = None;
        let leave = |&Leaving { member: sender, reason }: &Leaving| {
            let (id, member) = match sender.instance {
                Some(instance) if sender.member.is_empty() => self.members.of_instance(instance)?,
                instance => self.members.find(sender.member, instance)?,
            };
            let removed = || Cause::member(id, &member.profile.client, "was removed by request");
            first.get_or_insert_with(|| removed().with_reason(reason));
            self.remove_member(id.clone(), env);
            Ok(())
        };
        let results = Vec::from_iter(leaving.iter().map(leave));
        if let Some(first) = first {
            self.bump_epoch(first.first_of(results.iter().flatten().count()), env);
        }
        results
    }

    pub(crate) fn on_deadline(&mut self, env: &mut GroupEnv) {
        let late = self.members.iter().filter(|(_, it)| env.is_due(it.deadline()));
        let late = Vec::from_iter(late.map(|(id, _)| id.clone()));
        if let Some(id) = late.first() {
            let Member { profile, expires, .. } = self.member(id);
            let (what, timeout) = if *expires <= env.now {
                ("send a heartbeat", env.config.consumer_session_timeout)
            } else {
                ("give up its partitions", profile.rebalance_timeout)
            };
            let cause = Cause::timed_out(id, &profile.client, what, timeout).first_of(late.len());
            env.output.counters.members_expired += late.len();
            late.into_iter().for_each(|id| self.remove_member(id, env));
            self.bump_epoch(cause, env);
        }
    }

    fn remove_member(&mut self, id: Text, env: &mut GroupEnv) {
        self.record(ConsumerRecord::CurrentAssignment(id.clone(), None), env);
        self.record(ConsumerRecord::Target(id.clone(), None), env);
        self.record(ConsumerRecord::MemberProfile(id, None), env);
    }

    /// The member `id` did `what`.
    fn did(&self, id: &str, what: &str) -> Cause {
        Cause::member(id, &self.member(id).profile.client, what)
    }

    /// What has happened to the group's topics since its epoch was bumped, if anything.
    fn change_of_topics(&self) -> Option<Cause> {
        let unknown = || Cause::new("its topics changed before this coordinator took over");
        let has_changed = self.subscriptions.hash != self.epoch.topics_hash;
        has_changed.then(|| self.subscriptions.last_change.clone().unwrap_or_else(unknown))
    }

    fn bump_epoch(&mut self, cause: Cause, env: &mut GroupEnv) {
        env.note_rebalance(cause);
        self.subscriptions.refresh(&self.members, env);
        self.subscriptions.last_change = None;
        let epoch = GroupEpoch {
            epoch: self.epoch.epoch.max(FIRST_EPOCH).checked_add(1).unwrap_or(FIRST_EPOCH),
            topics_hash: self.subscriptions.hash,
        };
        self.record(ConsumerRecord::Epoch(Some(epoch)), env);
        if self.is_empty() {
            self.record(ConsumerRecord::TargetEpoch(Some(epoch.epoch)), env);
        }
    }

    /// The assignor that most members ask for.
    fn assignor(&self, config: &Config) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        for assignor in self.members.iter().filter_map(|(_, it)| it.profile.assignor) {
            *votes.entry(assignor).or_default() += 1;
        }
        let offered = config.assignors.iter().copied();
        offered.min_by_key(|it| Reverse(votes.get(it))).unwrap_or(Assignor::Uniform)
    }

    /// Computes targets for the group's epoch. Bumps the epoch first if topics have changed.
    fn assign(&mut self, env: &mut GroupEnv) {
        self.subscriptions.refresh(&self.members, env);
        if let Some(cause) = self.change_of_topics() {
            self.bump_epoch(cause, env);
        }
        if self.target_epoch == self.epoch.epoch {
            return;
        }
        // By instance, so that a static member keeps its range when it comes back with a new id.
        let mut members = Vec::from_iter(self.members.iter());
        members.sort_by_key(|(_, member)| &member.profile.instance);
        // Most members have the same subscription, and share one set of denied topics.
        let class = |member: &Member| {
            let (profile, denied) = (&member.profile, member.denied.as_ref());
            let denied = denied.map(|it| Arc::as_ptr(&it.ids));
            (profile.topics.clone(), profile.pattern.clone(), denied)
        };
        let mut resolved = BTreeMap::new();
        for (_, member) in &members {
            let is_seen = |id: &_| member.denied.as_ref().is_none_or(|it| !it.ids.contains(id));
            let topics = self.subscriptions.subscribed_by(&member.profile);
            let resolve = || BTreeSet::from_iter(topics.map(|it| it.id).filter(is_seen));
            resolved.entry(class(member)).or_insert_with(resolve);
        }
        let subscribers = Vec::from_iter(members.iter().map(|(_, member)| Subscriber {
            topics: &resolved[&class(member)],
            target: &member.target,
        }));
        let targets = self.assignor(env.config).assign(&subscribers, &self.subscriptions.sizes());
        let changed = members
            .into_iter()
            .zip(targets)
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| ConsumerRecord::Target(id.clone(), Some(target)));
        for record in Vec::from_iter(changed) {
            self.record(record, env);
        }
        self.record(ConsumerRecord::TargetEpoch(Some(self.epoch.epoch)), env);
        env.output.counters.rebalances += 1;
    }
}
