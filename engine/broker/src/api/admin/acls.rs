//! DescribeAcls, CreateAcls and DeleteAcls.

use std::ops::RangeInclusive;

use skidway_controller::api::{AdminRequest, Failure, acl_filter, text};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::delete_acls_request::DeleteAclsFilter;
use skidway_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use skidway_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use skidway_security::acl::Acl;
use skidway_security::acl::Operation::{Alter, Describe};

use super::access::require_cluster;
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Describe, |Failure { code, message }| {
            Self::Response::default().with_error_code(code).with_error_message(message)
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeAclsResponse {
        let asked = DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type);
        let response = DescribeAclsResponse::default();
        let acls = match enabled(call).and_then(|()| acl_filter(&asked)) {
            Ok(filter) => Vec::from_iter(call.shard.env.image().acls().matching(filter)),
            Err(Failure { code, message }) => {
                return response.with_error_code(code).with_error_message(message);
            }
        };
        let resources = acls.chunk_by(|one, other| one.pattern == other.pattern);
        response.with_resources(resources.map(describe).collect())
    }
}

impl Api for CreateAclsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> CreateAclsResponse {
        match enabled(call) {
            Ok(()) => forward(call, &request, None).await,
            Err(failure) => request.fail(&failure),
        }
    }
}

impl Api for DeleteAclsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> DeleteAclsResponse {
        match enabled(call) {
            Ok(()) => forward(call, &request, None).await,
            Err(failure) => request.fail(&failure),
        }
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

/// An ACL that is stored but binds nobody would give a false sense of safety.
fn enabled(call: &Call) -> Result<(), Failure> {
    let why = "No Authorizer is configured on the broker: set authorizer.class.name.";
    let disabled = || Failure::new(ResponseError::SecurityDisabled, why);
    call.shard.env.settings.authorizes.then_some(()).ok_or_else(disabled)
}
