//! Reads the topics in a consumer's subscription, and removes those that its ACLs deny.
//!
//! The leader assigns, but knows nothing of ACLs. So it gets each subscription without the topics
//! that the member may not describe. The leader is chosen so that it may describe the rest.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};

use super::members::Member;
use super::{CONSUMER, ClassicGroup};
use crate::record::fields::Reader;
use crate::{Permissions, Text};

/// Every version of a subscription begins with the version number and the topics.
pub(super) fn topics_in(metadata: &[u8]) -> Option<Vec<Text>> {
    let mut subscription = Reader::new(metadata);
    subscription.i16().ok()?;
    subscription.array(Reader::text).ok()
}

/// The subscription without the denied topics, or `None` if there is nothing to remove.
fn without_denied(metadata: &[u8], permissions: &Permissions) -> Option<Bytes> {
    let topics = topics_in(metadata)?;
    let kept = Vec::from_iter(topics.iter().filter(|it| permissions.may_describe(it)));
    if kept.len() == topics.len() {
        return None;
    }
    let mut shorter = Vec::from(&metadata[..2]);
    shorter.put_i32(kept.len() as i32);
    for name in kept {
        shorter.put_i16(name.len() as i16);
        shorter.put_slice(name.as_bytes());
    }
    let names: usize = topics.iter().map(|name| 2 + name.len()).sum();
    shorter.put_slice(metadata.get(2 + 4 + names..)?);
    Some(shorter.into())
}

impl ClassicGroup {
    pub(super) fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == CONSUMER
    }

    /// The member's metadata as the leader receives it.
    pub(super) fn metadata_for_leader(&self, member: &Member) -> Bytes {
        let metadata = member.metadata(&self.protocol);
        if self.is_of_consumers() && member.permissions.are_limited() {
            without_denied(&metadata, &member.permissions).unwrap_or(metadata)
        } else {
            metadata
        }
    }

    /// The topics that the leader is asked to assign.
    fn topics_to_assign(&self) -> BTreeSet<Text> {
        let subscriptions = self.members.iter().map(|it| self.metadata_for_leader(it));
        subscriptions.filter_map(|it| topics_in(&it)).flatten().collect()
    }

    /// Of the members that have `joined`, the one that may describe the most of the group's topics.
    /// The present leader stays unless another is better.
    pub(super) fn best_leader<T>(&self, joined: &BTreeMap<Text, T>) -> Option<Text> {
        let ids = [&self.leader].into_iter().chain(joined.keys());
        let candidates = ids.filter(|id| joined.contains_key(*id));
        let (mut best, mut topics) = (None, None);
        for member in candidates.filter_map(|id| self.members.get(id)) {
            let denied = if self.is_of_consumers() && member.permissions.are_limited() {
                let topics = topics.get_or_insert_with(|| self.topics_to_assign()).iter();
                topics.filter(|it| !member.permissions.may_describe(it)).count()
            } else {
                0
            };
            if best.is_none_or(|(fewest, _)| denied < fewest) {
                best = Some((denied, &member.id));
            }
            if denied == 0 {
                break;
            }
        }
        best.map(|(_, id)| id.clone())
    }

    /// Whether a member that joins again subscribes to other topics than before. Only topics are
    /// compared: the rest of the metadata, such as owned partitions, differs after any restart.
    pub(super) fn changes_topics(&self, earlier: &Member, member: &Member) -> bool {
        let topics = |it: &Member| topics_in(&it.metadata(&self.protocol)).map(BTreeSet::from_iter);
        self.is_of_consumers() && topics(earlier) != topics(member)
    }

    /// Whether the group must assign again, now that `member` has `new` permissions.
    pub(super) fn is_affected_by(&self, member: &Member, new: &Permissions) -> bool {
        if !self.is_of_consumers() || member.permissions.are_same_as(new) {
            return false;
        }
        let mut topics = topics_in(&member.metadata(&self.protocol)).unwrap_or_default();
        if member.id == self.leader {
            topics.extend(self.topics_to_assign());
        }
        topics.iter().any(|it| member.permissions.may_describe(it) != new.may_describe(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicAcls;

    #[derive(Debug)]
    struct DenyingB;

    impl TopicAcls for DenyingB {
        fn may_describe(&self, name: &str) -> bool {
            !name.contains('b')
        }

        fn is_same_as(&self, _: &dyn TopicAcls) -> bool {
            true
        }
    }

    fn subscription(topics: &[&str], rest: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0, 3, 0, 0, 0, topics.len() as u8];
        for name in topics {
            bytes.extend([0, name.len() as u8].iter().chain(name.as_bytes()));
        }
        [&bytes, rest].concat()
    }

    #[test]
    fn only_the_denied_topics_leave_a_subscription() {
        let permissions = Permissions::limited_by(DenyingB);
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let rest = Vec::from_iter((0..rng.u8(..20)).map(|_| rng.u8(..)));
            let names = ["", "a", "b", "éa", "éb"];
            let mut topics = Vec::from_iter((0..rng.u8(..5)).map(|_| names[rng.usize(..5)]));
            let whole = subscription(&topics, &rest);
            topics.retain(|name| !name.contains('b'));
            let shown = without_denied(&whole, &permissions).map_or(whole.clone(), Vec::from);
            assert_eq!(shown, subscription(&topics, &rest), "seed {seed}");
            let cut = &whole[..rng.usize(..whole.len() - rest.len())];
            assert_eq!(without_denied(cut, &permissions), None, "seed {seed}");
        }
    }
}
