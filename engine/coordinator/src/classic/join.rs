//! JoinGroup: which members are admitted, and when the next generation begins.

use std::collections::BTreeSet;

use skidway_protocol::ResponseError;

use super::members::Member;
use super::phase::{Joining, Phase, Waiting};
use super::{ClassicGroup, Join, Joined};
use crate::config::names_fit;
use crate::env::GroupEnv;
use crate::{Answer, Cause, GroupResult, MAX_GROUP_BYTES, Text, Waiter};

impl ClassicGroup {
    /// On success, `waiter` is answered now or later. On an error nothing has changed.
    pub(crate) fn join(
        &mut self,
        mut join: Join,
        waiter: Waiter,
        env: &mut GroupEnv,
    ) -> GroupResult {
        let mut names = BTreeSet::new();
        join.protocols.retain(|it| names.insert(it.name.clone()));
        self.validate_join(&join, env)?;
        let earlier = self.existing_member(&join)?;
        let member = self.candidate(&join, earlier, env);
        self.check_room(&member, earlier, env)?;
        let Some(earlier) = earlier else {
            self.admit(member, &join, waiter, env);
            return Ok(());
        };

        let (old_id, is_unchanged) = (earlier.id.clone(), earlier.protocols == member.protocols);
        let id = member.id.clone();
        let is_affected = self.is_affected_by(earlier, &join.permissions)
            || id != old_id && self.changes_topics(earlier, &member);
        let cause = self.cause_of_rejoin((earlier, &member), &join, env);
        self.members.remove(&old_id);
        self.members.insert(member);
        if is_affected {
            self.begin_joining(&cause, env);
        }
        match self.phase {
            _ if id != old_id => self.replace_static((old_id, id), &join, &cause, waiter, env),
            // The member missed our reply. But the leader of a stable group rejoins to assign again.
            Phase::Syncing(_) if is_unchanged => {
                env.answer(waiter, Answer::Joined(self.joined(id)))
            }
            Phase::Stable if is_unchanged && id != self.leader => {
                env.answer(waiter, Answer::Joined(self.joined(id)));
            }
            _ => self.await_generation(id, &cause, waiter, env),
        }
        Ok(())
    }

    fn validate_join(&self, join: &Join, env: &GroupEnv) -> GroupResult {
        let protocols = join.protocols.iter().map(|protocol| &*protocol.name);
        if !env.config.classic_session_timeouts.contains(&join.session_timeout) {
            Err(ResponseError::InvalidSessionTimeout)
        } else if !names_fit(protocols.chain(join.instance).chain([join.protocol_type])) {
            Err(ResponseError::InvalidRequest)
        } else if self.is_blank() && !join.member.is_empty() {
            Err(ResponseError::UnknownMemberId)
        } else if join.protocol_type.is_empty()
            || !self.is_empty() && join.protocol_type != &*self.protocol_type
            || !self.members.share_one_of(&join.protocols)
        {
            Err(ResponseError::InconsistentGroupProtocol)
        } else {
            Ok(())
        }
    }

    /// The member that is rejoining, or the static member that this restarted one replaces.
    fn existing_member(&self, join: &Join) -> GroupResult<Option<&Member>> {
        match join.instance {
            Some(instance) if join.member.is_empty() => Ok(self.members.of_instance(instance)),
            None if join.member.is_empty() || self.pending_ids.contains_key(join.member) => {
                Ok(None)
            }
            instance => self.members.find(join.member, instance).map(Some),
        }
    }

    fn candidate(&self, join: &Join, earlier: Option<&Member>, env: &mut GroupEnv) -> Member {
        Member {
            id: match join.member {
                "" => env.member_id(join.instance.unwrap_or(&join.client.id)),
                id => id.into(),
            },
            instance: earlier.map_or(join.instance.map(Text::from), |it| it.instance.clone()),
            client: join.client.clone(),
            session_timeout: join.session_timeout,
            rebalance_timeout: join.rebalance_timeout,
            protocols: join.protocols.clone(),
            assignment: earlier.map(|it| it.assignment.clone()).unwrap_or_default(),
            expires: env.deadline(join.session_timeout),
            permissions: join.permissions.clone(),
        }
    }

    fn check_room(&self, member: &Member, earlier: Option<&Member>, env: &GroupEnv) -> GroupResult {
        let (old, new) = (earlier.map_or(0, Member::weight), member.weight());
        let fits = match earlier {
            Some(_) => env.has_room_to_grow(old, new),
            None => env.has_room_for_new(new) && self.members.len() < env.config.classic_max_size,
        };
        let fits = fits && (new <= old || self.weight() - old + new <= MAX_GROUP_BYTES);
        fits.then_some(()).ok_or(ResponseError::GroupMaxSizeReached)
    }

