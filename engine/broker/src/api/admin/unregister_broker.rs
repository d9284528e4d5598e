//! UnregisterBroker.

use std::ops::RangeInclusive;

use skidway_controller::{Controller, admin};
use skidway_metadata::Draft;
use skidway_protocol::messages::{
    UnregisterBrokerRequest as Request, UnregisterBrokerResponse as Response,
};
use skidway_records::NodeId;

use super::failure::Failure;
use super::forward::{Change, forward};
use crate::api::{Api, Call};

pub(super) struct UnregisterBroker;

impl Api for UnregisterBroker {
    type Request = Request;

    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(call: &Call, request: Request) -> Response {
        forward::<Self>(call, &request, None).await
    }
}

impl Change for UnregisterBroker {
    fn items(_: &Request) -> usize {
        1
    }

    fn decide(controller: &mut Controller, draft: &mut Draft, request: &Request) -> Response {
        match admin::unregister_broker(controller, draft, NodeId(request.broker_id.0)) {
            Ok(()) => Response::default().with_error_message(None),
            Err(refused) => Self::fail(request, &refused.into()),
        }
    }

    fn fail(_: &Request, failure: &Failure) -> Response {
        Response::default()
            .with_error_code(failure.code)
            .with_error_message(failure.message.clone())
    }
}
