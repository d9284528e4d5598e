//! The consumer protocol (KIP-848): the coordinator assigns, and members follow one by one.
//!
//! A change of members, subscriptions, ACLs or topics raises the group's epoch. The next heartbeat computes
//! a target for each member, and each member's own heartbeats take it there: a partition is given out
//! only once its last holder has let go of it. Every step is a record.

pub(crate) mod assign;
mod heartbeat;
mod hidden;
mod member;
mod messages;
mod roster;
mod subscriptions;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skidway_protocol::ResponseError;
use skidway_records::{PartitionId, Timestamp};

use self::assign::Subscriber;
pub use self::assign::{Assignor, Partitions};
use self::hidden::SharedSets;
use self::member::Member;
pub use self::member::Profile;
pub(crate) use self::member::{Holding, Progress};
pub use self::messages::{Description, Heartbeat, MemberView, Refusal, Standing};
use self::roster::Roster;
use self::subscriptions::Subscriptions;
use crate::record::consumer::{ConsumerRecord, GroupEpoch};
use crate::turn::Turn;
use crate::{Claim, Commit, Config, Text, Topics};

/// As in Kafka, a group begins here with no members, so its first member has the epoch after.
const FIRST_EPOCH: i32 = 1;

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    epoch: GroupEpoch,
    /// When the epoch last rose, which it does when the last member leaves.
    since: Timestamp,
    target_epoch: i32,
    roster: Roster,
    subscriptions: Subscriptions,
    hidden_sets: SharedSets,
}

impl ConsumerGroup {
    pub(crate) fn apply(&mut self, record: ConsumerRecord, time: Timestamp) {
        match record {
            ConsumerRecord::Epoch(epoch) => {
                (self.epoch, self.since) = (epoch.unwrap_or_default(), time)
            }
            ConsumerRecord::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or_default(),
            ConsumerRecord::Profile(id, profile) => {
                self.subscriptions.on_members_changed();
                match profile {
                    Some(profile) => self.roster.set_profile(&id, profile),
                    None => self.roster.remove(&id),
                }
            }
            ConsumerRecord::Target(id, Some(target)) => self.roster.set_target(&id, target),
            ConsumerRecord::Holding(id, Some(holding)) => self.roster.set_holding(&id, holding),
            // These come only with the profile's tombstone, which takes the whole member.
            ConsumerRecord::Target(id, None) | ConsumerRecord::Holding(id, None) => {
                self.roster.remove(&id);
            }
        }
    }

    fn record(&mut self, record: ConsumerRecord, turn: &mut Turn) {
        turn.write(&record);
        self.apply(record, turn.wall);
    }

    /// Records the end of a group that is empty.
    pub(crate) fn erase(&mut self, turn: &mut Turn) {
        self.record(ConsumerRecord::TargetEpoch(None), turn);
        self.record(ConsumerRecord::Epoch(None), turn);
    }

    /// Gives the members of a loaded group their time anew.
    pub(crate) fn resume(&mut self, turn: &mut Turn) {
        for id in Vec::from_iter(self.roster.iter().map(|(id, _)| id.clone())) {
            self.roster.hear_from(&id, turn);
            self.roster.time_revocation(&id, turn);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.roster.len() == 0
    }

    /// Whether no record of it stands.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_empty() && self.epoch.epoch == 0 && self.target_epoch == 0
    }

    pub(crate) fn empty_since(&self) -> Timestamp {
        match self.is_empty() {
            true => self.since,
            false => Timestamp::default(),
        }
    }

    pub(crate) fn weight(&self) -> usize {
        self.roster.weight() + self.subscriptions.weight() + self.hidden_sets.weight()
    }

