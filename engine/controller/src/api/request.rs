//! What every admin request that changes the metadata provides.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use skidway_metadata::MetadataDraft;
use skidway_protocol::{ApiRequest, LENGTH_SIZE, Request, ResponseError, encode_response};

use super::failure::Failure;
use crate::Controller;
use crate::admin::AdminContext;

/// The controller does nothing else while it decides a request, so each must be short.
pub const MAX_ITEMS: usize = 10_000;

/// The client id by which the controller knows a request that a broker made of its own accord.
/// Clients' requests are forwarded with none.
pub const IMPLICIT: &str = "implicit";

/// A request that the active controller decides.
pub trait AdminRequest: ApiRequest {
    /// The versions that are served.
    const SERVED_VERSIONS: RangeInclusive<i16>;

    /// How many topics, partitions or resources it names.
    fn items(&self) -> usize;

    /// Whether the client only asks what would happen.
    fn is_trial(&self) -> bool {
        false
    }

    /// Adds the records that carry it out to the draft, and gives the reply.
    fn decide(&self, cx: &mut AdminContext) -> Self::Response;

    /// Decides a request that is marked [`IMPLICIT`].
    fn decide_implicit(&self, cx: &mut AdminContext) -> Self::Response {
        self.decide(cx)
    }

    /// The reply in which everything that it names has failed.
    fn fail(&self, failure: &Failure) -> Self::Response;
}

/// The refusal of a request with more than [`MAX_ITEMS`].
pub fn too_large() -> Failure {
    let message = format!("One request changes at most {MAX_ITEMS} topics, partitions or brokers.");
    Failure::new(ResponseError::PolicyViolation, message)
}

pub(super) fn decide_as<C: AdminRequest>(
    controller: &mut Controller,
    draft: &mut MetadataDraft,
    forwarded: &Request,
) -> Option<Bytes> {
    let header = forwarded.header();
    let request: C =
        C::SERVED_VERSIONS.contains(&header.version).then(|| forwarded.decode().ok())??;
    let mut changed = draft.clone();
    let cx = &mut AdminContext { controller, draft: &mut changed };
    let is_implicit = forwarded.client_id() == IMPLICIT;
    let response = if is_implicit { request.decide_implicit(cx) } else { request.decide(cx) };
    let mut reply = BytesMut::new();
    encode_response(&mut reply, header, &response).ok()?;
    if !request.is_trial() {
        *draft = changed;
    }
    Some(reply.freeze().slice(LENGTH_SIZE..))
}
