//! UnregisterBroker.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{
    UnregisterBrokerRequest as Request, UnregisterBrokerResponse as Response,
};
use skidway_security::acl::Operation::Alter;

use super::access::require_cluster;
use super::forward::forward;
use crate::api::access::{Authorization, Authorize, Authorizer};
use crate::api::handler::{Api, Call};

pub(super) struct UnregisterBroker;

impl Api for UnregisterBroker {
    type Request = Request;

    const VERSIONS: RangeInclusive<i16> = Request::SERVED_VERSIONS;

    async fn handle(call: &Call, request: Request) -> Response {
        forward(call, &request, None).await
    }
}

impl Authorize for Request {
    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }
}
