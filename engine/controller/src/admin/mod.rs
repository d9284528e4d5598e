//! The changes that operators ask for. Each either adds its records to a
//! [`MetadataDraft`] or is refused, with Kafka's words, and adds none.

mod configs;
mod quotas;
mod recovery;
mod replicas;
mod security;
mod topics;
mod upgrade;

use skidway_metadata::MetadataDraft;
use skidway_protocol::ResponseError;

pub use configs::set_configs;
pub use quotas::alter_quota;
pub(crate) use recovery::count_rebuilt_replicas;
pub use recovery::{Recovered, recover};
pub use replicas::{
    Choice, Election, cancel_reassignment, elect_leader, pause_balancer, reassign,
    unregister_broker,
};
pub use security::{create_acl, delete_acls, delete_credential, set_credential};
pub(crate) use topics::AUTOMATIC_REPLICAS;
pub use topics::{
    Layout, MAX_NEW_PARTITIONS, MAX_PARTITIONS, NewTopic, add_partitions, automatic_replicas,
    check_topic_name, create_topic, delete_topic,
};
pub use upgrade::{raise_format, raise_format_automatically};

use crate::Controller;
pub use crate::rules::Racks;

/// What an operator's change works on.
pub struct AdminContext<'a> {
    /// The active controller.
    pub controller: &'a mut Controller,
    /// The log entry that gets the change's records.
    pub draft: &'a mut MetadataDraft,
}

/// The outcome of a change.
pub type AdminResult<T = ()> = Result<T, AdminError>;

/// Why a change was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    /// For programs.
    pub kind: ResponseError,
    /// For people.
    pub message: String,
}

/// Makes a refusal of one of Kafka's errors.
trait Because {
    fn because(self, message: impl Into<String>) -> AdminError;
}

impl Because for ResponseError {
    fn because(self, message: impl Into<String>) -> AdminError {
        AdminError { kind: self, message: message.into() }
    }
}
