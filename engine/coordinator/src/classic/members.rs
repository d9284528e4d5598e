//! The members of a classic group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use skidway_host::Instant;
use skidway_protocol::ResponseError;

use super::subscription::topics_in;
use super::{MemberView, Protocol};
use crate::env::GroupEnv;
use crate::{Client, GroupResult, Permissions, Text};

/// The estimated memory overhead, in bytes, of a member and of each of its protocols.
pub(super) const MEMBER_WEIGHT: usize = 384;
const PROTOCOL_WEIGHT: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) id: Text,
    pub(crate) instance: Option<Text>,
    pub(crate) client: Client,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    /// Their names are unique.
    pub(crate) protocols: Vec<Protocol>,
    pub(crate) assignment: Bytes,
    pub(crate) expires: Instant,
    /// As of its latest join or heartbeat.
    pub(crate) permissions: Permissions,
}

impl Member {
    pub(super) fn weight(&self) -> usize {
        let protocol = |it: &Protocol| PROTOCOL_WEIGHT + it.name.len() + it.metadata.len();
        MEMBER_WEIGHT
            + self.id.len()
            + self.instance.as_deref().map_or(0, str::len)
            + self.client.weight()
            + self.protocols.iter().map(protocol).sum::<usize>()
            + self.assignment.len()
    }

    pub(crate) fn metadata(&self, protocol: &str) -> Bytes {
        let found = self.protocols.iter().find(|it| &*it.name == protocol);
        found.map(|it| it.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn view(&self, metadata: Bytes) -> MemberView {
        MemberView {
            id: self.id.clone(),
            instance: self.instance.clone(),
            client: self.client.clone(),
            metadata,
            assignment: self.assignment.clone(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Text, Member>,
    by_instance: BTreeMap<Text, Text>,
    /// How many members support each protocol.
    support: BTreeMap<Text, usize>,
    weight: usize,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn of_instance(&self, instance: &str) -> Option<&Member> {
        self.get(self.by_instance.get(instance)?)
    }

    /// The member that a request names, unless a newer one has taken its instance.
    pub(super) fn find(&self, id: &str, instance: Option<&str>) -> GroupResult<&Member> {
        match instance.map_or_else(|| self.get(id), |instance| self.of_instance(instance)) {
            Some(member) if &*member.id == id => Ok(member),
            Some(_) => Err(ResponseError::FencedInstanceId),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn insert(&mut self, member: Member) {
        self.remove(&member.id);
        self.weight += member.weight();
        for protocol in &member.protocols {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        if let Some(instance) = &member.instance {
            self.by_instance.insert(instance.clone(), member.id.clone());
        }
        self.by_id.insert(member.id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(member) = self.by_id.remove(id) else {
            return;
        };
        self.weight -= member.weight();
        for protocol in &member.protocols {
            match self.support.get_mut(&protocol.name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.support.remove(&protocol.name)),
            }
        }
        if let Some(instance) = &member.instance {
            self.by_instance.remove(instance);
        }
    }

    /// Restarts the member's session timeout.
    pub(super) fn renew_session(&mut self, id: &str, env: &mut GroupEnv) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.expires = env.deadline(member.session_timeout);
        }
    }

    pub(super) fn set_permissions(&mut self, id: &str, permissions: Permissions) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.permissions = permissions;
        }
    }

    pub(super) fn renew_sessions(&mut self, env: &mut GroupEnv) {
        for member in self.by_id.values_mut() {
            member.expires = env.deadline(member.session_timeout);
        }
    }

    /// The estimated memory that the members would use with these `assignments`.
    pub(super) fn weight_with(&self, assignments: &BTreeMap<&str, &[u8]>) -> usize {
        let new = |member: &Member| assignments.get(&*member.id).map_or(0, |it| it.len());
        let old: usize = self.iter().map(|member| member.assignment.len()).sum();
        self.weight - old + self.iter().map(new).sum::<usize>()
    }

    /// A member that the leader left out gets an empty assignment.
    pub(super) fn assign(&mut self, assignments: &BTreeMap<&str, &[u8]>) {
        self.weight = self.weight_with(assignments);
        for member in self.by_id.values_mut() {
            let assignment = assignments.get(&*member.id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(assignment);
        }
    }

    fn all_support(&self, protocol: &Protocol) -> bool {
        self.support.get(&protocol.name).copied().unwrap_or(0) == self.len()
    }

    /// Whether every member supports one of `protocols`.
    pub(super) fn share_one_of(&self, protocols: &[Protocol]) -> bool {
        protocols.iter().any(|protocol| self.all_support(protocol))
    }

    /// Each member votes for its first choice among the protocols that all members support.
    pub(super) fn vote(&self) -> Text {
        let mut votes = BTreeMap::<&Text, usize>::new();
        for member in self.iter() {
            if let Some(choice) = member.protocols.iter().find(|it| self.all_support(it)) {
                *votes.entry(&choice.name).or_default() += 1;
            }
        }
        let winner = votes.into_iter().min_by_key(|&(_, votes)| Reverse(votes));
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// The topics that the members subscribe to. `None` if any subscription can't be parsed.
    pub(super) fn subscribed_topics(&self, protocol: &str) -> Option<BTreeSet<Text>> {
        let mut topics = BTreeSet::new();
        for member in self.iter() {
            topics.extend(topics_in(&member.metadata(protocol))?);
        }
        Some(topics)
    }
}
