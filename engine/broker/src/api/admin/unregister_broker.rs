//! UnregisterBroker.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{
    UnregisterBrokerRequest as Request, UnregisterBrokerResponse as Response,
};
use skidway_security::acl::Operation::Alter;

use super::access::require_cluster;
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> Response {
        forward(call, &request, None).await
    }
}
