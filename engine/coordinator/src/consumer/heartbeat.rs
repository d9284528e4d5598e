//! A heartbeat, which is how a member joins, follows its target, and leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skidway_protocol::ResponseError;

use super::member::Member;
use super::messages::{AWAY, JOINING, LEAVING};
use super::subscriptions::{MAX_PATTERNS, check_pattern};
use super::{ConsumerGroup, Heartbeat, Holding, Profile, Progress, Refusal, Standing};
use crate::record::consumer::ConsumerRecord;
use crate::turn::Turn;
use crate::{MAX_GROUP_BYTES, Text};

/// A heartbeat that has passed every check.
pub(crate) struct Admitted {
    id: Text,
    /// The member as it is known so far. A static one may have come back with another id.
    known_as: Option<Text>,
    /// Its profile, if that is new.
    profile: Option<Profile>,
}

impl ConsumerGroup {
    /// Decides whether to take `beat`, and changes nothing.
    pub(crate) fn admit(&self, beat: &Heartbeat, turn: &mut Turn) -> Result<Admitted, Refusal> {
        let known = self.sender(beat)?;
        let id = match beat.member {
            "" => turn.random_id().to_string().into(),
            id => id.into(),
        };
        let old = known.map(|(_, member)| &member.profile);
        let profile = match beat.epoch {
            // A member that joins says everything, so nothing is kept from an earlier run of it.
            JOINING => Some(beat.changes(&Profile::default()).unwrap_or_default()),
            AWAY | LEAVING => None,
            _ => old.and_then(|old| beat.changes(old)),
        };
        if let Some(new) = &profile {
            self.check_profile(old, new, turn)?;
        }
        Ok(Admitted {
            id,
            known_as: known.map(|(id, _)| id.clone()),
            profile,
        })
    }

    /// The member that `beat` is from, unless it is new.
    fn sender(&self, beat: &Heartbeat) -> Result<Option<(&Text, &Member)>, Refusal> {
        if beat.epoch == JOINING {
            let same_id = self.roster.get(beat.member).ok();
            return match beat
                .instance
                .and_then(|it| self.roster.of_instance(it).ok())
            {
                Some((id, member)) if **id != *beat.member => match member.holding.epoch {
                    AWAY if same_id.is_none() => Ok(Some((id, member))),
                    _ => Err(Refusal::new(
                        ResponseError::UnreleasedInstanceId,
                        "Another member has this instance id, and has not left.",
                    )),
                },
                _ => Ok(same_id),
            };
        }
        let (id, member) =
            self.roster
                .find(beat.member, beat.instance)
                .map_err(|error| match error {
                    ResponseError::FencedInstanceId => {
                        Refusal::new(error, "Another member has taken this instance id.")
                    }
                    _ => Refusal::new(error, "The member is not in the group. It must join again."),
                })?;
        if beat.epoch > JOINING && !member.holding.accepts(beat.epoch, beat.owned.as_ref()) {
            let (theirs, ours) = (beat.epoch, member.holding.epoch);
            let why = format!("The member's epoch is {ours}, not {theirs}. It must join again.");
            return Err(Refusal::new(ResponseError::FencedMemberEpoch, why));
        }
        Ok(Some((id, member)))
    }

    /// The most weight that subscribing to `pattern` can add.
    fn check_pattern(&self, pattern: &Text, turn: &Turn) -> Result<usize, Refusal> {
        let patterns = self.roster.iter().map(|(_, it)| &it.profile.pattern);
        let patterns = BTreeSet::from_iter(patterns.filter(|it| !it.is_empty()));
        if patterns.contains(pattern) {
            Ok(0)
        } else if patterns.len() < MAX_PATTERNS {
            check_pattern(pattern, turn.topics)
        } else {
            let why = format!("The group has its limit of {MAX_PATTERNS} regular expressions.");
            Err(Refusal::new(ResponseError::GroupMaxSizeReached, why))
        }
    }

