//! The records of users and ACLs.

use skidway_security::Secret;
use skidway_security::acl::{Acl, Operation, Pattern, PatternType, Permission, ResourceType, Rule};
use skidway_security::scram::{Credential, Hash};

use super::record::Change;
use super::{Builder, fb, member};
use crate::{DecodeError, MetadataRecord};

pub(super) fn put_credential(b: &mut Builder, user: &str, credential: &Credential) -> Change {
    let args = fb::CredentialSetArgs {
        user: Some(b.create_string(user)),
        mechanism: credential.hash as i8,
        salt: Some(b.create_vector(&credential.salt)),
        iterations: credential.iterations,
        stored_key: Some(b.create_vector(credential.stored_key.expose())),
        server_key: Some(b.create_vector(credential.server_key.expose())),
    };
    member!(b, Change::CredentialSet, args)
}

pub(super) fn get_credential(change: fb::CredentialSet) -> Result<MetadataRecord, DecodeError> {
    Ok(MetadataRecord::CredentialSet {
        user: change.user().into(),
        credential: Credential {
            hash: get_hash(change.mechanism())?,
            salt: change.salt().bytes().into(),
            iterations: change.iterations(),
            stored_key: Secret::new(change.stored_key().bytes()),
            server_key: Secret::new(change.server_key().bytes()),
        },
    })
}

pub(super) fn get_hash(number: i8) -> Result<Hash, DecodeError> {
    Hash::from_wire(number).ok_or(DecodeError::Invalid("SCRAM mechanism"))
}

pub(super) fn put_acl(b: &mut Builder, Acl { pattern, rule }: &Acl, present: bool) -> Change {
    let args = fb::AclSetArgs {
        resource_type: pattern.resource as i8,
        pattern_type: pattern.kind as i8,
        name: Some(b.create_string(&pattern.name)),
        principal: Some(b.create_string(&rule.principal)),
        host: Some(b.create_string(&rule.host)),
        operation: rule.operation as i8,
        permission: rule.permission as i8,
        present,
    };
    member!(b, Change::AclSet, args)
}

pub(super) fn get_acl(change: fb::AclSet) -> Option<MetadataRecord> {
    let pattern = Pattern {
        resource: ResourceType::from_wire(change.resource_type())?,
        kind: PatternType::from_wire(change.pattern_type())?,
        name: change.name().into(),
    };
    let rule = Rule {
        principal: change.principal().into(),
        host: change.host().into(),
        operation: Operation::from_wire(change.operation())?,
        permission: Permission::from_wire(change.permission())?,
    };
    Some(MetadataRecord::AclSet { acl: Acl { pattern, rule }, present: change.present() })
}
