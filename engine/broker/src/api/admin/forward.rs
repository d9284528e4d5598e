//! Forwarding the authorized part of a change to the active controller.

use std::time::Duration;

use bytes::BytesMut;
use skidway_controller::ControllerError;
use skidway_controller::api::{AdminRequest, Failure, MAX_ITEMS, Origin, too_large};
use skidway_host::Instant;
use skidway_protocol::{LENGTH_SIZE, decode_response, encode_request};

use crate::api::handler::Call;
use crate::shard::Shard;

/// How long to wait for the controller: enough for several elections, and less than clients do.
const TIMEOUT: Duration = Duration::from_secs(10);

/// When to give up on a request whose client waits `timeout_ms`, if it says. That is a little early,
/// so that the client hears the reason.
pub(super) fn deadline(shard: &Shard, timeout_ms: Option<i32>) -> Instant {
    let stated = timeout_ms.and_then(|ms| u64::try_from(ms).ok().filter(|&ms| ms > 0));
    let stated = stated.map(|ms| Duration::from_millis(ms) * 9 / 10);
    shard.env.host.now() + stated.map_or(TIMEOUT, |stated| stated.min(TIMEOUT))
}

/// Has the controller decide the call. Once this returns, this node's image shows the outcome.
pub(super) async fn forward<R: AdminRequest>(
    call: &Call,
    request: &R,
    timeout_ms: Option<i32>,
) -> R::Response {
    if request.items() > MAX_ITEMS {
        return request.fail(&too_large());
    }
    // Not the client's own frame, which may also hold what it has no permission for.
    let mut frame = BytesMut::new();
    let quota = R::THROTTLED_FROM
        .and_then(|_| call.client.mutation_quota(&call.shard.quotas, &call.request));
    let origin = Origin { is_implicit: false, quota }.to_client_id();
    if let Err(error) = encode_request(&mut frame, call.version, 0, origin.as_deref(), request) {
        return request.fail(&Failure::invalid(error.to_string()));
    }
    let frame = frame.freeze().slice(LENGTH_SIZE..);
    let deadline = deadline(&call.shard, timeout_ms);
    let reply = call.shard.env.forward(frame, deadline).await;
    match reply
        .and_then(|reply| decode_response(reply, call.version).or(Err(ControllerError::Malformed)))
    {
        Ok((_, response)) => response,
        Err(error) => request.fail(&error.into()),
    }
}
