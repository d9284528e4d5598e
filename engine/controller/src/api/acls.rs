//! CreateAcls and DeleteAcls.

use std::ops::RangeInclusive;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_acls_request::AclCreation;
use skidway_protocol::messages::create_acls_response::AclCreationResult;
use skidway_protocol::messages::delete_acls_request::DeleteAclsFilter;
use skidway_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use skidway_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
};
use skidway_security::acl::{
    Acl, Filter, Operation, Pattern, PatternType, Permission, ResourceType, Rule,
};

use super::failure::Failure;
use super::fields::text;
use super::request::{AdminRequest, MAX_ITEMS};
use crate::admin::{self, AdminContext};

/// In any numbered field of a filter.
const ANY: i8 = 1;
/// As a filter's pattern type: every pattern that covers the name.
const MATCH: i8 = 2;

/// How many ACLs the filters of one request may have the controller look through.
const MAX_SCANNED: usize = 500_000;

impl AdminRequest for CreateAclsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 1..=3;

    fn items(&self) -> usize {
        self.creations.len()
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        created(self, |creation| {
            let vague = "An ACL needs a definite resource type, pattern, operation and permission.";
            let acl = acl(creation).ok_or_else(|| Failure::invalid(vague))?;
            Ok(admin::create_acl(cx.draft, acl)?)
        })
    }

    fn fail(&self, failure: &Failure) -> CreateAclsResponse {
        created(self, |_| Err(failure.clone()))
    }
}

fn acl(creation: &AclCreation) -> Option<Acl> {
    let pattern = Pattern {
        resource: ResourceType::from_wire(creation.resource_type)?,
        kind: PatternType::from_wire(creation.resource_pattern_type)?,
        name: creation.resource_name.as_str().into(),
    };
    let rule = Rule {
        principal: creation.principal.as_str().into(),
        host: creation.host.as_str().into(),
        operation: Operation::from_wire(creation.operation)?,
        permission: Permission::from_wire(creation.permission_type)?,
    };
    Some(Acl { pattern, rule })
}

fn created(
    request: &CreateAclsRequest,
    create: impl FnMut(&AclCreation) -> Result<(), Failure>,
) -> CreateAclsResponse {
    let outcomes = request.creations.iter().map(create).map(Failure::fields);
    let results = outcomes.map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

impl AdminRequest for DeleteAclsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 1..=3;

    fn items(&self) -> usize {
        self.filters.len()
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        let (mut room, mut scanned) = (MAX_ITEMS, 0);
        deleted(self, |asked| {
            if scanned > MAX_SCANNED {
                let why = "The request's filters look through too many ACLs: send fewer at once.";
                return Err(Failure::new(ResponseError::PolicyViolation, why));
            }
            let (filter, acls) = (acl_filter(asked)?, cx.draft.image().acls());
            scanned += if filter.is_narrow() {
                acls.matching(Filter { name: filter.name, ..Filter::default() }).count()
            } else {
                acls.count()
            };
            let gone = admin::delete_acls(cx.draft, filter, room)?;
            room -= gone.len();
            Ok(gone)
        })
    }

    fn fail(&self, failure: &Failure) -> DeleteAclsResponse {
        deleted(self, |_| Err(failure.clone()))
    }
}

fn deleted(
    request: &DeleteAclsRequest,
    delete: impl FnMut(&DeleteAclsFilter) -> Result<Vec<Acl>, Failure>,
) -> DeleteAclsResponse {
    let matching = |Acl { pattern, rule }: &Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(pattern.resource as i8)
            .with_resource_name(text(&pattern.name))
            .with_pattern_type(pattern.kind as i8)
            .with_principal(text(&rule.principal))
            .with_host(text(&rule.host))
            .with_operation(rule.operation as i8)
            .with_permission_type(rule.permission as i8)
    };
    let results = request.filters.iter().map(delete).map(|outcome| {
        let acls = outcome.iter().flatten().map(matching).collect();
        let (code, message) = Failure::fields(outcome);
        DeleteAclsFilterResult::default()
            .with_matching_acls(acls)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

/// The ACLs that a filter of DescribeAcls or DeleteAcls asks for.
pub fn acl_filter(asked: &DeleteAclsFilter) -> Result<Filter<'_>, Failure> {
    fn field<T>(number: i8, read: fn(i8) -> Option<T>) -> Result<Option<T>, Failure> {
        match read(number) {
            None if number != ANY => Err(Failure::invalid("A filter has an unknown element.")),
            known => Ok(known),
        }
    }
    let covering = asked.pattern_type_filter == MATCH;
    let kind = if covering { ANY } else { asked.pattern_type_filter };
    Ok(Filter {
        resource: field(asked.resource_type_filter, ResourceType::from_wire)?,
        name: asked.resource_name_filter.as_deref(),
        kind: field(kind, PatternType::from_wire)?,
        covering,
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: field(asked.operation, Operation::from_wire)?,
        permission: field(asked.permission_type, Permission::from_wire)?,
    })
}
