//! Resolves the members' subscriptions to the topics that exist.
//!
//! The result follows from the records and the metadata, so it is computed and never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use skidway_protocol::ResponseError;
use skidway_records::TopicId;

use super::member::NAME_WEIGHT;
use super::members::ConsumerMembers;
use super::{HeartbeatError, MemberProfile};
use crate::env::GroupEnv;
use crate::topic_changes::TopicChanges;
use crate::{Cause, Pattern, Text, Topic, Topics};

pub(super) const MAX_PATTERNS: usize = 32;

/// Matching runs on a thread that serves partitions, and at worst takes time in proportion to the
/// compiled size times the bytes of all topics' names. So the more topics, the smaller the pattern.
const MAX_MATCHING_WORK: usize = 1 << 32;
const MAX_COMPILED_BYTES: usize = 128 << 10;
const ALWAYS_COMPILED_BYTES: usize = 4 << 10;

/// Checks a new pattern, and returns the most memory that its matches can add.
pub(super) fn check_pattern(pattern: &str, topics: &dyn Topics) -> Result<usize, HeartbeatError> {
    let names = topics.names();
    let bytes: usize = names.iter().map(|name| name.len()).sum();
    let limit = (MAX_MATCHING_WORK / bytes.max(1)).clamp(ALWAYS_COMPILED_BYTES, MAX_COMPILED_BYTES);
    match Pattern::for_topics(pattern, limit) {
        Ok(_) => Ok(weigh(names.len(), names.len())),
        Err(why) => Err(HeartbeatError::new(
            ResponseError::InvalidRegularExpression,
            format!("The regular expression is not valid: {why}."),
        )),
    }
}

fn weigh(matches: usize, topics: usize) -> usize {
    (matches + 4 * topics) * NAME_WEIGHT
}

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    /// The topics that each regular expression in use matches.
    matches: BTreeMap<Text, BTreeSet<Text>>,
    topics: BTreeMap<Text, Topic>,
    pub(super) hash: i64,
    pub(super) weight: usize,
    /// How `topics` last came to differ, unless they were being resolved for the first time.
    pub(super) last_change: Option<Cause>,
    was_resolved: bool,
    /// Whether nothing has changed since the fields above were computed.
    is_current: bool,
    /// How many of the coordinator's [`TopicChanges`] it has taken in.
    changes_seen: u64,
}

impl Subscriptions {
    pub(super) fn on_members_changed(&mut self) {
        self.is_current = false;
    }

    /// Takes in the topics that have changed since it last looked.
    fn follow(&mut self, members: &ConsumerMembers, changes: &TopicChanges) {
        let seen = std::mem::replace(&mut self.changes_seen, changes.count());
        if seen == changes.count() {
            return;
        }
        let Some(changed) = changes.since(seen) else {
            self.matches.clear();
            self.is_current = false;
            return;
        };
        for (pattern, matches) in &mut self.matches {
            let matched = matching(pattern, changed.clone());
            self.is_current &= matched.is_empty();
            matches.extend(matched);
        }
        let changed = BTreeSet::from_iter(changed);
        let mut named = members.iter().flat_map(|(_, member)| member.profile.topics.iter());
        self.is_current = self.is_current && !named.any(|name| changed.contains(name));
    }

    pub(super) fn refresh(&mut self, members: &ConsumerMembers, env: &GroupEnv) {
        self.follow(members, env.topic_changes);
        if std::mem::replace(&mut self.is_current, true) {
            return;
        }
        let topics = env.topics;
        let profiles = || members.iter().map(|(_, member)| &member.profile);
        let patterns = BTreeSet::from_iter(profiles().map(|it| &it.pattern));
        self.matches.retain(|pattern, _| patterns.contains(pattern));
        for pattern in patterns.into_iter().filter(|pattern| !pattern.is_empty()) {
            let search = || matching(pattern, &topics.names());
            let matches = self.matches.entry(pattern.clone()).or_insert_with(search);
            matches.retain(|name| topics.named(name).is_some());
        }
        let named = profiles().flat_map(|profile| profile.topics.iter());
        let names = BTreeSet::from_iter(named.chain(self.matches.values().flatten()));
        let found = names.into_iter().filter_map(|name| topics.named(name));
        let found = found.map(|topic| (topic.name.clone(), topic)).collect();
        let earlier = std::mem::replace(&mut self.topics, found);
        if std::mem::replace(&mut self.was_resolved, true) {
            self.last_change = difference(&earlier, &self.topics).or(self.last_change.take());
        }

        let mut hasher = FxHasher::default();
        self.topics.hash(&mut hasher);
        self.hash = hasher.finish() as i64;
        let matched: usize = self.matches.values().map(BTreeSet::len).sum();
        self.weight = weigh(matched, self.topics.len());
    }

    pub(super) fn names(&self) -> BTreeSet<Text> {
        self.topics.keys().cloned().collect()
    }

    pub(super) fn sizes(&self) -> BTreeMap<TopicId, i32> {
        self.topics.values().map(|it| (it.id, it.partitions)).collect()
    }

    /// May yield a topic twice.
    pub(super) fn subscribed_by<'a>(
        &'a self,
        profile: &'a MemberProfile,
    ) -> impl Iterator<Item = &'a Topic> {
        let matched = self.matches.get(&profile.pattern).into_iter().flatten();
        profile.topics.iter().chain(matched).filter_map(|name| self.topics.get(name))
    }
}

/// The first topic that differs.
fn difference(old: &BTreeMap<Text, Topic>, new: &BTreeMap<Text, Topic>) -> Option<Cause> {
    let name = old.keys().chain(new.keys()).find(|name| old.get(*name) != new.get(*name))?;
    Some(match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) if old.id == new.id => {
            let (old, new) = (old.partitions, new.partitions);
            Cause::topic(name, format_args!("grew from {old} to {new} partitions"))
        }
        (Some(_), Some(_)) => Cause::topic(name, "was deleted and created again"),
        (Some(_), None) => Cause::topic(name, "was deleted"),
        (None, _) => Cause::topic(name, "was created"),
    })
}

fn matching<'a>(pattern: &str, names: impl IntoIterator<Item = &'a Text>) -> BTreeSet<Text> {
    let Ok(compiled) = Pattern::for_topics(pattern, MAX_COMPILED_BYTES) else {
        return BTreeSet::new();
    };
    names.into_iter().filter(|name| compiled.matches(name)).cloned().collect()
}