    fn admit(&mut self, member: Member, join: &Join, waiter: Waiter, env: &mut GroupEnv) {
        let id = member.id.clone();
        if join.member.is_empty() && join.instance.is_none() && join.requires_known_id {
            self.pending_ids.insert(id.clone(), member.expires);
            return env.answer(waiter, Answer::MemberIdRequired(id));
        }
        self.pending_ids.remove(&id);
        if self.is_empty() {
            self.protocol_type = join.protocol_type.into();
            self.leader = id.clone();
        }
        let cause = member.did("joined").with_reason(join.reason);
        self.members.insert(member);
        if let Phase::Joining(joining) = &mut self.phase
            && let Some(not_before) = &mut joining.not_before
        {
            *not_before = env.deadline(env.config.initial_rebalance_delay);
        }
        self.await_generation(id, &cause, waiter, env);
    }

    /// Gives a restarted static member its new id, without a rebalance if possible.
    fn replace_static(
        &mut self,
        (old, id): (Text, Text),
        join: &Join,
        cause: &Cause,
        waiter: Waiter,
        env: &mut GroupEnv,
    ) {
        self.phase.refuse(&old, ResponseError::FencedInstanceId, env);
        self.pending_sync.remove(&old);
        let leads = self.leader == old;
        if leads {
            self.leader = id.clone();
        }
        // A leader that is assigning right now knows only the old id, so the group must rebalance.
        if !matches!(self.phase, Phase::Stable) || self.members.vote() != self.protocol {
            return self.await_generation(id, cause, waiter, env);
        }
        self.record(env);
        let mut joined = self.joined(id);
        joined.skip_assignment = leads && join.can_skip_assignment;
        if leads && !join.can_skip_assignment {
            // A stable group would ignore its assignment, so don't tell it that it is the leader.
            (joined.leader, joined.members) = (old, Vec::new());
        }
        env.answer(waiter, Answer::Joined(joined));
    }

    fn await_generation(&mut self, id: Text, cause: &Cause, waiter: Waiter, env: &mut GroupEnv) {
        self.begin_joining(cause, env);
        if let Phase::Joining(joining) = &mut self.phase {
            joining.joined.add(id, waiter, env);
        }
        self.finish_joining_if_due(env);
    }

    /// Starts a rebalance, unless the group is already collecting joins.
    pub(super) fn begin_joining(&mut self, cause: &Cause, env: &mut GroupEnv) {
        if let Phase::Joining(_) = self.phase {
            return;
        }
        env.note_rebalance(cause.clone());
        self.waited_for = self.members.rebalance_timeout();
        let was_empty = matches!(self.phase, Phase::Empty);
        let joining = Phase::Joining(Joining {
            joined: Waiting::default(),
            not_before: was_empty.then(|| env.now + env.config.initial_rebalance_delay),
            deadline: env.now + self.waited_for,
        });
        if let Phase::Syncing(waiting) = std::mem::replace(&mut self.phase, joining) {
            for (id, waiter) in waiting.0 {
                self.members.renew_session(&id, env);
                env.answer(waiter, Answer::Refused(ResponseError::RebalanceInProgress));
            }
        }
        self.pending_sync.clear();
    }

    pub(super) fn finish_joining_if_due(&mut self, env: &mut GroupEnv) {
        let Phase::Joining(joining) = &mut self.phase else {
            return;
        };
        joining.not_before.take_if(|time| env.is_due(*time));
        let all_joined =
            joining.joined.0.len() == self.members.len() && self.pending_ids.is_empty();
        if !(all_joined && joining.not_before.is_none() || env.is_due(joining.deadline)) {
            return;
        }
        // A static member that has not rejoined stays in the group until its session ends.
        let joined = std::mem::take(&mut joining.joined.0);
        let is_late = |it: &&Member| it.instance.is_none() && !joined.contains_key(&it.id);
        let late = Vec::from_iter(self.members.iter().filter(is_late));
        if let Some(first) = late.first() {
            env.note_late_member(self.was_late(first, "join again").first_of(late.len()));
        }
        for id in Vec::from_iter(late.iter().map(|it| it.id.clone())) {
            self.members.remove(&id);
            env.output.counters.members_expired += 1;
        }
        if joined.is_empty() && !self.members.is_empty() {
            // Nobody can be leader. Wait for the next join, or for the last session to end.
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.vote();
        let Some(leader) = self.best_leader(&joined) else {
            self.phase = Phase::Empty;
            return self.record(env);
        };
        self.leader = leader;
        self.phase = Phase::Syncing(Waiting::default());
        self.topic_changes_seen = env.topic_changes.count();
        self.waited_for = self.members.rebalance_timeout();
        self.sync_deadline = env.deadline(self.waited_for);
        self.pending_sync = joined.keys().cloned().collect();
        for (id, waiter) in joined {
            self.members.renew_session(&id, env);
            env.answer(waiter, Answer::Joined(self.joined(id)));
        }
    }

    fn joined(&self, member: Text) -> Joined {
        let view = |member: &Member| member.view(self.metadata_for_leader(member));
        let members = if member == self.leader {
            self.members.iter().map(view).collect()
        } else {
            Vec::new()
        };
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members,
            member,
            skip_assignment: false,
        }
    }
}
