//! Whether a change of ACLs takes away the right to change them: Alter on the cluster.

use std::collections::BTreeSet;

use skidway_client::admin::{Acl, Operation, ResourceType};

const EVERYONE: &str = "User:*";

/// What decides a caller's rights, besides the ACLs. A caller does not know the address that
/// brokers see, so an ACL for one host is taken to deny, and not to allow.
#[derive(Debug, Default)]
pub(super) struct Caller {
    /// Unknown for a certificate, which brokers map to a name by their own rules.
    pub(super) principal: Option<String>,
    pub(super) super_users: BTreeSet<String>,
    /// `allow.everyone.if.no.acl.found`, if the caller may read it.
    pub(super) is_open_by_default: Option<bool>,
}

/// Whether `acl` has a say in who may change ACLs.
pub(super) fn governs_acls(acl: &Acl) -> bool {
    acl.resource_type == ResourceType::Cluster
        && matches!(acl.operation, Operation::All | Operation::Alter)
}

impl Caller {
    /// Whether `acl` may be one that is for the caller.
    pub(super) fn may_be_bound_by(&self, acl: &Acl) -> bool {
        self.principal.as_ref().is_none_or(|it| [it, EVERYONE].contains(&&*acl.principal))
    }

    /// Those who may be the caller, and who can change the ACLs `before` but perhaps not `after`.
    pub(super) fn locked_out<'a>(
        &self,
        before: impl Iterator<Item = &'a Acl>,
        after: impl Iterator<Item = &'a Acl>,
    ) -> Vec<String> {
        let on_cluster = |acl: &&Acl| acl.resource_type == ResourceType::Cluster;
        let before = Vec::from_iter(before.filter(on_cluster));
        let after = Vec::from_iter(after.filter(on_cluster));
        let governing = |acls: &[&'a Acl]| {
            BTreeSet::from_iter(acls.iter().copied().filter(|it| governs_acls(it)))
        };
        let (old, new) = (governing(&before), governing(&after));
        let removed = old.difference(&new).filter(|it| it.allows);
        let mut touched = BTreeSet::from_iter(removed.map(|it| &*it.principal));
        let denied = new.difference(&old).filter(|it| !it.allows);
        let denied = BTreeSet::from_iter(denied.map(|it| &*it.principal));
        if self.is_open_by_default != Some(false) && before.is_empty() && !after.is_empty() {
            touched.insert(EVERYONE);
        }
        let granted = new.iter().filter(|it| it.allows && it.host == "*");
        let mut granted = BTreeSet::from_iter(granted.map(|it| &*it.principal));
        if self.is_open_by_default == Some(true) && after.is_empty() {
            granted.insert(EVERYONE);
        }
        let has =
            |names: &BTreeSet<&str>, name: &str| names.contains(name) || names.contains(EVERYONE);
        let suspects = match &self.principal {
            Some(name) => BTreeSet::from([name.as_str()]),
            None => &touched | &denied,
        };
        let loses =
            |&name: &&str| has(&denied, name) || has(&touched, name) && !has(&granted, name);
        let suspects = suspects.into_iter().filter(|name| !self.super_users.contains(*name));
        suspects.filter(loses).map(String::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alter(principal: &str) -> Acl {
        Acl::allow(principal, Operation::Alter, ResourceType::Cluster, Acl::CLUSTER)
    }

    #[test]
    fn only_losing_alter_on_the_cluster_locks_a_caller_out() {
        let mut caller = Caller { principal: Some("User:a".into()), ..Caller::default() };
        let locks = |caller: &Caller, before: &[&Acl], after: &[&Acl]| {
            !caller.locked_out(before.iter().copied(), after.iter().copied()).is_empty()
        };
        let (own, other, all) = (&alter("User:a"), &alter("User:b"), &alter(EVERYONE));
        let denial = &Acl::deny(EVERYONE, Operation::All, ResourceType::Cluster, Acl::CLUSTER);
        assert!(locks(&caller, &[own], &[other]));
        assert!(locks(&caller, &[own], &[own, denial]));
        assert!(locks(&caller, &[all], &[&own.clone().host("10.0.0.1")]));
        assert!(!locks(&caller, &[own, other], &[all]));
        assert!(locks(&caller, &[own], &[]) && locks(&caller, &[], &[other]));
        caller.is_open_by_default = Some(false);
        assert!(!locks(&caller, &[], &[other]));
        caller.is_open_by_default = Some(true);
        assert!(locks(&caller, &[], &[other]));
        assert!(!locks(&caller, &[], &[own]) && !locks(&caller, &[own], &[]));
        caller.super_users.insert("User:a".into());
        assert!(!locks(&caller, &[own], &[denial]));
        caller.principal = None;
        assert_eq!(
            caller.locked_out([own, other].into_iter(), [denial].into_iter()),
            [EVERYONE, "User:b"]
        );
    }
}