    fn check_profile(
        &self,
        old: Option<&Profile>,
        new: &Profile,
        turn: &Turn,
    ) -> Result<(), Refusal> {
        let is_new = !new.pattern.is_empty() && old.is_none_or(|old| old.pattern != new.pattern);
        let matches = match is_new {
            true => self.check_pattern(&new.pattern, turn)?,
            false => 0,
        };
        let full = |why: String| Err(Refusal::new(ResponseError::GroupMaxSizeReached, why));
        let (before, after) = (old.map_or(0, Profile::weight), new.weight());
        let has_memory = match old {
            Some(_) => turn.has_room_to_grow(before, after + matches),
            None => turn.has_room_for_new(after + matches),
        };
        let most = turn.config.consumer_max_size;
        if old.is_none() && self.roster.len() >= most {
            full(format!("The group has its limit of {most} members."))
        } else if after > before && self.roster.profiles_weight() - before + after > MAX_GROUP_BYTES
        {
            full(format!(
                "The group's subscriptions would pass {MAX_GROUP_BYTES} bytes."
            ))
        } else if !has_memory {
            full("The coordinator's memory for groups (group.memory) is used up.".into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        admitted: Admitted,
        beat: &Heartbeat,
        turn: &mut Turn,
    ) -> Standing {
        let id = admitted.id.clone();
        if let LEAVING | AWAY = beat.epoch {
            self.depart(&id, beat.epoch, turn);
            return Standing {
                member: id,
                epoch: beat.epoch,
                interval: Duration::ZERO,
                assignment: None,
            };
        }
        self.update(admitted, turn);
        self.review_permissions(&id, &beat.permissions, turn);
        self.assign(turn);
        let has_news = self.reconcile(&id, beat, turn);
        self.roster.hear_from(&id, turn);
        let holding = &self.member(&id).holding;
        let assigned = || holding.assigned.keys().copied().collect();
        Standing {
            epoch: holding.epoch,
            interval: turn.config.consumer_heartbeat_interval,
            assignment: (has_news || beat.says_everything()).then(assigned),
            member: id,
        }
    }

    pub(super) fn member(&self, id: &str) -> &Member {
        self.roster.get(id).expect("the member was admitted").1
    }

    fn depart(&mut self, id: &Text, epoch: i32, turn: &mut Turn) {
        if epoch == LEAVING {
            self.forget(id.clone(), turn);
            return self.raise_epoch(turn);
        }
        // Its partitions are kept for it until its session ends.
        let old = &self.member(id).holding;
        let holding = Holding {
            epoch: AWAY,
            previous_epoch: old.epoch,
            progress: Progress::Stable,
            assigned: old.assigned.keys().map(|&id| (id, JOINING)).collect(),
            revoking: BTreeMap::new(),
        };
        self.record(ConsumerRecord::Holding(id.clone(), Some(holding)), turn);
    }

    /// Records who the member is and what it wants.
    fn update(&mut self, admitted: Admitted, turn: &mut Turn) {
        let Some(profile) = admitted.profile else {
            return;
        };
        let (id, old) = (admitted.id, admitted.known_as);
        let old_profile = old.as_ref().map(|old| &self.member(old).profile);
        let wants_the_same = old_profile.is_some_and(|old| old.wants_the_same_as(&profile));
        let mut records = vec![ConsumerRecord::Profile(id.clone(), Some(profile))];
        if let Some(old) = old.filter(|old| *old != id) {
            let Member {
                target, holding, ..
            } = self.member(&old);
            records.push(ConsumerRecord::Target(id.clone(), Some(target.clone())));
            records.push(ConsumerRecord::Holding(id, Some(holding.clone())));
            self.forget(old, turn);
        }
        records.into_iter().for_each(|it| self.record(it, turn));
        if !wants_the_same {
            self.raise_epoch(turn);
        }
    }

    /// Takes the member a step towards its target, and tells whether its assignment changed.
    fn reconcile(&mut self, id: &Text, beat: &Heartbeat, turn: &mut Turn) -> bool {
        let Member {
            target, holding, ..
        } = self.member(id);
        let is_held = |partition: &_| self.roster.is_held(partition);
        let Some(next) = holding.step(target, self.target_epoch, beat.owned.as_ref(), is_held)
        else {
            return false;
        };
        let has_news = !next.assigned.keys().eq(holding.assigned.keys());
        let revokes = next.progress == Progress::Revoking;
        self.record(ConsumerRecord::Holding(id.clone(), Some(next)), turn);
        if revokes {
            self.roster.time_revocation(id, turn);
        }
        has_news
    }
}
