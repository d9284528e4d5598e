//! One node's part in the quorum: its log, and the nodes around it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use skidway_host::Instant;
use skidway_metadata::{FormatVersion, VersionsByNode};
use skidway_peer::{HandshakeError, Peer, Voters};
use skidway_records::NodeId;
use uuid::Uuid;

use super::consensus::Consensus;
use super::contacts::LastContacts;
use super::membership::raft_id_of;
use super::membership_rules::{self, MembershipRules};
use super::{
    Log, Member, MemberStatus, Membership, Message, Snapshot, SnapshotPoint, Status, VoterError,
    Write,
};

/// The election timeout, in calls of [`Quorum::tick`]. A leader sends a heartbeat at each.
pub const TICKS_TO_ELECTION: usize = 8;

/// An observer that has been away this long is dropped. It is added again if it comes back.
const OBSERVER_EXPIRY: Duration = Duration::from_secs(300);

/// What a [`Quorum`] needs done, in order.
#[derive(Debug)]
pub enum Effect {
    /// Send it. It may be lost.
    Send(NodeId, Box<Message>),
    /// Flush it, then call [`Quorum::written`].
    Write(Write),
    /// Replace the state with this one, which is that at this index. Empty is the first state.
    Restore(u64, Bytes),
    /// Apply the committed proposal at this index. It is empty if it was the quorum's own.
    Apply(u64, Bytes),
    /// This node still led after [`Quorum::confirm`] returned this number.
    Confirmed(u64),
}

/// A voter or an observer.
///
/// Tell it what happens, and after each call carry out its [`Quorum::effects`]. It holds back by
/// itself whatever must wait for the disk.
pub struct Quorum {
    node: NodeId,
    listed: Voters,
    /// This node, and those connected to it.
    present: BTreeMap<NodeId, Peer>,
    consensus: Consensus,
    contacts: LastContacts,
    /// The commit index at each of the latest ticks, oldest first.
    commits: [u64; TICKS_TO_ELECTION],
}

impl Quorum {
    /// Starts from `log`, all of which is flushed. `me.voters` are the listed voters.
    pub fn new(me: Peer, log: Log, seed: u64) -> Self {
        let mut quorum = Self {
            node: me.node,
            listed: me.voters.clone(),
            consensus: Consensus::new(raft_id_of(&me), log, seed),
            present: BTreeMap::from([(me.node, me)]),
            contacts: LastContacts::default(),
            commits: [1; TICKS_TO_ELECTION],
        };
        quorum.follow_members();
        quorum
    }

    /// This node, as it introduces itself now.
    pub fn me(&self) -> &Peer {
        &self.present[&self.node]
    }

    /// The voters that this node was started with.
    pub fn listed(&self) -> &Voters {
        &self.listed
    }

    /// The members, as of the last entry applied.
    pub fn membership(&self) -> &Membership {
        &self.consensus.membership
    }

    /// The current term.
    pub fn term(&self) -> u64 {
        self.consensus.term()
    }

    /// The leader, if it is this node or is connected to it.
    pub fn leader(&self) -> Option<NodeId> {
        self.find(self.consensus.leader()?)
    }

    /// Whether this node leads, and has applied all that earlier leaders committed.
    pub fn is_active(&self) -> bool {
        self.consensus.is_active()
    }

    /// Whether it is active and takes proposals.
    pub fn can_propose(&self) -> bool {
        self.consensus.can_propose()
    }

    /// Whether it takes a change of members too.
    pub fn can_change_members(&self) -> bool {
        self.consensus.can_change_members()
    }

    /// Whether this node is the only voter.
    pub fn is_sole_voter(&self) -> bool {
        self.consensus.is_sole_voter()
    }

    /// Whether most voters are this node or connected to it.
    pub fn reaches_majority(&self) -> bool {
        2 * self.reachable_voters().count() > self.membership().voters().count()
    }

    /// The index of the latest entry, committed or not.
    pub fn last_index(&self) -> u64 {
        self.consensus.last_index()
    }

    /// Whether this node is to found the cluster: it is the first of the listed voters, and all of
    /// them are here, blank, and started with the same list.
    pub fn may_found(&self) -> bool {
        let agrees = |peer: &Peer| peer.blank && peer.voters.keys().eq(self.listed.keys());
        let ready = |node| self.present.get(node).is_some_and(agrees);
        // A voter that was wiped and then started with a list of its own is still called by the rest.
        let claims = |peer: &Peer| peer.cluster.is_some() && peer.voters.contains_key(&peer.node);
        self.listed.keys().next() == Some(&self.node)
            && self.listed.keys().all(ready)
            && !self.present.values().any(claims)
            && self.consensus.is_flushed()
    }

    /// Starts the log of a new cluster. The other voters get its first snapshot as any member would.
    pub fn found(&mut self, cluster: Uuid, state: &[u8]) {
        assert!(self.may_found());
        let voters = self.listed.keys().map(|node| Member::of(&self.present[node], true));
        self.consensus.found(cluster, &Membership::of_voters(voters), state);
        self.follow_members();
    }

