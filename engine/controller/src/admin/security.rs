//! Changes to users and ACLs.

use std::net::IpAddr;

use skidway_metadata::{MetadataDraft, MetadataRecord};
use skidway_protocol::ResponseError::{
    InvalidRequest, PolicyViolation, ResourceNotFound, UnacceptableCredential,
};
use skidway_security::Secret;
use skidway_security::acl::{Acl, CLUSTER, Filter, Permission, ResourceType};
use skidway_security::scram::{Credential, Hash, ITERATIONS};

use super::{AdminResult, Because};

/// Every node holds them all, and a request may list them all.
const MAX_USERS: usize = 100_000;
const MAX_ACLS: usize = 100_000;

/// For a name, a principal, a host or a salt. A certificate's subject may be long.
const MAX_FIELD_BYTES: usize = 1024;

/// Gives a user, who need not exist yet, the credential for a password that a client has salted.
pub fn set_credential(
    draft: &mut MetadataDraft,
    user: &str,
    hash: Hash,
    (salt, iterations): (&[u8], i32),
    salted_password: &Secret,
) -> AdminResult {
    check_user_name(user)?;
    let Some(iterations) = iterations.try_into().ok().filter(|it| ITERATIONS.contains(it)) else {
        let (least, most) = ITERATIONS.into_inner();
        let message = format!("The iterations must be from {least} to {most}.");
        return Err(UnacceptableCredential.because(message));
    };
    if !(1..=MAX_FIELD_BYTES).contains(&salt.len()) {
        let message = format!("A salt has from 1 to {MAX_FIELD_BYTES} bytes.");
        return Err(UnacceptableCredential.because(message));
    }
    if salted_password.expose().len() != hash.size() {
        let message = format!("This mechanism's salted password has {} bytes.", hash.size());
        return Err(UnacceptableCredential.because(message));
    }
    if draft.image().user_count() >= MAX_USERS && draft.image().credentials(user).is_empty() {
        return Err(PolicyViolation.because(format!("A cluster has at most {MAX_USERS} users.")));
    }
    draft.push(MetadataRecord::CredentialSet {
        user: user.into(),
        credential: Credential::new(hash, salt, iterations, salted_password),
    });
    Ok(())
}

/// Removes one of a user's credentials, and with the last of them the user.
pub fn delete_credential(draft: &mut MetadataDraft, user: &str, hash: Hash) -> AdminResult {
    check_user_name(user)?;
    if draft.image().credential(user, hash).is_none() {
        let message = "Attempt to delete a user credential that does not exist";
        return Err(ResourceNotFound.because(message));
    }
    draft.push(MetadataRecord::CredentialDeleted { user: user.into(), hash });
    Ok(())
}

fn check_user_name(user: &str) -> AdminResult {
    if !(1..=MAX_FIELD_BYTES).contains(&user.len()) {
        let message = format!("A user's name has from 1 to {MAX_FIELD_BYTES} bytes.");
        return Err(UnacceptableCredential.because(message));
    }
    Ok(())
}

/// Adds an ACL, unless it is there already.
pub fn create_acl(draft: &mut MetadataDraft, acl: Acl) -> AdminResult {
    let Acl { pattern, rule } = &acl;
    let fields = [&pattern.name, &rule.principal, &rule.host];
    if fields.iter().any(|field| !(1..=MAX_FIELD_BYTES).contains(&field.len())) {
        return Err(InvalidRequest.because(format!(
            "An ACL's resource name, principal and host each have from 1 to {MAX_FIELD_BYTES} bytes."
        )));
    }
    if pattern.resource == ResourceType::Cluster && &*pattern.name != CLUSTER {
        let message = format!("The only valid name for the CLUSTER resource is {CLUSTER}.");
        return Err(InvalidRequest.because(message));
    }
    if !rule.principal.contains(':') {
        let message = "A principal has a type and a name, as in User:alice.";
        return Err(InvalidRequest.because(message));
    }
    let is_host = &*rule.host == "*" || rule.host.parse::<IpAddr>().is_ok();
    if rule.permission == Permission::Deny && !(is_host && rule.principal.starts_with("User:")) {
        let message =
            "It would deny nobody: a principal is User:NAME, and a host an IP address or *.";
        return Err(InvalidRequest.because(message));
    }
    if draft.image().acls().contains(&acl) {
        return Ok(());
    }
    if draft.image().acls().count() >= MAX_ACLS {
        return Err(PolicyViolation.because(format!("A cluster has at most {MAX_ACLS} ACLs.")));
    }
    draft.push(MetadataRecord::AclSet { acl, present: true });
    Ok(())
}

/// Removes the ACLs that `filter` chooses, unless they are more than `most`, and gives them.
pub fn delete_acls(
    draft: &mut MetadataDraft,
    filter: Filter,
    most: usize,
) -> AdminResult<Vec<Acl>> {
    let chosen = Vec::from_iter(draft.image().acls().matching(filter).take(most + 1));
    if chosen.len() > most {
        let message = "The request would delete too many ACLs at once: use narrower filters.";
        return Err(PolicyViolation.because(message));
    }
    for acl in chosen.iter().cloned() {
        draft.push(MetadataRecord::AclSet { acl, present: false });
    }
    Ok(chosen)
}
