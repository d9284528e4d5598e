//! Who follows the metadata log, and who of them votes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, WIPOffset};
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};
use skidway_peer::Peer;
use skidway_records::NodeId;
use uuid::Uuid;

use super::codec::{self, Malformed, require, verify};
use super::fb;

/// The most nodes in a cluster.
pub(super) const MAX_MEMBERS: usize = 4096;

/// One node on one disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its node id.
    pub node: NodeId,
    /// Names its copy of the log. A copy that is lost or damaged is never named again.
    pub directory: Uuid,
    /// Its peer port; empty if it has none.
    pub address: String,
    /// Whether it votes. If not, it observes.
    pub votes: bool,
}

/// Raft's name for a node on a disk. To Raft a wiped node is a new node, so nobody holds it to the
/// votes and entries that it has forgotten.
pub(super) fn raft_id(node: NodeId, directory: Uuid) -> u64 {
    let (high, low) = directory.as_u64_pair();
    (high ^ low ^ u64::from(node.0.cast_unsigned())).max(1)
}

pub(super) fn raft_id_of(peer: &Peer) -> u64 {
    raft_id(peer.node, peer.directory)
}

impl Member {
    pub(super) fn of(peer: &Peer, votes: bool) -> Self {
        Self { node: peer.node, directory: peer.directory, address: peer.address.clone(), votes }
    }

    pub(super) fn raft_id(&self) -> u64 {
        raft_id(self.node, self.directory)
    }

    pub(super) fn write<'a>(
        &self,
        builder: &mut FlatBufferBuilder<'a>,
    ) -> WIPOffset<fb::Member<'a>> {
        let args = fb::MemberArgs {
            node: self.node.0,
            directory: Some(&self.directory.into()),
            address: Some(builder.create_string(&self.address)),
            votes: self.votes,
        };
        fb::Member::create(builder, &args)
    }

    pub(super) fn read(table: fb::Member<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            node: codec::node(table.node())?,
            directory: codec::uuid(table.directory()),
            address: codec::address(table.address())?,
            votes: table.votes(),
        })
    }
}

/// The members of a quorum, as its log has them. Empty until a node has its first snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub(super) members: BTreeMap<NodeId, Member>,
    /// The node ids that are meant to vote. An id stays here when its voter's disk is lost.
    pub(super) intended_voters: BTreeSet<NodeId>,
    /// Voters that an operator removed, and that only an operator brings back.
    pub(super) retired: BTreeSet<NodeId>,
}

impl Membership {
    pub(super) fn of_voters(voters: impl Iterator<Item = Member>) -> Self {
        let members: BTreeMap<_, _> = voters.map(|voter| (voter.node, voter)).collect();
        Self {
            intended_voters: members.keys().copied().collect(),
            members,
            retired: BTreeSet::new(),
        }
    }

    /// The member with this node id.
    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node)
    }

    /// The members that vote, in order of node id.
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.votes)
    }

    pub(super) fn with(&self, member: Member) -> Self {
        let mut next = self.clone();
        next.members.insert(member.node, member);
        next
    }

    pub(super) fn without(&self, node: NodeId) -> Self {
        let mut next = self.clone();
        next.members.remove(&node);
        next
    }

    pub(super) fn by_raft_id(&self, id: u64) -> Option<&Member> {
        self.members.values().find(|member| member.raft_id() == id)
    }

    pub(super) fn conf_state(&self) -> ConfState {
        let observers = self.members.values().filter(|member| !member.votes);
        ConfState {
            voters: self.voters().map(Member::raft_id).collect(),
            learners: observers.map(Member::raft_id).collect(),
            ..ConfState::default()
        }
    }

    /// What takes Raft from these members to those of `next`, with a voter left at every step.
    pub(super) fn changes_to(&self, next: &Self) -> Vec<ConfChange> {
        let roles = |membership: &Self| -> BTreeMap<u64, bool> {
            membership.members.values().map(|member| (member.raft_id(), member.votes)).collect()
        };
        let (before, after) = (roles(self), roles(next));
        let change =
            |change_type, node_id| ConfChange { change_type, node_id, ..ConfChange::default() };
        let taking = |votes: bool, change_type| {
            let differs = |id: &u64| before.get(id) != after.get(id);
            let ids = after.keys().copied().filter(differs);
            let ids: Vec<_> = ids.filter(|id| after[id] == votes).collect();
            ids.into_iter().map(move |id| change(change_type, id))
        };
        let leaving = before.keys().filter(|id| !after.contains_key(id));
        taking(true, ConfChangeType::AddNode)
            .chain(taking(false, ConfChangeType::AddLearnerNode))
            .chain(leaving.map(|&id| change(ConfChangeType::RemoveNode, id)))
            .collect()
    }

    pub(super) fn encode(&self) -> Bytes {
        let mut builder = FlatBufferBuilder::new();
        let members = Vec::from_iter(self.members.values().map(|it| it.write(&mut builder)));
        let args = fb::MembershipArgs {
            members: Some(builder.create_vector(&members)),
            seats: Some(
                builder.create_vector_from_iter(self.intended_voters.iter().map(|id| id.0)),
            ),
            retired: Some(builder.create_vector_from_iter(self.retired.iter().map(|id| id.0))),
        };
        let root = fb::Membership::create(&mut builder, &args);
        codec::finish(builder, root)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let table = verify::<fb::Membership>(bytes).or(Err(Malformed("members")))?;
        require(table.members().len() <= MAX_MEMBERS, "members")?;
        let keyed = |table| Member::read(table).map(|member| (member.node, member));
        let nodes = |ids: flatbuffers::Vector<'_, i32>| ids.iter().map(NodeId).collect();
        let membership = Self {
            members: table.members().iter().map(keyed).collect::<Result<_, _>>()?,
            intended_voters: nodes(table.seats()),
            retired: nodes(table.retired()),
        };
        let ids: BTreeSet<_> = membership.members.values().map(Member::raft_id).collect();
        require(ids.len() == table.members().len(), "members")?;
        require(membership.voters().next().is_some(), "members")?;
        Ok(membership)
    }
}