    pub(crate) fn state(&self) -> &'static str {
        let mut members = self.roster.iter();
        if self.is_empty() {
            "Empty"
        } else if self.epoch.epoch != self.target_epoch {
            "Assigning"
        } else if members.all(|(_, member)| member.holding.has_reached(self.target_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn subscribed_topics(&mut self, topics: &dyn Topics) -> BTreeSet<Text> {
        self.subscriptions.refresh(&self.roster, topics);
        self.subscriptions.names()
    }

    pub(crate) fn on_topics_changed(&mut self, names: &[Text]) {
        self.subscriptions.on_topics_changed(names);
    }

    pub(crate) fn describe(&self, config: &Config) -> Description {
        let members = self.roster.iter().map(|(id, member)| MemberView {
            id: id.clone(),
            epoch: member.holding.epoch,
            profile: member.profile.clone(),
            assigned: member.holding.assigned.keys().copied().collect(),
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

    /// A member may be an epoch or more behind, if it has had these partitions all the while.
    pub(crate) fn admit_commit(&self, commit: &Commit, turn: &Turn) -> Result<(), ResponseError> {
        let epoch = commit.claim.generation;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let holding = &self.roster.get(commit.claim.member)?.1.holding;
        let mut partitions = commit.offsets.iter().filter_map(|offset| {
            let (topic, index) = (turn.topics.named(offset.topic)?.id, offset.partition);
            Some(PartitionId { topic, index })
        });
        if !commit.knows_epochs {
            Err(ResponseError::UnsupportedVersion)
        } else if epoch == holding.epoch || partitions.all(|id| holding.has_had(id, epoch)) {
            Ok(())
        } else {
            Err(ResponseError::StaleMemberEpoch)
        }
    }

    pub(crate) fn admit_fetch(&self, claim: Claim) -> Result<(), ResponseError> {
        if claim.member.is_empty() && claim.generation < 0 {
            return Ok(());
        }
        let is_current = self.roster.get(claim.member)?.1.holding.epoch == claim.generation;
        is_current
            .then_some(())
            .ok_or(ResponseError::StaleMemberEpoch)
    }

    /// Removes members at a tool's request, each named by its id, its instance or both.
    pub(crate) fn leave(
        &mut self,
        leaving: &[Claim],
        turn: &mut Turn,
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |claim: &Claim| {
            let (id, _) = match claim.instance {
                Some(instance) if claim.member.is_empty() => self.roster.of_instance(instance)?,
                instance => self.roster.find(claim.member, instance)?,
            };
            self.forget(id.clone(), turn);
            Ok(())
        };
        let results = Vec::from_iter(leaving.iter().map(leave));
        if results.iter().any(Result::is_ok) {
            self.raise_epoch(turn);
        }
        results
    }

    pub(crate) fn on_deadline(&mut self, turn: &mut Turn) {
        let late = self
            .roster
            .iter()
            .filter(|(_, it)| turn.is_due(it.deadline()));
        let late = Vec::from_iter(late.map(|(id, _)| id.clone()));
        if !late.is_empty() {
            turn.output.counters.members_expired += late.len();
            late.into_iter().for_each(|id| self.forget(id, turn));
            self.raise_epoch(turn);
        }
    }

    fn forget(&mut self, id: Text, turn: &mut Turn) {
        self.record(ConsumerRecord::Holding(id.clone(), None), turn);
        self.record(ConsumerRecord::Target(id.clone(), None), turn);
        self.record(ConsumerRecord::Profile(id, None), turn);
    }

    fn raise_epoch(&mut self, turn: &mut Turn) {
        self.subscriptions.refresh(&self.roster, turn.topics);
        let epoch = GroupEpoch {
            epoch: (self.epoch.epoch.max(FIRST_EPOCH).checked_add(1)).unwrap_or(FIRST_EPOCH),
            topics_hash: self.subscriptions.hash(),
        };
        self.record(ConsumerRecord::Epoch(Some(epoch)), turn);
        if self.is_empty() {
            self.record(ConsumerRecord::TargetEpoch(Some(epoch.epoch)), turn);
        }
    }

    /// The assignor that most members ask for.
    fn assignor(&self, config: &Config) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        for assignor in self.roster.iter().filter_map(|(_, it)| it.profile.assignor) {
            *votes.entry(assignor).or_default() += 1;
        }
        let offered = config.assignors.iter().copied();
        (offered.min_by_key(|it| Reverse(votes.get(it)))).unwrap_or(Assignor::Uniform)
    }

    /// Brings the targets up to the group's epoch, after raising that if topics have changed.
    fn assign(&mut self, turn: &mut Turn) {
        self.subscriptions.refresh(&self.roster, turn.topics);
        if self.subscriptions.hash() != self.epoch.topics_hash {
            self.raise_epoch(turn);
        }
        if self.target_epoch == self.epoch.epoch {
            return;
        }
        // By instance, so that a static member keeps its range when it comes back with a new id.
        let mut members = Vec::from_iter(self.roster.iter());
        members.sort_by_key(|(_, member)| &member.profile.instance);
        // Most members subscribe alike, and share their set of hidden topics.
        let class = |member: &Member| {
            let (profile, hidden) = (&member.profile, member.hidden.as_ref());
            let hidden = hidden.map(|it| Arc::as_ptr(&it.ids));
            (profile.topics.clone(), profile.pattern.clone(), hidden)
        };
        let mut resolved = BTreeMap::new();
        for (_, member) in &members {
            let is_seen = |id: &_| (member.hidden.as_ref()).is_none_or(|it| !it.ids.contains(id));
            let topics = self.subscriptions.subscribed_by(&member.profile);
            let resolve = || BTreeSet::from_iter(topics.map(|it| it.id).filter(is_seen));
            resolved.entry(class(member)).or_insert_with(resolve);
        }
        let subscribers = Vec::from_iter(members.iter().map(|(_, member)| Subscriber {
            topics: &resolved[&class(member)],
            target: &member.target,
        }));
        let targets =
            (self.assignor(turn.config)).assign(&subscribers, &self.subscriptions.sizes());
        let changed = (members.into_iter().zip(targets))
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| ConsumerRecord::Target(id.clone(), Some(target)));
        for record in Vec::from_iter(changed) {
            self.record(record, turn);
        }
        self.record(ConsumerRecord::TargetEpoch(Some(self.epoch.epoch)), turn);
        turn.output.counters.rebalances += 1;
    }
}
