//! A group: its offsets, and its members in one protocol or the other.

use std::collections::BTreeSet;

use skidway_protocol::ResponseError;
use skidway_records::Timestamp;

use crate::classic::{self, ClassicGroup, Join};
use crate::consumer::{self, ConsumerGroup, Heartbeat, HeartbeatError, HeartbeatReply};
use crate::env::GroupEnv;
use crate::record::Record;
use crate::record::classic::ClassicRecord;
use crate::{
    Commit, Config, GroupResult, Leaving, MemberRef, NewOffset, Offsets, Text, Topic, Waiter,
};

/// The estimated memory, in bytes, of a group with no members and no offsets.
const GROUP_WEIGHT: usize = 1024;

/// One group in a ListGroups reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The group's id.
    pub id: Text,
    /// Its protocol: `classic` or `consumer`.
    pub kind: &'static str,
    /// Its protocol type, such as `consumer`. Empty if it only holds offsets.
    pub protocol_type: Text,
    /// Kafka's name for its state.
    pub state: &'static str,
}

/// A group, as shown when it is described.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Description {
    /// In the classic protocol, or with nothing but offsets.
    Classic(classic::Description),
    /// In the consumer protocol.
    Consumer(consumer::Description),
}

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) offsets: Offsets,
    membership: Membership,
}

/// A group that only holds offsets is a blank classic one, as in Kafka.
#[derive(Debug)]
enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl Membership {
    fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// Writes the tombstones of an empty group.
    fn erase(&mut self, env: &mut GroupEnv) {
        match std::mem::take(self) {
            Self::Classic(group) if group.is_blank() => {}
            Self::Classic(_) => env.write(&ClassicRecord(None)),
            Self::Consumer(mut group) => group.erase(env),
        }
    }

    /// The topics that its members subscribe to, or `None` if they are unknown.
    fn subscribed_topics(&mut self, env: &GroupEnv) -> Option<BTreeSet<Text>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics(env)),
        }
    }
}

