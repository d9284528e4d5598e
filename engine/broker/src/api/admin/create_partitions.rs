//! CreatePartitions.

use std::ops::RangeInclusive;

use skidway_controller::api::{AdminRequest, Failure};
use skidway_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use skidway_security::acl::Operation::Alter;

use super::access::merge;
use super::forward::forward;
use crate::api::access::Resource::Topic;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.topics, Alter, |it| Topic(&it.name));
        let denied = Self::default().with_topics(denied);
        let refusals = denied.fail(&Failure::bare(Topic("").denial()));
        merge::<Self, _>(self.topics.is_empty(), refusals, |it| &mut it.results)
    }

    async fn handle(call: &Call, request: Self) -> CreatePartitionsResponse {
        forward(call, &request, Some(request.timeout_ms)).await
    }
}
