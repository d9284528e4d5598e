//! IncrementalAlterConfigs.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{
    IncrementalAlterConfigsRequest as Request, IncrementalAlterConfigsResponse as Response,
};
use skidway_security::acl::Operation;

use super::access::{configured, merge, topic_denied};
use super::broker_loggers::{self, BROKER_LOGGER};
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for Request {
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

    async fn handle(call: &Call, mut request: Self) -> Response {
        let loggers = request.resources.extract_if(.., |it| it.resource_type == BROKER_LOGGER);
        let loggers = Vec::from_iter(loggers);
        // Levels must change without a controller too: that is when an operator wants more lines.
        let mut response = if request.resources.is_empty() && !loggers.is_empty() {
            Response::default()
        } else {
            forward(call, &request, None).await
        };
        let altered = broker_loggers::alter(&call.shard, &loggers, request.validate_only);
        response.responses.extend(altered);
        response
    }
}
