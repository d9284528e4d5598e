//! The ACLs of a group's member, in a form that can go to its coordinator's shard.

use std::any::Any;

use skidway_coordinator::{Permissions, TopicAcls};
use skidway_metadata::Acls;
use skidway_security::acl::{Caller, Operation, ResourceType};

use crate::api::handler::Call;

#[derive(Debug)]
struct MemberAcls {
    acls: Acls,
    caller: Caller,
    allow_without_acls: bool,
}

impl TopicAcls for MemberAcls {
    fn may_describe(&self, name: &str) -> bool {
        let (operation, kind) = (Operation::Describe, ResourceType::Topic);
        self.acls.decision(&self.caller, operation, kind, name).unwrap_or(self.allow_without_acls)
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
        Permissions::limited_by(MemberAcls {
            acls: call.shard.env.view().image.acls().clone(),
            caller: caller.clone(),
            allow_without_acls: call.shard.env.settings.allow_without_acls,
        })
    })
}
