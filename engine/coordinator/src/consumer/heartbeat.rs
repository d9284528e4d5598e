//! ConsumerGroupHeartbeat, with which a member joins, moves towards its target, and leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skidway_protocol::ResponseError;

use super::member::Member;
use super::messages::{JOINING, LEAVING, STATIC_LEAVING};
use super::subscriptions::{MAX_PATTERNS, check_pattern};
use super::{
    ConsumerGroup, CurrentAssignment, Heartbeat, HeartbeatError, HeartbeatReply, MemberProfile,
    MemberState,
};
use crate::env::GroupEnv;
use crate::record::consumer::ConsumerRecord;
use crate::{MAX_GROUP_BYTES, Text};

/// A heartbeat that has passed every check.
pub(crate) struct Admitted {
    id: Text,
    /// The id that the group has for this member. A static member may have returned with another.
    known_as: Option<Text>,
    /// Its new profile, if the heartbeat changes it.
    profile: Option<MemberProfile>,
}

impl ConsumerGroup {
    /// Decides whether to accept `request`. Changes nothing.
    pub(crate) fn admit(
        &self,
        request: &Heartbeat,
        env: &mut GroupEnv,
    ) -> Result<Admitted, HeartbeatError> {
        let known = self.find_member(request)?;
        let id = match request.member {
            "" => env.random_id().to_string().into(),
            id => id.into(),
        };
        let old = known.map(|(_, member)| &member.profile);
        let profile = match request.epoch {
            // A join carries every field, so nothing is kept from the member's earlier profile.
            JOINING => Some(request.changes(&MemberProfile::default()).unwrap_or_default()),
            STATIC_LEAVING | LEAVING => None,
            _ => old.and_then(|old| request.changes(old)),
        };
        if let Some(new) = &profile {
            self.check_profile(old, new, env)?;
        }
        Ok(Admitted { id, known_as: known.map(|(id, _)| id.clone()), profile })
    }

    /// The member that sent `request`, or `None` if it is new.
    fn find_member(&self, request: &Heartbeat) -> Result<Option<(&Text, &Member)>, HeartbeatError> {
        if request.epoch == JOINING {
            let same_id = self.members.get(request.member).ok();
            return match request.instance.and_then(|it| self.members.of_instance(it).ok()) {
                Some((id, member)) if **id != *request.member => match member.current.epoch {
                    STATIC_LEAVING if same_id.is_none() => Ok(Some((id, member))),
                    _ => Err(HeartbeatError::new(
                        ResponseError::UnreleasedInstanceId,
                        "Another member has this instance id, and has not left.",
                    )),
                },
                _ => Ok(same_id),
            };
        }
        let (id, member) =
            self.members.find(request.member, request.instance).map_err(|error| {
                let why = match error {
                    ResponseError::FencedInstanceId => "Another member has taken this instance id.",
                    _ => "The member is not in the group. It must join again.",
                };
                HeartbeatError::new(error, why)
            })?;
        if request.epoch > JOINING && !member.current.accepts(request.epoch, request.owned.as_ref())
        {
            let (theirs, ours) = (request.epoch, member.current.epoch);
            let why = format!("The member's epoch is {ours}, not {theirs}. It must join again.");
            return Err(HeartbeatError::new(ResponseError::FencedMemberEpoch, why));
        }
        Ok(Some((id, member)))
    }

    /// Checks `pattern`, and returns the most memory that subscribing to it can add.
    fn check_pattern(&self, pattern: &Text, env: &GroupEnv) -> Result<usize, HeartbeatError> {
        let patterns = self.members.iter().map(|(_, it)| &it.profile.pattern);
        let patterns = BTreeSet::from_iter(patterns.filter(|it| !it.is_empty()));
        if patterns.contains(pattern) {
            Ok(0)
        } else if patterns.len() < MAX_PATTERNS {
            check_pattern(pattern, env.topics)
        } else {
            let why = format!("The group has its limit of {MAX_PATTERNS} regular expressions.");
            Err(HeartbeatError::new(ResponseError::GroupMaxSizeReached, why))
        }
    }

