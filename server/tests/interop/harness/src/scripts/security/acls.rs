//! CreateAcls, DescribeAcls and DeleteAcls.

use anyhow::Result;
use skidway_protocol::messages::create_acls_request::AclCreation;
use skidway_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use skidway_security::acl::Operation::{Read, Write};
use skidway_security::acl::ResourceType::{Group, Topic};
use skidway_test_kit::samples::{grant, revoke};

use crate::scripts::setup::text;
use crate::session::Session;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

pub(crate) fn run(s: &mut Session) -> Result<()> {
    let (user, name) = (format!("User:{}", *s.name("alice")), s.name("orders").0);
    let needs = [(Read, Topic), (Write, Topic), (Read, Group)];
    s.ask("creating", &grant(&user, &name, &needs))?;
    let acl = || grant(&user, &name, &needs).creations.remove(0);
    let prefixed = acl().with_resource_name(s.name("").0);
    let others: [(_, AclCreation); 8] = [
        ("a denial of nobody", acl().with_permission_type(2).with_principal(text("user:nobody"))),
        ("again", acl()),
        ("a prefix", prefixed.with_resource_pattern_type(PREFIXED)),
        ("a wildcard", acl().with_resource_name(text("*"))),
        ("a denial", acl().with_permission_type(2).with_host(text("10.0.0.1"))),
        ("no name", acl().with_resource_name(text(""))),
        ("a cluster's name", acl().with_resource_type(4)),
        ("a principal with no type", acl().with_principal(text("alice"))),
    ];
    for (step, acl) in others {
        s.ask(step, &CreateAclsRequest::default().with_creations(vec![acl]))?;
    }
    s.settle()?;

    let all = || {
        DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(Some(text(&user)))
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY)
    };
    let named =
        |kind| all().with_resource_name_filter(Some(name.clone())).with_pattern_type_filter(kind);
    let describe = |s: &mut Session, step, request: DescribeAclsRequest| {
        s.ask_and(step, &request, |_, reply| {
            reply.resources.sort_by_key(|it| it.resource_type);
            for resource in &mut reply.resources {
                resource.acls.sort_by_key(|it| (it.operation, it.permission_type));
            }
        })
    };
    for (step, request) in [
        ("all", all()),
        ("of groups", all().with_resource_type_filter(Group as i8)),
        ("by name", named(ANY)),
        ("by literal name", named(LITERAL)),
        ("by prefix", named(PREFIXED)),
        ("that cover a name", named(MATCH)),
        ("by host", all().with_host_filter(Some(text("*")))),
        ("by operation", all().with_operation(Write as i8)),
        ("denials", all().with_permission_type(2)),
    ] {
        describe(s, step, request)?;
    }
    let mut of_groups = revoke(&user);
    of_groups.filters[0].resource_type_filter = Group as i8;
    for (step, request) in [
        ("deleting one", &of_groups),
        ("deleting none", &of_groups),
        ("deleting the rest", &revoke(&user)),
    ] {
        s.ask_and(step, request, |_, reply| {
            let acls = &mut reply.filter_results[0].matching_acls;
            acls.sort_by_key(|it| (it.operation, it.permission_type));
        })?;
    }
    s.settle()?;
    describe(s, "what is left", all())
}
