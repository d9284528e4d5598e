//! ElectLeaders.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use skidway_security::acl::Operation::Alter;

use super::access::denied;
use super::forward::forward;
use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for ElectLeadersRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Alter, Cluster), |code| {
            let response = self.fail(&denied(Cluster.denial()));
            response.with_error_code(if version == 0 { 0 } else { code })
        })
    }

    async fn handle(call: &Call, request: Self) -> ElectLeadersResponse {
        let mut response = forward(call, &request, Some(request.timeout_ms)).await;
        if call.version == 0 {
            // It has no such field.
            response.error_code = 0;
        }
        response
    }
}
