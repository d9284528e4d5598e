//! What members of a classic group say, and what they are told.

use std::time::Duration;

use bytes::Bytes;

use crate::{Claim, Client, Permissions, Text};

/// A way to assign that a member supports. Its metadata means something only to clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    /// For consumers, an assignor's name.
    pub name: Text,
    /// For consumers, a subscription.
    pub metadata: Bytes,
}

/// A request to be in the next generation.
#[derive(Clone, Debug)]
pub struct Join<'a> {
    /// Empty on a first join.
    pub member: &'a str,
    /// A static member's name.
    pub instance: Option<&'a str>,
    /// The program that asks.
    pub client: Client,
    /// How long it may be silent.
    pub session_timeout: Duration,
    /// How long it may take to join again.
    pub rebalance_timeout: Duration,
    /// What kind of group it expects: `consumer`, `connect` or any other.
    pub protocol_type: &'a str,
    /// In its order of preference.
    pub protocols: Vec<Protocol>,
    /// Whether it can be given a member id first and asked to come back, so that joins which it
    /// abandons leave no members behind.
    pub takes_id_first: bool,
    /// Whether it can be told that it leads but is not to assign.
    pub can_skip_assignment: bool,
    /// The topics that it may describe.
    pub permissions: Permissions,
}

/// A member's place in a generation.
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
    /// The assignment stands, and the leader is only to watch the metadata.
    pub skip_assignment: bool,
}

/// A request for an assignment.
#[derive(Clone, Debug)]
pub struct Sync<'a> {
    /// Who asks.
    pub claim: Claim<'a>,
    /// The kind of group, if it says which it was told.
    pub protocol_type: Option<&'a str>,
    /// The protocol, likewise.
    pub protocol: Option<&'a str>,
    /// From the leader, each member's assignment.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

/// A member's assignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    /// The kind of group.
    pub protocol_type: Text,
    /// The protocol that the members chose.
    pub protocol: Text,
    /// As the leader gave it.
    pub assignment: Bytes,
}

/// A member as others see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    /// Its id.
    pub id: Text,
    /// Its name, if it is static.
    pub instance: Option<Text>,
    /// Its program.
    pub client: Client,
    /// Its metadata for the chosen protocol.
    pub metadata: Bytes,
    /// The last that it was given.
    pub assignment: Bytes,
}

/// A classic group as tools see it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// Kafka's name for its state.
    pub state: &'static str,
    /// Empty if it only holds offsets.
    pub protocol_type: Text,
    /// Empty unless it is stable.
    pub protocol: Text,
    /// Their metadata is empty unless it is stable.
    pub members: Vec<MemberView>,
}
