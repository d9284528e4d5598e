//! IncrementalAlterConfigs.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{
    IncrementalAlterConfigsRequest as Request, IncrementalAlterConfigsResponse as Response,
};
use skidway_security::acl::Operation;

use super::access::{configured, merge, topic_denied};
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;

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

    async fn handle(call: &Call, request: Self) -> Response {
        forward(call, &request, None).await
    }
}
