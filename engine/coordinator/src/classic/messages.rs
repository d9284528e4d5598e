//! The requests and replies of the classic group protocol.

use std::time::Duration;

use bytes::Bytes;

use crate::{Client, MemberRef, Permissions, Text};

/// A protocol that a member supports. Only clients interpret its metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    /// For consumers, an assignor's name.
    pub name: Text,
    /// For consumers, a subscription.
    pub metadata: Bytes,
}

/// A JoinGroup request.
#[derive(Clone, Debug)]
pub struct Join<'a> {
    /// Empty on a first join.
    pub member: &'a str,
    /// The `group.instance.id` of a static member.
    pub instance: Option<&'a str>,
    /// The client that sent the request.
    pub client: Client,
    /// How long the member may go without a heartbeat.
    pub session_timeout: Duration,
    /// How long the member may take to rejoin in a rebalance.
    pub rebalance_timeout: Duration,
    /// What kind of group it expects: `consumer`, `connect` or any other.
    pub protocol_type: &'a str,
    /// In its order of preference.
    pub protocols: Vec<Protocol>,
    /// Whether the client can be given a member id first and told to join again (KIP-394). Joins
    /// that it abandons then leave no members behind.
    pub requires_known_id: bool,
    /// Whether the client can be told that it is the leader but must not assign.
    pub can_skip_assignment: bool,
    /// The topics that it may describe.
    pub permissions: Permissions,
    /// Why it joins, in the client's words.
    pub reason: Option<&'a str>,
}

/// The reply to a successful JoinGroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    /// The generation.
    pub generation: i32,
    /// The kind of group.
    pub protocol_type: Text,
    /// The protocol that the members chose.
    pub protocol: Text,
    /// The member that assigns.
    pub leader: Text,
    /// This member.
    pub member: Text,
    /// For the leader, all members; empty for the others.
    pub members: Vec<MemberView>,
    /// The current assignment stays. The leader only has to watch the metadata.
    pub skip_assignment: bool,
}

/// A SyncGroup request.
#[derive(Clone, Debug)]
pub struct Sync<'a> {
    /// The member that sent it.
    pub sender: MemberRef<'a>,
    /// The protocol type from the JoinGroup reply, if the client repeats it.
    pub protocol_type: Option<&'a str>,
    /// The protocol name from the JoinGroup reply, if the client repeats it.
    pub protocol: Option<&'a str>,
    /// From the leader, each member's assignment.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

/// The reply to a successful SyncGroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    /// The kind of group.
    pub protocol_type: Text,
    /// The protocol that the members chose.
    pub protocol: Text,
    /// The member's assignment, as the leader sent it.
    pub assignment: Bytes,
}

/// A member, as shown to the leader and in DescribeGroups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    /// Its id.
    pub id: Text,
    /// Its `group.instance.id`, if it is static.
    pub instance: Option<Text>,
    /// Its client id and host.
    pub client: Client,
    /// Its metadata for the chosen protocol.
    pub metadata: Bytes,
    /// Its latest assignment.
    pub assignment: Bytes,
}

/// A classic group, as shown in DescribeGroups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// Kafka's name for its state.
    pub state: &'static str,
    /// Empty if the group only holds offsets.
    pub protocol_type: Text,
    /// Empty unless the group is stable.
    pub protocol: Text,
    /// Their metadata is empty unless the group is stable.
    pub members: Vec<MemberView>,
}
