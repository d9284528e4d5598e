//! What the console and the metrics may show to whoever sent a request.

use skidway_metadata::Acls;
use skidway_security::acl::{CLUSTER, Caller, Operation, ResourceType};

/// The names that a response may have.
pub(crate) enum Viewer {
    NoNames,
    AllNames,
    /// Not those of clients and users.
    TopicsAndGroups,
    /// Those that a user may describe.
    User {
        caller: Caller,
        acls: Acls,
        allow_without_acls: bool,
    },
}

impl Viewer {
    pub(crate) fn sees_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Topic, name)
    }

    pub(crate) fn sees_group(&self, id: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Group, id)
    }

    pub(crate) fn sees_cluster(&self) -> bool {
        self.may(Operation::Describe, ResourceType::Cluster, CLUSTER)
    }

    /// What the ACLs say.
    pub(crate) fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        match self {
            Self::NoNames => false,
            Self::AllNames => true,
            Self::TopicsAndGroups => matches!(kind, ResourceType::Topic | ResourceType::Group),
            Self::User { caller, acls, allow_without_acls } => {
                acls.decision(caller, operation, kind, name).unwrap_or(*allow_without_acls)
            }
        }
    }
}

/// Whoever sent a request to the console.
pub(crate) struct ConsoleUser {
    /// Anonymous, unless it has a login.
    pub(crate) caller: Caller,
    pub(crate) has_login: bool,
    pub(crate) viewer: Viewer,
    /// Whether a listener would let it in. Only then is it shown details: records, configs, the
    /// members of groups, clients and events.
    pub(crate) admission: Result<(), NotAdmitted>,
}

impl ConsoleUser {
    /// Whether ACLs apply to it.
    pub(crate) fn is_restricted(&self) -> bool {
        !matches!(self.viewer, Viewer::AllNames)
    }
}

/// Why a user is shown no details. What is easiest to put right comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum NotAdmitted {
    #[error("the cluster's listeners ask for a password, so this does too")]
    NeedsPassword,
    #[error(
        "the cluster's listeners ask for a client certificate, so this does too: show one that they \
         trust, over HTTPS"
    )]
    NeedsCertificate,
    #[error(
        "this is not shown to your machine, which may be unable to reach the cluster's listeners: \
         open the console on the node's own machine, or set http.details=anywhere"
    )]
    Distant,
    #[error("this is switched off by http.details=off")]
    Off,
    #[error("no broker has yet told this controller whom its listeners let in")]
    UnknownListeners,
}
