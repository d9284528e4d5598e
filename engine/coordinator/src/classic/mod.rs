//! The classic protocol: members join a generation together, and their leader assigns.
//!
//! A group is written to the log only when it is stable or empty. If the coordinator moves during a
//! rebalance, the group restarts from that record. No assignment is sent before it is committed.

mod assignment;
mod causes;
mod join;
pub(crate) mod members;
pub(crate) mod messages;
mod phase;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use skidway_host::Instant;
use skidway_protocol::ResponseError;
use skidway_records::Timestamp;

use self::causes::ACLS_CHANGED;
use self::members::{MEMBER_WEIGHT, Member, Members};
pub use self::messages::{Description, Join, Joined, MemberView, Protocol, Sync, Synced};
use self::phase::Phase;
use crate::env::GroupEnv;
use crate::record::classic::{ClassicRecord, Snapshot};
use crate::{
    Answer, Cause, GroupResult, Leaving, MAX_GROUP_BYTES, MemberRef, Permissions, Text, Waiter,
};

/// The one protocol type whose metadata a coordinator can read.
const CONSUMER: &str = "consumer";

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: i32,
    protocol_type: Text,
    protocol: Text,
    leader: Text,
    members: Members,
    /// Member ids that were given out but have not joined yet, and when each expires.
    pending_ids: BTreeMap<Text, Instant>,
    /// Members of this generation that have not sent SyncGroup. They must by `sync_deadline`.
    pending_sync: BTreeSet<Text>,
    sync_deadline: Instant,
    /// The time that members were given to join, or to send SyncGroup.
    waited_for: Duration,
    /// How many topics had changed when this generation began.
    topic_changes_seen: u64,
    /// When the group was last written to the log.
    since: Option<Timestamp>,
}

impl ClassicGroup {
    pub(crate) fn restore(snapshot: Snapshot) -> Self {
        let mut members = Members::default();
        snapshot.members.into_iter().for_each(|member| members.insert(member));
        Self {
            phase: if members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: snapshot.generation,
            protocol_type: snapshot.protocol_type,
            protocol: snapshot.protocol.unwrap_or_default(),
            leader: snapshot.leader.unwrap_or_default(),
            members,
            since: snapshot.since,
            ..Self::default()
        }
    }

