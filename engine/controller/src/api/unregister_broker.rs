//! UnregisterBroker.

use std::ops::RangeInclusive;

use skidway_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use skidway_records::NodeId;

use super::failure::Failure;
use super::request::AdminRequest;
use crate::admin::{self, AdminContext};

impl AdminRequest for UnregisterBrokerRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=0;

    fn items(&self) -> usize {
        1
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        match admin::unregister_broker(cx, NodeId(self.broker_id.0)) {
            Ok(()) => UnregisterBrokerResponse::default().with_error_message(None),
            Err(refused) => self.fail(&refused.into()),
        }
    }

    fn fail(&self, failure: &Failure) -> Self::Response {
        UnregisterBrokerResponse::default()
            .with_error_code(failure.code)
            .with_error_message(failure.message.clone())
    }
}