    /// The newest version that this node and all those connected to it support.
    pub fn newest_shared_version(&self) -> FormatVersion {
        let newest = self.present.values().map(|it| *it.versions.supported.end());
        newest.min().unwrap_or_default()
    }

    /// The releases of the members, of the intended voters, and of all that are connected.
    pub fn versions(&self) -> VersionsByNode {
        let Membership { members, intended_voters, .. } = self.membership();
        let nodes = members.keys().chain(intended_voters).chain(self.present.keys());
        // Another disk with a member's id says nothing of the member, until it has replaced it.
        let is_it =
            |peer: &&Peer| members.get(&peer.node).is_none_or(|it| it.directory == peer.directory);
        let versions = |node| Some(self.present.get(node).filter(is_it)?.versions.clone());
        nodes.map(|node| (*node, versions(node))).collect()
    }

    /// The committed metadata is at `version`. This node says so from now on.
    pub fn set_cluster_version(&mut self, version: FormatVersion) {
        let me = self.present.get_mut(&self.node).expect("it is present");
        me.versions.cluster = version;
    }

    /// Why a leader turns `peer` away, if it does.
    pub fn refusal(&self, peer: &Peer) -> Option<HandshakeError> {
        let member = self.membership().get(peer.node).filter(|_| self.is_active())?;
        membership_rules::refusal(member, peer, &self.listed)
    }

    /// Messages can be sent to `peer`, which is not this node.
    pub fn connected(&mut self, peer: Peer) {
        assert_ne!(peer.node, self.node);
        self.consensus.probe(raft_id_of(&peer));
        self.present.insert(peer.node, peer);
        self.consensus.ping();
    }

    /// This node's log is an old copy, so it takes no part in elections until it has caught up.
    /// Says whether that is news.
    pub fn abstain(&mut self) -> bool {
        self.consensus.abstention.begin()
    }

    /// No message can be sent to `node`.
    pub fn disconnected(&mut self, node: NodeId) {
        if let Some(peer) = self.present.remove(&node) {
            self.consensus.report_unreachable(raft_id_of(&peer));
        }
    }

    /// The process of `node` has ended. If it led, nobody need wait out the election timeout.
    pub fn gone(&mut self, node: NodeId) {
        if let Some(id) = self.membership().get(node).map(Member::raft_id) {
            self.consensus.forget_leader(id);
        }
    }

    /// Takes in a message from a connected node.
    pub fn step(&mut self, from: NodeId, message: Message, now: Instant) {
        // A node whose hello named no cluster was not checked for this one, and may only reply.
        let may_say = |peer: &&Peer| peer.cluster.is_some() || message.is_reply();
        let Some(id) = self.present.get(&from).filter(may_say).map(raft_id_of) else {
            return;
        };
        self.consensus.step(id, message.raft);
        if self.consensus.leads() && self.consensus.flushed_by(id).is_some() {
            self.contacts.hear(from, self.is_caught_up(id), now);
        }
    }

    /// One tick has passed. Ticks missed in a pause must not be made up.
    pub fn tick(&mut self, now: Instant) {
        self.consensus.tick();
        let all_present = self.reachable_voters().count() == self.membership().voters().count();
        let is_deadlocked = all_present && self.consensus.leader().is_none();
        self.consensus.abstention.tick(is_deadlocked);
        self.commits.rotate_left(1);
        self.commits[TICKS_TO_ELECTION - 1] = self.consensus.committed().max(1);
        if self.consensus.is_stuck() || !self.consensus.votes() {
            self.hand_over();
        }
        let expired = |member: &&Member| {
            let away = !member.votes && !self.present.contains_key(&member.node);
            away && self.contacts.silence(member.node, now) > OBSERVER_EXPIRY
        };
        if self.can_change_members()
            && let Some(member) = self.membership().members.values().find(expired)
        {
            let next = self.membership().without(member.node);
            self.consensus.propose_members(&next);
        }
    }

    /// If this voter knows no leader, how many reachable voters come before it by node id.
    pub fn turn_to_stand(&self) -> Option<usize> {
        let before = self.reachable_voters().filter(|voter| voter.node < self.node);
        (self.consensus.votes() && self.consensus.leader().is_none()).then(|| before.count())
    }

    /// Stands for election now, if it can. Under pre-vote that disturbs no working leader.
    pub fn stand(&mut self) {
        self.consensus.stand();
    }

    /// If this node leads, asks the reachable voter with the longest log to take over.
    pub fn hand_over(&mut self) {
        let others = self.reachable_voters().filter(|voter| voter.node != self.node);
        let has_all = |&id: &u64| self.consensus.flushed_by(id) >= Some(self.consensus.committed());
        let candidates = others.map(Member::raft_id).filter(has_all);
        if let Some(transferee) = candidates.max_by_key(|&id| self.consensus.flushed_by(id)) {
            self.consensus.hand_over(transferee);
        }
    }

