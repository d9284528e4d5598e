//! The ACLs of a group's member or of its operator, in a form that can go to a coordinator's shard.

use std::any::Any;

use skidway_coordinator::{Permissions, TopicAcls};
use skidway_metadata::Acls;
use skidway_security::acl::{Caller, Operation, ResourceType};

use super::Authorizer;
use crate::api::handler::Call;

#[derive(Debug)]
pub(crate) struct PortableAcls {
    acls: Acls,
    caller: Caller,
    allow_without_acls: bool,
}

impl PortableAcls {
    pub(crate) fn of(access: &Authorizer) -> Self {
        Self {
            acls: access.image().acls().clone(),
            caller: access.caller.clone(),
            allow_without_acls: access.shard.env.settings.allow_without_acls,
        }
    }

    pub(crate) fn may_describe_group(&self, id: &str) -> bool {
        self.describes(ResourceType::Group, id)
    }

    fn describes(&self, kind: ResourceType, name: &str) -> bool {
        let decision = self.acls.decision(&self.caller, Operation::Describe, kind, name);
        decision.unwrap_or(self.allow_without_acls)
    }
}

impl TopicAcls for PortableAcls {
    fn may_describe(&self, name: &str) -> bool {
        self.describes(ResourceType::Topic, name)
    }

    fn is_same_as(&self, other: &dyn TopicAcls) -> bool {
        (other as &dyn Any).downcast_ref().is_some_and(|other: &Self| {
            (&self.caller.principal, self.caller.ip) == (&other.caller.principal, other.caller.ip)
                && !self.acls.changed_since(&other.acls)
        })
    }
}

/// Which topics the client may describe now.
pub(crate) fn permissions(call: &Call) -> Permissions {
    let login = call.client.login.borrow();
    login.restricted().map_or_else(Permissions::default, |caller| {
        Permissions::limited_by(PortableAcls {
            acls: call.shard.env.view().image.acls().clone(),
            caller: caller.clone(),
            allow_without_acls: call.shard.env.settings.allow_without_acls,
        })
    })
}
