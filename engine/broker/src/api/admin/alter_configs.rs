//! AlterConfigs, which resets every config that it doesn't name.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use skidway_security::acl::Operation;

use super::access::{configured, merge, topic_denied};
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let refused = access.remove_denied(&mut self.resources, Operation::AlterConfigs, |it| {
            configured(it.resource_type, &it.resource_name)
        });
        let mut refusals = Self::default().with_resources(refused).fail(&topic_denied());
        for refusal in &mut refusals.responses {
            refusal.error_code = configured(refusal.resource_type, "").denial().code();
        }
        merge::<Self, _>(self.resources.is_empty(), refusals, |it| &mut it.responses)
    }

    async fn handle(call: &Call, request: Self) -> AlterConfigsResponse {
        forward(call, &request, None).await
    }
}
