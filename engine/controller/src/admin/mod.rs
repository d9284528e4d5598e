//! The changes that operators ask for. Each either adds its records to a
//! [`MetadataDraft`](skidway_metadata::MetadataDraft) or is refused, with Kafka's words, and adds
//! none.

mod cluster;
mod configs;
mod quotas;
mod recovery;
mod replicas;
mod security;
mod topics;
mod upgrade;

pub use cluster::unregister_broker;
pub use configs::set_configs;
pub use quotas::alter_quota;
pub(crate) use recovery::count_rebuilt_replicas;
pub use recovery::{Recovered, recover};
pub use replicas::{Election, cancel_reassignment, elect_leader, reassign};
pub use security::{create_acl, delete_acls, delete_credential, set_credential};
pub(crate) use topics::AUTOMATIC_REPLICAS;
pub use topics::{
    Layout, MAX_NEW_PARTITIONS, MAX_PARTITIONS, NewTopic, add_partitions, automatic_replicas,
    check_topic_name, create_topic, delete_topic,
};
pub use upgrade::{raise_format, raise_format_automatically};

pub use crate::rules::Racks;

/// Why a change was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    /// For programs.
    pub kind: AdminErrorKind,
    /// For people.
    pub message: String,
}

/// The Kafka errors that a change can be refused with, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i16)]
pub enum AdminErrorKind {
    /// No such topic name or partition index.
    UnknownTopicOrPartition = 3,
    /// The name is not allowed.
    InvalidTopic = 17,
    /// The name is taken.
    TopicAlreadyExists = 36,
    /// The number of partitions is not allowed.
    InvalidPartitions = 37,
    /// The number of replicas is not allowed, or there are too few brokers for it.
    InvalidReplicationFactor = 38,
    /// The brokers named for a partition are not allowed.
    InvalidReplicaAssignment = 39,
    /// A config's name or value is wrong.
    InvalidConfig = 40,
    /// The request makes no sense.
    InvalidRequest = 42,
    /// A limit of the cluster would be passed.
    PolicyViolation = 44,
    /// `delete.topic.enable` is off.
    TopicDeletionDisabled = 73,
    /// The preferred leader is not in sync.
    PreferredLeaderNotAvailable = 80,
    /// No replica is alive.
    EligibleLeadersNotAvailable = 83,
    /// The partition has the leader that the election would give it.
    ElectionNotNeeded = 84,
    /// There is nothing to cancel.
    NoReassignmentInProgress = 85,
    /// There is no such credential.
    ResourceNotFound = 91,
    /// A user's name, salt or iterations are not allowed.
    UnacceptableCredential = 93,
    /// Some node doesn't support the format version.
    InvalidUpdateVersion = 95,
    /// No such topic id.
    UnknownTopicId = 100,
    /// No such broker.
    BrokerIdNotRegistered = 102,
}

impl AdminErrorKind {
    /// A refusal of this kind.
    pub fn because(self, message: impl Into<String>) -> AdminError {
        AdminError { kind: self, message: message.into() }
    }
}