    fn check_profile(
        &self,
        old: Option<&MemberProfile>,
        new: &MemberProfile,
        env: &GroupEnv,
    ) -> Result<(), HeartbeatError> {
        let is_new = !new.pattern.is_empty() && old.is_none_or(|old| old.pattern != new.pattern);
        let matches = if is_new { self.check_pattern(&new.pattern, env)? } else { 0 };
        let full = |why: String| Err(HeartbeatError::new(ResponseError::GroupMaxSizeReached, why));
        let (before, after) = (old.map_or(0, MemberProfile::weight), new.weight());
        let has_memory = match old {
            Some(_) => env.has_room_to_grow(before, after + matches),
            None => env.has_room_for_new(after + matches),
        };
        let most = env.config.consumer_max_size;
        if old.is_none() && self.members.len() >= most {
            full(format!("The group has its limit of {most} members."))
        } else if after > before
            && self.members.profiles_weight() - before + after > MAX_GROUP_BYTES
        {
            full(format!("The group's subscriptions would pass {MAX_GROUP_BYTES} bytes."))
        } else if !has_memory {
            full("The coordinator's memory for groups (group.memory) is used up.".into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        admitted: Admitted,
        request: &Heartbeat,
        env: &mut GroupEnv,
    ) -> HeartbeatReply {
        let id = admitted.id.clone();
        if let LEAVING | STATIC_LEAVING = request.epoch {
            self.handle_leave(&id, request.epoch, env);
            let (epoch, interval) = (request.epoch, Duration::ZERO);
            return HeartbeatReply { member: id, epoch, interval, assignment: None };
        }
        self.update(admitted, env);
        self.review_permissions(&id, &request.permissions, env);
        self.assign(env);
        let has_changed = self.reconcile(&id, request, env);
        self.members.note_report(&id, request.owned.as_ref(), has_changed);
        self.members.renew_session(&id, env);
        let current = &self.member(&id).current;
        let assigned = || current.assigned.keys().copied().collect();
        HeartbeatReply {
            epoch: current.epoch,
            interval: env.config.consumer_heartbeat_interval,
            assignment: (has_changed || request.is_full_request()).then(assigned),
            member: id,
        }
    }

    pub(super) fn member(&self, id: &str) -> &Member {
        self.members.get(id).expect("the member was admitted").1
    }

    fn handle_leave(&mut self, id: &Text, epoch: i32, env: &mut GroupEnv) {
        if epoch == LEAVING {
            let cause = self.did(id, "left");
            self.remove_member(id.clone(), env);
            return self.bump_epoch(cause, env);
        }
        // Its partitions are kept for it until its session ends.
        let old = &self.member(id).current;
        let current = CurrentAssignment {
            epoch: STATIC_LEAVING,
            previous_epoch: old.epoch,
            state: MemberState::Stable,
            assigned: old.assigned.keys().map(|&id| (id, JOINING)).collect(),
            revoking: BTreeMap::new(),
        };
        self.record(ConsumerRecord::CurrentAssignment(id.clone(), Some(current)), env);
    }

    /// Writes the member's profile, if it has changed.
    fn update(&mut self, admitted: Admitted, env: &mut GroupEnv) {
        let Some(profile) = admitted.profile else {
            return;
        };
        let (id, old) = (admitted.id, admitted.known_as);
        let old_profile = old.as_ref().map(|old| &self.member(old).profile);
        let is_same_subscription = old_profile.is_some_and(|old| old.subscribes_like(&profile));
        let what = match old_profile {
            None => "joined",
            Some(old) if old.assignor != profile.assignor => "asked for another assignor",
            Some(_) => "changed its subscription",
        };
        let mut records = vec![ConsumerRecord::MemberProfile(id.clone(), Some(profile))];
        if let Some(old) = old.filter(|old| *old != id) {
            let Member { target, current, .. } = self.member(&old);
            records.push(ConsumerRecord::Target(id.clone(), Some(target.clone())));
            records.push(ConsumerRecord::CurrentAssignment(id.clone(), Some(current.clone())));
            self.remove_member(old, env);
        }
        records.into_iter().for_each(|it| self.record(it, env));
        if !is_same_subscription {
            self.bump_epoch(self.did(&id, what), env);
        }
    }

    /// Moves the member one step towards its target. Returns whether its assignment changed.
    fn reconcile(&mut self, id: &Text, request: &Heartbeat, env: &mut GroupEnv) -> bool {
        let Member { target, current, has_acknowledged, .. } = self.member(id);
        // A member that joins again has dropped whatever it was acquiring.
        let is_acquiring = !has_acknowledged && request.epoch != JOINING;
        let owned = request.owned.as_ref();
        let is_held = |partition: &_| self.members.is_held(partition);
        let Some(next) = current.step(target, self.target_epoch, owned, is_acquiring, is_held)
        else {
            return false;
        };
        let has_changed = !next.assigned.keys().eq(current.assigned.keys());
        let revokes = next.state == MemberState::Revoking;
        self.record(ConsumerRecord::CurrentAssignment(id.clone(), Some(next)), env);
        if revokes {
            self.members.start_revoke_timer(id, env);
        }
        has_changed
    }
}