    /// Appends an entry that is not empty. Call it only while it [`Quorum::can_propose`].
    pub fn propose(&mut self, data: Vec<u8>) {
        self.consensus.propose(data);
    }

    /// Has the voters confirm that this node leads. Call it only while it [`Quorum::is_active`].
    pub fn confirm(&mut self) -> u64 {
        self.consensus.confirm()
    }

    /// Proposes that an observer vote. Call it only while it [`Quorum::can_change_members`].
    pub fn add_voter(&mut self, node: NodeId, directory: Uuid) -> Result<(), VoterError> {
        let next = self.membership_rules().add_voter(node, directory)?;
        self.consensus.propose_members(&next);
        Ok(())
    }

    /// Proposes that a voter observe. Call it only while it [`Quorum::can_change_members`].
    pub fn remove_voter(&mut self, node: NodeId, directory: Uuid) -> Result<(), VoterError> {
        let next = self.membership_rules().remove_voter(node, directory)?;
        self.consensus.propose_members(&next);
        Ok(())
    }

    /// Proposes the next change of members that needs nobody's decision, if there is one and it can.
    pub fn update_members(&mut self) {
        if self.can_change_members()
            && let Some(next) = self.membership_rules().next_change()
        {
            self.consensus.propose_members(&next);
        }
    }

    /// How far each member is. It means something only on the leader.
    pub fn status(&mut self, now: Instant) -> Status {
        self.contacts.hear(self.node, true, now);
        let status = |member: &Member| {
            let flushed = self.consensus.flushed_by(member.raft_id());
            let peer = self.present.get(&member.node);
            MemberStatus {
                release: peer.map(|peer| peer.versions.release.clone()),
                ..self.contacts.status(member, flushed.map_or(0, |index| index + 1), now)
            }
        };
        Status {
            leader: self.node,
            term: self.term(),
            committed_end: self.consensus.committed() + 1,
            members: self.membership().members.values().map(status).collect(),
        }
    }

    /// Whether a new member waits for [`Quorum::compact`].
    pub fn wants_snapshot(&self) -> bool {
        self.consensus.log().snapshot_wanted.get()
    }

    /// Whether anything has been applied since the last snapshot.
    pub fn can_snapshot(&self) -> bool {
        self.consensus.can_snapshot()
    }

    /// Where a snapshot of the state after all effects so far belongs, while it
    /// [`Quorum::can_snapshot`].
    pub fn snapshot_point(&self) -> SnapshotPoint {
        self.consensus.snapshot_point()
    }

    /// Trims the log to a snapshot of any earlier [`Quorum::snapshot_point`]. It says whether it
    /// did: a leader may have sent a later one meanwhile.
    pub fn compact(&mut self, snapshot: Snapshot) -> bool {
        self.consensus.compact(snapshot)
    }

    /// The oldest [`Effect::Write`] that was under way is flushed.
    pub fn written(&mut self) {
        self.consensus.written();
    }

    /// What is to be done now.
    pub fn effects(&mut self, now: Instant) -> Vec<Effect> {
        self.consensus.advance();
        self.follow_members();
        if !self.consensus.leads() {
            self.contacts = LastContacts::new(now);
        }
        let mut effects = std::mem::take(&mut self.consensus.effects);
        for message in std::mem::take(&mut self.consensus.outbox) {
            match self.find(message.to) {
                Some(node) => effects.push(Effect::Send(node, Message::new(message).into())),
                None => self.consensus.report_unreachable(message.to),
            }
        }
        effects
    }

    fn follow_members(&mut self) {
        if !std::mem::take(&mut self.consensus.members_changed) {
            return;
        }
        let membership = &self.consensus.membership;
        self.contacts.keep(membership);
        let me = self.present.get_mut(&self.node).expect("it is present");
        (me.cluster, me.blank) = (self.consensus.log().cluster(), false);
        let voters = membership.voters().map(|voter| (voter.node, voter.address.clone()));
        let before = std::mem::replace(&mut me.voters, voters.collect());
        if !before.keys().eq(me.voters.keys()) {
            let ids: Vec<_> = me.voters.keys().map(|node| node.0).collect();
            tracing::info!("the voters are nodes {ids:?}");
        }
    }

    fn membership_rules(&self) -> MembershipRules<'_> {
        let caught_up = |peer: &&Peer| self.is_caught_up(raft_id_of(peer));
        MembershipRules {
            membership: self.membership(),
            listed: &self.listed,
            present: &self.present,
            caught_up: self.present.values().filter(caught_up).map(|peer| peer.node).collect(),
        }
    }

    /// Under a stream of commits the slower members are always a little behind, which is no lag.
    fn is_caught_up(&self, id: u64) -> bool {
        self.consensus.flushed_by(id) >= Some(self.commits[0])
    }

    fn reachable_voters(&self) -> impl Iterator<Item = &Member> {
        self.membership().voters().filter(|voter| self.find(voter.raft_id()).is_some())
    }

    fn find(&self, id: u64) -> Option<NodeId> {
        self.present.values().find(|peer| raft_id_of(peer) == id).map(|peer| peer.node)
    }
}
