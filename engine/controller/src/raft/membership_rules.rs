//! Who should join, vote or leave. Each change adds or removes at most one voter.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use skidway_peer::codec::Malformed;
use skidway_peer::{HandshakeError, HandshakeErrorKind, Peer, Voters};
use skidway_records::NodeId;
use uuid::Uuid;

use super::membership::MAX_MEMBERS;
use super::{Member, Membership};

/// Why a voter can't be added or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VoterError {
    /// Kafka's `DUPLICATE_VOTER`.
    #[error("a voter already has that node id")]
    Duplicate,
    /// Kafka's `VOTER_NOT_FOUND`.
    #[error("no voter has that node id and directory id")]
    NotFound,
    /// The node is not there to be added.
    #[error("no node with that node id and directory id is connected and caught up")]
    NotCaughtUp,
    /// The node may not vote.
    #[error("the node was started without the controller role")]
    NotController,
    /// The quorum would stop.
    #[error("too few of the remaining voters are running to make a majority")]
    NoMajority,
}

impl VoterError {
    /// In the order of their codes in an answer.
    const ALL: [Self; 5] =
        [Self::Duplicate, Self::NotFound, Self::NotCaughtUp, Self::NotController, Self::NoMajority];

    /// As the body of an answer. Success is an empty body.
    pub fn encode(self) -> Bytes {
        Bytes::from(vec![self as u8])
    }

    /// Reads the body of an answer.
    pub fn decode(body: &[u8]) -> Result<Option<Self>, Malformed> {
        let known = |&code: &u8| Self::ALL.get(usize::from(code)).copied();
        let error = |code| known(code).ok_or(Malformed("answer"));
        body.first().map(error).transpose()
    }
}

/// What a leader goes by.
pub(super) struct MembershipRules<'a> {
    pub(super) membership: &'a Membership,
    /// The voters that the leader was started with.
    pub(super) listed: &'a Voters,
    /// The leader, and the nodes connected to it.
    pub(super) present: &'a BTreeMap<NodeId, Peer>,
    /// The members that are present and have all that was committed an election timeout ago.
    pub(super) caught_up: BTreeSet<NodeId>,
}

impl MembershipRules<'_> {
    /// The next change that needs nobody's decision.
    pub(super) fn next_change(&self) -> Option<Membership> {
        let change = self.present.values().find_map(|peer| self.place(peer));
        change.or_else(|| self.grow())
    }

    fn place(&self, peer: &Peer) -> Option<Membership> {
        let membership = self.membership;
        let Some(member) = membership.get(peer.node) else {
            let has_room = membership.members.len() < MAX_MEMBERS;
            return has_room.then(|| membership.with(Member::of(peer, false)));
        };
        if member.directory != peer.directory {
            // The old disk goes first: were the new one to vote beside it and be lost too, there
            // might never be a majority again.
            let succeeds = refusal(member, peer, self.listed).is_none();
            return succeeds.then(|| membership.without(peer.node));
        }
        let becomes_voter =
            membership.intended_voters.contains(&peer.node) && self.could_vote(peer.node);
        let placed = Member::of(peer, member.votes || becomes_voter);
        (placed != *member).then(|| membership.with(placed))
    }

    /// Makes intended voters of the listed voters that have never been one, once all of them can
    /// vote. Stopping at two voters would leave the quorum weaker than it was with one.
    fn grow(&self) -> Option<Membership> {
        let Membership { intended_voters, retired, .. } = self.membership;
        let is_new = |node: &NodeId| !intended_voters.contains(node) && !retired.contains(node);
        let new: Vec<_> = self.listed.keys().copied().filter(is_new).collect();
        (!new.is_empty() && new.iter().all(|&node| self.could_vote(node))).then(|| {
            let mut next = self.membership.clone();
            next.intended_voters.extend(new);
            next
        })
    }

    fn could_vote(&self, node: NodeId) -> bool {
        self.caught_up.contains(&node) && self.present[&node].controller
    }

    pub(super) fn add_voter(&self, node: NodeId, disk: Uuid) -> Result<Membership, VoterError> {
        let member = self.membership.get(node).ok_or(VoterError::NotCaughtUp)?;
        if member.votes {
            return Err(VoterError::Duplicate);
        } else if member.directory != disk || !self.caught_up.contains(&node) {
            return Err(VoterError::NotCaughtUp);
        } else if !self.could_vote(node) {
            return Err(VoterError::NotController);
        }
        let mut next = self.membership.with(Member::of(&self.present[&node], true));
        next.intended_voters.insert(node);
        next.retired.remove(&node);
        Ok(next)
    }

    pub(super) fn remove_voter(&self, node: NodeId, disk: Uuid) -> Result<Membership, VoterError> {
        let is_it = |member: &&Member| member.votes && member.directory == disk;
        let member = self.membership.get(node).filter(is_it);
        let observer = Member { votes: false, ..member.ok_or(VoterError::NotFound)?.clone() };
        let mut next = self.membership.with(observer);
        next.intended_voters.remove(&node);
        next.retired.insert(node);
        let running = |voter: &&Member| self.caught_up.contains(&voter.node);
        let has_majority = 2 * next.voters().filter(running).count() > next.voters().count();
        has_majority.then_some(next).ok_or(VoterError::NoMajority)
    }
}

/// Why `peer` may not take the place of `member`, which has its node id.
///
/// A new disk at a voter's address means that the old one is gone. At any other address, it may as
/// well be a mistake, made while the voter is restarting.
pub(super) fn refusal(member: &Member, peer: &Peer, listed: &Voters) -> Option<HandshakeError> {
    let Member { node, address, .. } = member;
    let expected = peer.address == *address || listed.get(node) == Some(&peer.address);
    (member.votes && member.directory != peer.directory && !expected).then(|| HandshakeError {
        kind: HandshakeErrorKind::Duplicate,
        reason: format!(
            "node id {node} is already in use by the voter at {address}, directory id {}: choose \
             another --node-id or, if that voter is gone for good, remove it first with \
             `skidway voter remove {node}`",
            skidway_peer::codec::kafka_text(member.directory)
        ),
    })
}
