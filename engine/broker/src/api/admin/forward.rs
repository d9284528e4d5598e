//! The way of a change: as its guard left it to the active controller, and its reply back.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_controller::{AskError, Controller};
use skidway_host::Instant;
use skidway_metadata::Draft;
use skidway_protocol::{
    LENGTH_SIZE, Request, ResponseError, decode_response, encode_request, encode_response,
};

use super::failure::Failure;
use crate::api::{Api, Call, ResponseTo};
use crate::shard::Shard;

/// The controller does nothing else while it decides a request, so each must be short.
pub(super) const MAX_ITEMS: usize = 10_000;

/// How long to wait for the controller: enough for several elections, and less than clients do.
const PATIENCE: Duration = Duration::from_secs(10);

/// The client id by which the controller knows a request that a broker made of its own accord.
/// Clients' requests are forwarded with none.
pub(super) const IMPLICIT: &str = "implicit";

/// An API that the active controller decides.
pub(super) trait Change: Api {
    /// How many topics, partitions or resources the request names.
    fn items(request: &Self::Request) -> usize;

    /// Whether the client asks only what would happen.
    fn is_trial(_request: &Self::Request) -> bool {
        false
    }

    fn decide(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &Self::Request,
    ) -> ResponseTo<Self>;

    /// Decides a request that is marked [`IMPLICIT`].
    fn decide_implicit(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &Self::Request,
    ) -> ResponseTo<Self> {
        Self::decide(controller, draft, request)
    }

    /// The reply in which everything that the request names has failed.
    fn fail(request: &Self::Request, failure: &Failure) -> ResponseTo<Self>;
}

/// When to give up on a request whose client waits `timeout_ms`, if it says. That is a little early,
/// so that the client hears the reason.
pub(super) fn deadline(shard: &Shard, timeout_ms: Option<i32>) -> Instant {
    let stated = timeout_ms.and_then(|ms| u64::try_from(ms).ok().filter(|&ms| ms > 0));
    let stated = stated.map(|ms| Duration::from_millis(ms) * 9 / 10);
    shard.host.now() + stated.map_or(PATIENCE, |stated| stated.min(PATIENCE))
}

/// Has the controller decide the call. Once this returns, this node's image shows the outcome.
pub(super) async fn forward<C: Change>(
    call: &Call,
    request: &C::Request,
    timeout_ms: Option<i32>,
) -> ResponseTo<C> {
    if C::items(request) > MAX_ITEMS {
        return C::fail(request, &too_large());
    }
    // Not the client's own frame, which may also hold what it has no permission for.
    let mut frame = BytesMut::new();
    if let Err(error) = encode_request(&mut frame, call.version, 0, None, request) {
        return C::fail(request, &Failure::invalid(error.to_string()));
    }
    let frame = frame.freeze().slice(LENGTH_SIZE..);
    let deadline = deadline(&call.shard, timeout_ms);
    let reply = call.shard.forward(frame, deadline).await;
    match reply.and_then(|reply| decode_response(reply, call.version).or(Err(AskError::Malformed)))
    {
        Ok((_, response)) => response,
        Err(error) => C::fail(request, &error.into()),
    }
}

pub(super) fn too_large() -> Failure {
    let message = format!("One request changes at most {MAX_ITEMS} topics, partitions or brokers.");
    Failure::new(ResponseError::PolicyViolation, message)
}

pub(super) fn decide_as<C: Change>(
    controller: &mut Controller,
    draft: &mut Draft,
    forwarded: &Request,
) -> Option<Bytes> {
    let header = forwarded.header();
    let request = (C::VERSIONS.contains(&header.version)).then(|| forwarded.decode().ok())??;
    let mut changed = draft.clone();
    let response = if forwarded.client_id() == IMPLICIT {
        C::decide_implicit(controller, &mut changed, &request)
    } else {
        C::decide(controller, &mut changed, &request)
    };
    let mut reply = BytesMut::new();
    encode_response(&mut reply, header, &response).ok()?;
    if !C::is_trial(&request) {
        *draft = changed;
    }
    Some(reply.freeze().slice(LENGTH_SIZE..))
}
