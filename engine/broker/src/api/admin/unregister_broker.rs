//! UnregisterBroker.

use std::ops::RangeInclusive;

use skidway_controller::api::AdminRequest;
use skidway_protocol::messages::{
    UnregisterBrokerRequest as Request, UnregisterBrokerResponse as Response,
};
use skidway_security::acl::Operation::Alter;

use super::access::require_cluster;
use super::forward::forward;
use crate::api::access::{Access, Guarded, Verdict};
use crate::api::{Api, Call};

pub(super) struct UnregisterBroker;

impl Api for UnregisterBroker {
    type Request = Request;

    const VERSIONS: RangeInclusive<i16> = Request::SERVED_VERSIONS;

    async fn handle(call: &Call, request: Request) -> Response {
        forward(call, &request, None).await
    }
}

impl Guarded for Request {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }
}
