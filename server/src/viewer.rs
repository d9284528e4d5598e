//! Which names of topics and groups the status page and the metrics may show.

use skidway_metadata::Acls;
use skidway_security::acl::{CLUSTER, Caller, Operation, ResourceType};

/// The names that a response may have.
pub(crate) enum Viewer {
    NoNames,
    AllNames,
    /// Those that a user may describe.
    User {
        caller: Caller,
        acls: Acls,
        allow_without_acls: bool,
    },
}

impl Viewer {
    pub(crate) fn sees_topic(&self, name: &str) -> bool {
        self.sees(ResourceType::Topic, name)
    }

    pub(crate) fn sees_group(&self, id: &str) -> bool {
        self.sees(ResourceType::Group, id)
    }

    pub(crate) fn sees_cluster(&self) -> bool {
        self.sees(ResourceType::Cluster, CLUSTER)
    }

    fn sees(&self, kind: ResourceType, name: &str) -> bool {
        match self {
            Self::NoNames => false,
            Self::AllNames => true,
            Self::User { caller, acls, allow_without_acls } => acls
                .decision(caller, Operation::Describe, kind, name)
                .unwrap_or(*allow_without_acls),
        }
    }
}
