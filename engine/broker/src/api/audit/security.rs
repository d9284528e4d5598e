//! Changes to users and ACLs.

use std::fmt::Debug;

use skidway_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest,
};
use skidway_security::acl::{Operation, PatternType, Permission, ResourceType};
use skidway_security::scram::Hash;

use super::Audited;
use super::changes::{Changes, short};
use super::outcome::{Answer, Answers};

/// An ACL or a filter, which the messages have under different names.
struct WireAcl<'a> {
    /// The resource's type, the pattern's type and the name.
    pattern: (i8, i8, Option<&'a str>),
    /// The permission, the principal, the operation and the host.
    rule: (i8, Option<&'a str>, i8, Option<&'a str>),
}

impl WireAcl<'_> {
    fn add_to(self, changes: &mut Changes, action: &'static str, answer: Answer) {
        fn word(known: Option<impl Debug>) -> String {
            known.map_or("Any".into(), |it| format!("{it:?}"))
        }
        let (resource, kind, name) = self.pattern;
        let (permission, principal, operation, host) = self.rule;
        let [name, principal, host] = [name, principal, host].map(|it| it.unwrap_or("(any)"));
        let rule = format!(
            "{} {} to {} {} {} ({}) from {}",
            word(Permission::from_wire(permission)),
            short(principal),
            word(Operation::from_wire(operation)),
            word(ResourceType::from_wire(resource)),
            short(name),
            word(PatternType::from_wire(kind)),
            short(host),
        );
        changes.add(action, name, [rule], answer);
    }
}

impl Audited for CreateAclsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        for (index, it) in self.creations.iter().enumerate() {
            let answer = (response.results.get(index))
                .map_or_else(Answer::missing, |it| Answer::new(it.error_code, &it.error_message));
            let acl = WireAcl {
                pattern: (it.resource_type, it.resource_pattern_type, Some(&it.resource_name)),
                rule: (it.permission_type, Some(&it.principal), it.operation, Some(&it.host)),
            };
            acl.add_to(changes, "create ACL", answer);
        }
    }
}

/// Each ACL that was deleted, or else the filter.
impl Audited for DeleteAclsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        for (index, it) in self.filters.iter().enumerate() {
            let result = response.filter_results.get(index);
            let deleted = result.map_or(&[][..], |it| &it.matching_acls);
            for it in deleted {
                let acl = WireAcl {
                    pattern: (it.resource_type, it.pattern_type, Some(&it.resource_name)),
                    rule: (it.permission_type, Some(&it.principal), it.operation, Some(&it.host)),
                };
                acl.add_to(changes, "delete ACL", Answer::new(it.error_code, &it.error_message));
            }
            if deleted.is_empty() {
                let (principal, host) = (it.principal_filter.as_deref(), it.host_filter.as_deref());
                let name = it.resource_name_filter.as_deref();
                let filter = WireAcl {
                    pattern: (it.resource_type_filter, it.pattern_type_filter, name),
                    rule: (it.permission_type, principal, it.operation, host),
                };
                let mut answer = result.map_or_else(Answer::missing, |it| {
                    Answer::new(it.error_code, &it.error_message)
                });
                if answer.code == 0 {
                    answer.message = Some("no ACL matched".into());
                }
                filter.add_to(changes, "delete ACL", answer);
            }
        }
    }
}

impl Audited for AlterUserScramCredentialsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let results = response.results.iter();
        let mut answers = Answers::from_iter(
            results.map(|it| (&it.user, Answer::new(it.error_code, &it.error_message))),
        );
        let set = self.upsertions.iter().map(|it| ("set password", &it.name, it.mechanism));
        let deleted = self.deletions.iter().map(|it| ("delete password", &it.name, it.mechanism));
        for (action, user, mechanism) in set.chain(deleted) {
            let mechanism = Hash::from_wire(mechanism).map(|hash| match hash {
                Hash::Sha256 => "SCRAM-SHA-256",
                Hash::Sha512 => "SCRAM-SHA-512",
            });
            changes.add(action, user, mechanism, answers.take(user));
        }
    }
}