    fn record(&mut self, env: &mut GroupEnv) {
        self.since = Some(env.wall);
        env.write(&ClassicRecord(Some(Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: (!self.is_empty()).then(|| self.protocol.clone()),
            leader: (!self.is_empty()).then(|| self.leader.clone()),
            since: self.since,
            members: self.members.iter().cloned().collect(),
        })));
    }

    /// Writes a new group as empty from now. Offsets that it inherits then keep their full
    /// retention, even if no member finishes joining.
    pub(crate) fn record_empty(&mut self, protocol_type: &str, env: &mut GroupEnv) {
        let mut empty = Self { protocol_type: protocol_type.into(), ..Self::default() };
        empty.record(env);
        (self.protocol_type, self.since) = (empty.protocol_type, empty.since);
    }

    /// Gives the members of a loaded group a whole session to find their new coordinator.
    pub(crate) fn resume(&mut self, env: &mut GroupEnv) {
        self.members.renew_sessions(env);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    /// Whether no member has ever joined, and none is about to.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_empty() && self.protocol_type.is_empty() && !self.expects_members()
    }

    pub(crate) fn expects_members(&self) -> bool {
        !self.pending_ids.is_empty()
    }

    pub(crate) fn empty_since(&self) -> Timestamp {
        self.since.filter(|_| self.is_empty()).unwrap_or_default()
    }

    pub(crate) fn weight(&self) -> usize {
        self.members.weight() + self.pending_ids.len() * (MEMBER_WEIGHT + crate::MAX_NAME_BYTES)
    }

    pub(crate) fn state(&self) -> &'static str {
        self.phase.name()
    }

    pub(crate) fn protocol_type(&self) -> &Text {
        &self.protocol_type
    }

    /// Whether its members are known to be something other than consumers.
    pub(crate) fn has_non_consumers(&self) -> bool {
        !self.is_empty() && &*self.protocol_type != CONSUMER
    }

    /// The topics that its members subscribe to, or `None` if they are unknown.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<Text>> {
        (!self.has_non_consumers()).then(|| self.members.subscribed_topics(&self.protocol))?
    }

    pub(crate) fn describe(&self) -> Description {
        let is_stable = matches!(self.phase, Phase::Stable);
        let view = |member: &Member| {
            member.view(if is_stable { member.metadata(&self.protocol) } else { Bytes::new() })
        };
        Description {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: if is_stable { self.protocol.clone() } else { Text::default() },
            members: self.members.iter().map(view).collect(),
        }
    }

    /// Checks that the sender is a member of this generation, and returns its id.
    pub(crate) fn check(&self, sender: MemberRef) -> GroupResult<Text> {
        let member = self.members.find(sender.member, sender.instance)?;
        let is_current = sender.generation == self.generation;
        is_current.then(|| member.id.clone()).ok_or(ResponseError::IllegalGeneration)
    }

    pub(crate) fn heartbeat(
        &mut self,
        sender: MemberRef,
        permissions: Permissions,
        env: &mut GroupEnv,
    ) -> GroupResult {
        self.check(sender)?;
        self.members.renew_session(sender.member, env);
        let member = self.members.get(sender.member);
        let affected = member.filter(|it| self.is_affected_by(it, &permissions));
        let cause = affected.map(|member| member.did(ACLS_CHANGED));
        self.members.set_permissions(sender.member, permissions);
        if let Some(cause) = cause.filter(|_| !matches!(self.phase, Phase::Joining(_))) {
            self.begin_joining(&cause, env);
            self.finish_joining_if_due(env);
        }
        match self.phase {
            Phase::Joining(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Members may commit while joins are collected, because they are giving up partitions then.
    /// They may not between the start of the next generation and its assignment.
    pub(crate) fn admit_commit(&mut self, sender: MemberRef, env: &mut GroupEnv) -> GroupResult {
        if sender.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.check(sender)?;
        if let Phase::Syncing(_) = self.phase {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.members.renew_session(sender.member, env);
        Ok(())
    }

    /// On success, `waiter` is answered now or later.
    pub(crate) fn sync(&mut self, sync: &Sync, waiter: Waiter, env: &mut GroupEnv) -> GroupResult {
        let id = self.check(sync.sender)?;
        let differs = |theirs: Option<&str>, ours: &str| theirs.is_some_and(|it| it != ours);
        if differs(sync.protocol_type, &self.protocol_type)
            || differs(sync.protocol, &self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match &mut self.phase {
            Phase::Empty | Phase::Joining(_) => return Err(ResponseError::RebalanceInProgress),
            Phase::Syncing(waiting) if id != self.leader => waiting.add(id.clone(), waiter, env),
            Phase::Syncing(_) => {
                self.stabilize(&sync.assignments, env)?;
                self.send_assignment(&id, waiter, env);
            }
            Phase::Stable => self.send_assignment(&id, waiter, env),
        }
        self.pending_sync.remove(&id);
        Ok(())
    }

    fn stabilize(&mut self, assignments: &[(&str, &[u8])], env: &mut GroupEnv) -> GroupResult {
        let assignments = assignments.iter().copied().collect();
        let weight = self.members.weight_with(&assignments);
        if weight > MAX_GROUP_BYTES || !env.has_room_to_grow(self.members.weight(), weight) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        self.members.assign(&assignments);
        if let Phase::Syncing(waiting) = std::mem::replace(&mut self.phase, Phase::Stable) {
            for (id, waiter) in waiting.0 {
                self.send_assignment(&id, waiter, env);
            }
        }
        self.record(env);
        env.output.counters.rebalances += 1;
        Ok(())
    }

    fn send_assignment(&mut self, id: &str, waiter: Waiter, env: &mut GroupEnv) {
        self.members.renew_session(id, env);
        let assignment = self.members.get(id).map(|it| it.assignment.clone());
        let synced = Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: assignment.unwrap_or_default(),
        };
        env.answer(waiter, Answer::Synced(synced));
    }

    /// Removes members, each named by its id, its instance or both.
    pub(crate) fn leave(&mut self, leaving: &[Leaving], env: &mut GroupEnv) -> Vec<GroupResult> {
        let mut leave = |&Leaving { member: sender, reason }: &Leaving| {
            if self.pending_ids.remove(sender.member).is_some() {
                return Ok(());
            }
            let member = match sender.instance {
                Some(instance) if sender.member.is_empty() => {
                    self.members.of_instance(instance).ok_or(ResponseError::UnknownMemberId)
                }
                instance => self.members.find(sender.member, instance),
            }?;
            let (id, cause) = (member.id.clone(), member.did("left").with_reason(reason));
            self.remove_member(&id, &cause, env);
            Ok(())
        };
        let results = leaving.iter().map(&mut leave).collect();
        self.finish_joining_if_due(env);
        results
    }

    fn remove_member(&mut self, id: &str, cause: &Cause, env: &mut GroupEnv) {
        self.phase.refuse(id, ResponseError::UnknownMemberId, env);
        self.members.remove(id);
        self.begin_joining(cause, env);
    }

    pub(crate) fn on_deadline(&mut self, env: &mut GroupEnv) {
        self.pending_ids.retain(|_, expires| !env.is_due(*expires));
        let sync_is_due = !self.pending_sync.is_empty() && env.is_due(self.sync_deadline);
        let misses_sync = |member: &Member| sync_is_due && self.pending_sync.contains(&member.id);
        let is_late = |member: &&Member| {
            misses_sync(member)
                || !self.phase.holds_request_of(&member.id) && env.is_due(member.expires)
        };
        let late = Vec::from_iter(self.members.iter().filter(is_late));
        if let Some(first) = late.first() {
            let cause = if misses_sync(first) {
                self.was_late(first, "send SyncGroup")
            } else {
                first.missed_heartbeats()
            };
            let cause = cause.first_of(late.len());
            if let Phase::Joining(_) = self.phase {
                env.note_late_member(cause.clone());
            }
            env.output.counters.members_expired += late.len();
            for id in Vec::from_iter(late.iter().map(|it| it.id.clone())) {
                self.remove_member(&id, &cause, env);
            }
        }
        self.finish_joining_if_due(env);
    }
}