impl Group {
    /// Whether the group has no offsets and no state. A blank group does not exist.
    pub(crate) fn is_blank(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(it) if it.is_blank())
    }

    pub(crate) fn weight(&self) -> usize {
        let members = match &self.membership {
            Membership::Classic(group) => group.weight(),
            Membership::Consumer(group) => group.weight(),
        };
        GROUP_WEIGHT + members + self.offsets.weight()
    }

    /// Ignores a tombstone that belongs to the protocol which the group no longer uses.
    pub(crate) fn replay(&mut self, record: Record, time: Timestamp) {
        match (record, &mut self.membership) {
            (Record::Offset(record), _) => self.offsets.apply(record),
            (Record::Classic(ClassicRecord(None)), Membership::Consumer(_)) => {}
            (Record::Classic(ClassicRecord(snapshot)), membership) => {
                let group = snapshot.map(ClassicGroup::restore).unwrap_or_default();
                *membership = Membership::Classic(group);
            }
            (Record::Consumer(record), Membership::Consumer(group)) => {
                group.apply(record, time);
                if group.is_blank() {
                    self.membership = Membership::default();
                }
            }
            (Record::Consumer(record), membership) => {
                let mut group = ConsumerGroup::default();
                group.apply(record, time);
                if !group.is_blank() {
                    *membership = Membership::Consumer(group);
                }
            }
        }
    }

    /// Starts the timers of a loaded group, and deletes its offsets for topics that are gone.
    pub(crate) fn resume(&mut self, env: &mut GroupEnv) {
        match &mut self.membership {
            Membership::Classic(group) => group.resume(env),
            Membership::Consumer(group) => group.resume(env),
        }
        self.offsets.forget_deleted_topics(None, env);
    }

    pub(crate) fn on_deadline(&mut self, env: &mut GroupEnv) {
        match &mut self.membership {
            Membership::Classic(group) => group.on_deadline(env),
            Membership::Consumer(group) => group.on_deadline(env),
        }
    }

    pub(crate) fn join(&mut self, join: Join, waiter: Waiter, env: &mut GroupEnv) -> GroupResult {
        match &mut self.membership {
            Membership::Classic(group) => group.join(join, waiter, env),
            Membership::Consumer(group) if group.is_empty() => {
                let (mut group, protocol_type) = (ClassicGroup::default(), join.protocol_type);
                group.join(join, waiter, env)?;
                self.membership.erase(env);
                group.record_empty(protocol_type, env);
                self.membership = Membership::Classic(group);
                Ok(())
            }
            Membership::Consumer(_) => Err(ResponseError::InconsistentGroupProtocol),
        }
    }

    pub(crate) fn classic(&mut self) -> GroupResult<&mut ClassicGroup> {
        match &mut self.membership {
            Membership::Classic(group) => Ok(group),
            Membership::Consumer(_) => Err(ResponseError::UnknownMemberId),
        }
    }

    pub(crate) fn leave(&mut self, leaving: &[Leaving], env: &mut GroupEnv) -> Vec<GroupResult> {
        match &mut self.membership {
            Membership::Classic(group) => group.leave(leaving, env),
            Membership::Consumer(group) => group.leave(leaving, env),
        }
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        request: &Heartbeat,
        env: &mut GroupEnv,
    ) -> Result<HeartbeatReply, HeartbeatError> {
        let not_found = |why| Err(HeartbeatError::new(ResponseError::GroupIdNotFound, why));
        match &mut self.membership {
            Membership::Consumer(group) => {
                let admitted = group.admit(request, env)?;
                Ok(group.heartbeat(admitted, request, env))
            }
            Membership::Classic(group) if !group.is_empty() => {
                not_found("The group has classic members. It can change protocol once it is empty.")
            }
            Membership::Classic(_) if request.epoch != 0 => {
                not_found("There is no such group in the consumer protocol.")
            }
            Membership::Classic(_) => {
                let mut group = ConsumerGroup::default();
                let admitted = group.admit(request, env)?;
                self.membership.erase(env);
                let reply = group.heartbeat(admitted, request, env);
                self.membership = Membership::Consumer(group);
                Ok(reply)
            }
        }
    }

    /// One result for each offset.
    pub(crate) fn commit(&mut self, commit: &Commit, env: &mut GroupEnv) -> Vec<GroupResult> {
        let admitted =
            self.admit_commit(commit, env).and_then(|()| self.offsets.check_room(commit, env));
        let commit_one = |new: &NewOffset| {
            let topic = find_partition(new.topic, new.partition, env)?;
            admitted?;
            if new.metadata.len() > env.config.offset_metadata_max_bytes {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            self.offsets.commit(topic, new, commit, env);
            Ok(())
        };
        commit.offsets.iter().map(commit_one).collect()
    }

    fn admit_commit(&mut self, commit: &Commit, env: &mut GroupEnv) -> GroupResult {
        if commit.producer.is_some() {
            return self.admit_transactional_commit(commit, env);
        } else if commit.sender.generation >= 0 && self.is_blank() {
            return Err(if commit.supports_epochs {
                ResponseError::GroupIdNotFound
            } else {
                ResponseError::IllegalGeneration
            });
        }
        match &mut self.membership {
            Membership::Classic(group) => group.admit_commit(commit.sender, env),
            Membership::Consumer(group) => group.admit_commit(commit, env),
        }
    }

    /// Older producers don't name their member, and rely on producer fencing. A commit is accepted
    /// during a rebalance, because the partition's next owner waits for pending offsets.
    fn admit_transactional_commit(&mut self, commit: &Commit, env: &mut GroupEnv) -> GroupResult {
        let sender = commit.sender;
        let is_anonymous = sender.member.is_empty() && sender.instance.is_none();
        if sender.generation < 0 && (is_anonymous || self.membership.is_empty()) {
            return Ok(());
        } else if self.is_blank() {
            return Err(ResponseError::IllegalGeneration);
        }
        match &mut self.membership {
            Membership::Classic(group) => group.check(sender).map(drop),
            Membership::Consumer(group) => match group.admit_commit(commit, env) {
                Err(ResponseError::StaleMemberEpoch) => Err(ResponseError::IllegalGeneration),
                result => result,
            },
        }
    }

    pub(crate) fn fetch_offsets(&self, sender: MemberRef) -> GroupResult<&Offsets> {
        if let Membership::Consumer(group) = &self.membership {
            group.admit_fetch(sender)?;
        }
        Ok(&self.offsets)
    }

    pub(crate) fn delete_offsets(
        &mut self,
        partitions: &[(&str, i32)],
        env: &mut GroupEnv,
    ) -> GroupResult<Vec<GroupResult>> {
        if self.is_blank() {
            return Err(ResponseError::GroupIdNotFound);
        } else if matches!(&self.membership, Membership::Classic(group) if group.has_non_consumers())
        {
            return Err(ResponseError::NonEmptyGroup);
        }
        let subscribed = self.membership.subscribed_topics(env);
        let delete = |&(name, partition): &(&str, i32)| {
            let topic = find_partition(name, partition, env)?;
            if subscribed.as_ref().is_none_or(|it| it.contains(name)) {
                return Err(ResponseError::GroupSubscribedToTopic);
            }
            if self.offsets.get(name, partition).is_some()
                || self.offsets.is_pending(name, partition)
            {
                self.offsets.delete(topic.name, partition, env);
            }
            Ok(())
        };
        Ok(partitions.iter().map(delete).collect())
    }

    pub(crate) fn delete(&mut self, env: &mut GroupEnv) -> GroupResult {
        if self.is_blank() {
            return Err(ResponseError::GroupIdNotFound);
        } else if !self.membership.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        self.offsets.delete_all(env);
        self.membership.erase(env);
        Ok(())
    }

    /// Deletes offsets whose retention has passed, and then the group if nothing is left.
    pub(crate) fn expire(&mut self, env: &mut GroupEnv) {
        let Some(subscribed) = self.membership.subscribed_topics(env) else {
            return;
        };
        let (empty_since, expects_members) = match &self.membership {
            Membership::Classic(group) => (group.empty_since(), group.expects_members()),
            Membership::Consumer(group) => (group.empty_since(), false),
        };
        self.offsets.expire(env, |topic, committed, env| {
            !subscribed.contains(topic) && committed.has_expired(empty_since, env)
        });
        if self.offsets.is_empty() && self.membership.is_empty() && !expects_members {
            self.membership.erase(env);
        }
    }

    pub(crate) fn list(&self, id: Text) -> Listing {
        let (kind, protocol_type, state) = match &self.membership {
            Membership::Classic(it) => ("classic", it.protocol_type().clone(), it.state()),
            Membership::Consumer(it) => ("consumer", "consumer".into(), it.state()),
        };
        Listing { id, kind, protocol_type, state }
    }

    pub(crate) fn size(&self) -> usize {
        match &self.membership {
            Membership::Classic(group) => group.size(),
            Membership::Consumer(group) => group.size(),
        }
    }

    pub(crate) fn describe(&self, config: &Config) -> Description {
        match &self.membership {
            Membership::Classic(group) => Description::Classic(group.describe()),
            Membership::Consumer(group) => Description::Consumer(group.describe(config)),
        }
    }
}

fn find_partition(topic: &str, partition: i32, env: &GroupEnv) -> GroupResult<Topic> {
    let topic = env.topics.named(topic).filter(|it| (0..it.partitions).contains(&partition));
    topic.ok_or(ResponseError::UnknownTopicOrPartition)
}
