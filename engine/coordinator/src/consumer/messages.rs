//! The requests and replies of the consumer group protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use skidway_protocol::ResponseError;

use super::{Assignor, MemberProfile, Partitions};
use crate::config::names_fit;
use crate::{Client, Config, MAX_NAME_BYTES, Permissions, Text};

/// The epoch with which a member joins.
pub(super) const JOINING: i32 = 0;
/// The epoch with which it leaves.
pub(super) const LEAVING: i32 = -1;
/// The epoch with which a static member leaves and keeps its partitions, in order to return.
pub(super) const STATIC_LEAVING: i32 = -2;

/// A ConsumerGroupHeartbeat request. A field that is `None` has not changed since the last one.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat<'a> {
    /// Chosen by the member; or empty on joining, for the coordinator to choose.
    pub member: &'a str,
    /// Its epoch. 0 joins, -1 leaves, and -2 is a static member that leaves temporarily.
    pub epoch: i32,
    /// The `group.instance.id` of a static member.
    pub instance: Option<&'a str>,
    /// Its rack.
    pub rack: Option<&'a str>,
    /// Its client id and host.
    pub client: Client,
    /// How long it may take to give up partitions.
    pub rebalance_timeout: Option<Duration>,
    /// The topics that it subscribes to by name.
    pub topics: Option<BTreeSet<Text>>,
    /// A regular expression for more topics to subscribe to. Empty for none.
    pub pattern: Option<&'a str>,
    /// The assignor that it prefers.
    pub assignor: Option<&'a str>,
    /// The partitions that it owns.
    pub owned: Option<Partitions>,
    /// The topics that it may describe. It is given no others.
    pub permissions: Permissions,
}

impl Heartbeat<'_> {
    /// Checks what can be checked without the group.
    pub(crate) fn check(&self, config: &Config) -> Result<(), HeartbeatError> {
        let invalid = |why: &str| Err(HeartbeatError::new(ResponseError::InvalidRequest, why));
        let topics = self.topics.iter().flatten().map(|topic| &**topic);
        let names = [self.member].into_iter().chain(self.instance).chain(self.rack);
        let is_blank = |name: Option<&str>| name.is_some_and(|name| name.trim().is_empty());
        if !names_fit(names.chain(topics)) {
            return invalid(&format!("A name is longer than {MAX_NAME_BYTES} bytes."));
        } else if is_blank(self.instance) || is_blank(self.rack) {
            return invalid("The instance id and the rack may be null, but not empty.");
        }
        match self.epoch {
            JOINING if self.rebalance_timeout.is_none() => {
                return invalid("A member that joins must give its rebalance timeout.");
            }
            JOINING if !self.owned.as_ref().is_some_and(Partitions::is_empty) => {
                return invalid("A member that joins must give an empty list of partitions.");
            }
            JOINING if self.topics.is_none() && self.pattern.is_none() => {
                return invalid("A member that joins must give topics or a regular expression.");
            }
            JOINING => {}
            _ if self.member.is_empty() => return invalid("The member id is empty."),
            STATIC_LEAVING if self.instance.is_none() => {
                return invalid("Epoch -2 needs an instance id.");
            }
            ..STATIC_LEAVING => return invalid("The member epoch is below -2."),
            _ => {}
        }
        let offered = Vec::from_iter(config.assignors.iter().map(|it| it.name()));
        if self.assignor.is_some_and(|name| !offered.contains(&name)) {
            let why = format!("The assignor is not one of: {}.", offered.join(", "));
            return Err(HeartbeatError::new(ResponseError::UnsupportedAssignor, why));
        }
        Ok(())
    }

    /// Clients send every field again after an error, when they may have missed an assignment.
    pub(super) fn is_full_request(&self) -> bool {
        self.rebalance_timeout.is_some()
            && self.owned.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
    }

    /// The profile `old` with this heartbeat applied, or `None` if nothing changes.
    pub(super) fn changes(&self, old: &MemberProfile) -> Option<MemberProfile> {
        let text = |new: Option<&str>, old: &Option<Text>| new.map(Text::from).or(old.clone());
        let topics = self.topics.as_ref().map(|topics| topics.iter().cloned().collect());
        let new = MemberProfile {
            instance: text(self.instance, &old.instance),
            rack: text(self.rack, &old.rack),
            client: self.client.clone(),
            topics: topics.unwrap_or_else(|| old.topics.clone()),
            pattern: self.pattern.map_or(old.pattern.clone(), Text::from),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: self.assignor.map_or(old.assignor, Assignor::named),
        };
        (new != *old).then_some(new)
    }
}

/// The reply to a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatReply {
    /// The member's id.
    pub member: Text,
    /// Its epoch from now on.
    pub epoch: i32,
    /// When to send the next heartbeat; zero once it has left.
    pub interval: Duration,
    /// Its assignment, or `None` if it already knows it.
    pub assignment: Option<Partitions>,
}

/// Why a heartbeat was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatError {
    /// Kafka's error code.
    pub error: ResponseError,
    /// The error message for the client.
    pub message: Option<String>,
}

impl HeartbeatError {
    /// An error with the message `why`.
    pub fn new(error: ResponseError, why: impl Into<String>) -> Self {
        Self { error, message: Some(why.into()) }
    }
}

impl From<ResponseError> for HeartbeatError {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None }
    }
}

/// A group in the consumer protocol, as shown in ConsumerGroupDescribe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// Kafka's name for its state.
    pub state: &'static str,
    /// Rises when members, subscriptions or topics change.
    pub epoch: i32,
    /// The epoch for which targets were last computed.
    pub target_epoch: i32,
    /// The assignor in use.
    pub assignor: Assignor,
    /// Its members.
    pub members: Vec<MemberView>,
}

/// A member, as shown in ConsumerGroupDescribe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    /// Its id.
    pub id: Text,
    /// Its epoch.
    pub epoch: i32,
    /// What it reported about itself.
    pub profile: MemberProfile,
    /// Its current assignment.
    pub assigned: Partitions,
    /// Its target assignment.
    pub target: Partitions,
}
