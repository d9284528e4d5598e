//! DescribeAcls, CreateAcls and DeleteAcls.

use std::ops::RangeInclusive;

use skidway_controller::{Controller, admin};
use skidway_metadata::Draft;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_acls_request::AclCreation;
use skidway_protocol::messages::create_acls_response::AclCreationResult;
use skidway_protocol::messages::delete_acls_request::DeleteAclsFilter;
use skidway_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use skidway_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use skidway_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use skidway_security::acl::{
    Acl, Filter, Operation, Pattern, PatternType, Permission, ResourceType, Rule,
};

use super::failure::Failure;
use super::fields::text;
use super::forward::{Change, MAX_ITEMS, forward};
use crate::api::{Api, Call};

/// In any numbered field of a filter.
const ANY: i8 = 1;
/// As a filter's pattern type: every pattern that covers the name.
const MATCH: i8 = 2;

/// How many ACLs the filters of one request may have the controller look through.
const MAX_SCANNED: usize = 500_000;

pub(super) struct DescribeAcls;

impl Api for DescribeAcls {
    type Request = DescribeAclsRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(call: &Call, request: DescribeAclsRequest) -> DescribeAclsResponse {
        let asked = DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type);
        let response = DescribeAclsResponse::default();
        let acls = match enabled(call).and_then(|()| filter(&asked)) {
            Ok(filter) => Vec::from_iter(call.shard.image().acls().matching(filter)),
            Err(Failure { code, message }) => {
                return response.with_error_code(code).with_error_message(message);
            }
        };
        let resources = acls.chunk_by(|one, other| one.pattern == other.pattern);
        response.with_resources(resources.map(describe).collect())
    }
}

/// `acls` share their pattern.
fn describe(acls: &[Acl]) -> DescribeAclsResource {
    let rules = acls.iter().map(|Acl { rule, .. }| {
        AclDescription::default()
            .with_principal(text(&rule.principal))
            .with_host(text(&rule.host))
            .with_operation(rule.operation as i8)
            .with_permission_type(rule.permission as i8)
    });
    let pattern = &acls[0].pattern;
    DescribeAclsResource::default()
        .with_resource_type(pattern.resource as i8)
        .with_resource_name(text(&pattern.name))
        .with_pattern_type(pattern.kind as i8)
        .with_acls(rules.collect())
}

pub(super) struct CreateAcls;

impl Api for CreateAcls {
    type Request = CreateAclsRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(call: &Call, request: CreateAclsRequest) -> CreateAclsResponse {
        match enabled(call) {
            Ok(()) => forward::<Self>(call, &request, None).await,
            Err(failure) => Self::fail(&request, &failure),
        }
    }
}

impl Change for CreateAcls {
    fn items(request: &CreateAclsRequest) -> usize {
        request.creations.len()
    }

    fn decide(
        _: &mut Controller,
        draft: &mut Draft,
        request: &Self::Request,
    ) -> CreateAclsResponse {
        created(request, |creation| {
            let vague = "An ACL needs a definite resource type, pattern, operation and permission.";
            let acl = acl(creation).ok_or_else(|| Failure::invalid(vague))?;
            Ok(admin::create_acl(draft, acl)?)
        })
    }

    fn fail(request: &CreateAclsRequest, failure: &Failure) -> CreateAclsResponse {
        created(request, |_| Err(failure.clone()))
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
        (AclCreationResult::default().with_error_code(code)).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) struct DeleteAcls;

impl Api for DeleteAcls {
    type Request = DeleteAclsRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(call: &Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
        match enabled(call) {
            Ok(()) => forward::<Self>(call, &request, None).await,
            Err(failure) => Self::fail(&request, &failure),
        }
    }
}

impl Change for DeleteAcls {
    fn items(request: &DeleteAclsRequest) -> usize {
        request.filters.len()
    }

    fn decide(
        _: &mut Controller,
        draft: &mut Draft,
        request: &Self::Request,
    ) -> DeleteAclsResponse {
        let (mut room, mut scanned) = (MAX_ITEMS, 0);
        deleted(request, |asked| {
            if scanned > MAX_SCANNED {
                let why = "The request's filters look through too many ACLs: send fewer at once.";
                return Err(Failure::new(ResponseError::PolicyViolation, why));
            }
            let (filter, acls) = (filter(asked)?, draft.image().acls());
            let name = filter.name;
            scanned += match filter.is_narrow() {
                true => (acls.matching(Filter {
                    name,
                    ..Filter::default()
                }))
                .count(),
                false => acls.count(),
            };
            let gone = admin::delete_acls(draft, filter, room)?;
            room -= gone.len();
            Ok(gone)
        })
    }

    fn fail(request: &DeleteAclsRequest, failure: &Failure) -> DeleteAclsResponse {
        deleted(request, |_| Err(failure.clone()))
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

/// An ACL that is stored but binds nobody would give a false sense of safety.
fn enabled(call: &Call) -> Result<(), Failure> {
    let why = "No Authorizer is configured on the broker: set authorizer.class.name.";
    let disabled = || Failure::new(ResponseError::SecurityDisabled, why);
    (call.shard.settings.authorizes.then_some(())).ok_or_else(disabled)
}

fn filter(asked: &DeleteAclsFilter) -> Result<Filter<'_>, Failure> {
    fn field<T>(number: i8, read: fn(i8) -> Option<T>) -> Result<Option<T>, Failure> {
        match read(number) {
            None if number != ANY => Err(Failure::invalid("A filter has an unknown element.")),
            known => Ok(known),
        }
    }
    let covering = asked.pattern_type_filter == MATCH;
    Ok(Filter {
        resource: field(asked.resource_type_filter, ResourceType::from_wire)?,
        name: asked.resource_name_filter.as_deref(),
        kind: match covering {
            true => None,
            false => field(asked.pattern_type_filter, PatternType::from_wire)?,
        },
        covering,
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: field(asked.operation, Operation::from_wire)?,
        permission: field(asked.permission_type, Permission::from_wire)?,
    })
}
