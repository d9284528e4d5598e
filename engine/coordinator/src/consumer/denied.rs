//! The topics that a member subscribes to but may not describe. They are assigned to others.
//!
//! They are computed at the member's own heartbeat, before the reply, and only when its permissions
//! or its topics have changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use skidway_records::TopicId;

use super::member::NAME_WEIGHT;
use super::{ConsumerGroup, Partitions};
use crate::env::GroupEnv;
use crate::{Permissions, Text};

type TopicIds = Arc<BTreeSet<TopicId>>;

/// One member's denied topics, and the inputs that they were computed from.
#[derive(Debug)]
pub(super) struct DeniedTopics {
    pub(super) ids: TopicIds,
    permissions: Permissions,
    /// The hash of the group's topics. `None` after the member has changed its subscription.
    pub(super) topics_hash: Option<i64>,
}

/// One copy of each set, since most members have the same.
#[derive(Debug, Default)]
pub(super) struct SharedSets(BTreeSet<TopicIds>);

impl SharedSets {
    fn share(&mut self, ids: BTreeSet<TopicId>) -> TopicIds {
        self.0.retain(|set| Arc::strong_count(set) > 1);
        let shared = self.0.get(&ids).cloned().unwrap_or_else(|| ids.into());
        self.0.insert(Arc::clone(&shared));
        shared
    }

    pub(super) fn weight(&self) -> usize {
        let in_use = self.0.iter().filter(|set| Arc::strong_count(set) > 1);
        in_use.map(|set| set.len() * NAME_WEIGHT).sum()
    }
}

impl ConsumerGroup {
    /// Updates a member's denied topics, and bumps the epoch if the targets no longer fit them.
    pub(super) fn review_permissions(
        &mut self,
        id: &Text,
        permissions: &Permissions,
        env: &mut GroupEnv,
    ) {
        self.subscriptions.refresh(&self.members, env);
        let (member, topics_hash) = (self.member(id), Some(self.subscriptions.hash));
        let is_current = |it: &DeniedTopics| {
            it.topics_hash == topics_hash && it.permissions.are_same_as(permissions)
        };
        if member.denied.as_ref().is_some_and(is_current) {
            return;
        }
        let topics = self.subscriptions.subscribed_by(&member.profile);
        let denied = topics.filter(|topic| !permissions.may_describe(&topic.name));
        let ids = BTreeSet::from_iter(denied.map(|topic| topic.id));
        let must_assign = self.target_epoch == self.epoch.epoch
            && (member.target.iter().any(|it| ids.contains(&it.topic))
                || match &member.denied {
                    Some(earlier) => !earlier.ids.is_subset(&ids),
                    // We don't know which topics were denied to it under the previous coordinator.
                    None => self.could_take_unassigned(id, &ids),
                });
        let denied = DeniedTopics {
            ids: self.denied_sets.share(ids),
            permissions: permissions.clone(),
            topics_hash,
        };
        self.members.set_denied(id, denied);
        if must_assign {
            let acls = || self.did(id, "may describe other topics than before");
            self.bump_epoch(self.change_of_topics().unwrap_or_else(acls), env);
        }
    }

    /// Whether the member subscribes to a topic that is not `denied` and is in nobody's target.
    fn could_take_unassigned(&self, id: &str, denied: &BTreeSet<TopicId>) -> bool {
        let targets = || self.members.iter().map(|(_, member)| &member.target);
        let partitions: i32 = self.subscriptions.sizes().values().sum();
        if targets().map(Partitions::len).sum::<usize>() == partitions as usize {
            return false;
        }
        let assigned = BTreeSet::from_iter(targets().flatten().map(|it| it.topic));
        let mut topics = self.subscriptions.subscribed_by(&self.member(id).profile);
        topics.any(|topic| !denied.contains(&topic.id) && !assigned.contains(&topic.id))
    }
}
