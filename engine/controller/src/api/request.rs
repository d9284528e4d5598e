//! What every admin request that changes the metadata provides.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use skidway_metadata::MetadataDraft;
use skidway_protocol::{
    ApiRequest, LENGTH_SIZE, Request, ResponseError, ThrottleTime, encode_response,
};

use super::failure::Failure;
use super::origin::Origin;
use crate::Controller;
use crate::admin::AdminContext;
use crate::rules::MutationAllowance;

/// The controller does nothing else while it decides a request, so each must be short.
pub const MAX_ITEMS: usize = 10_000;

/// A request that the active controller decides.
pub trait AdminRequest: ApiRequest<Response: ThrottleTime> {
    /// The versions that are served.
    const SERVED_VERSIONS: RangeInclusive<i16>;

    /// If it counts against `controller_mutation_rate`: the first version whose clients know that it
    /// may be refused for that.
    const THROTTLED_FROM: Option<i16> = None;

    /// How many topics, partitions or resources it names.
    fn items(&self) -> usize;

    /// Whether the client only asks what would happen.
    fn is_trial(&self) -> bool {
        false
    }

    /// Adds the records that carry it out to the draft, and gives the reply.
    fn decide(&self, cx: &mut AdminContext) -> Self::Response;

    /// As [`decide`](Self::decide), for a client that has only this `allowance`.
    fn decide_within(
        &self,
        cx: &mut AdminContext,
        _allowance: &mut MutationAllowance,
    ) -> Self::Response {
        self.decide(cx)
    }

    /// Decides a request whose [`Origin`] is implicit.
    fn decide_implicit(
        &self,
        cx: &mut AdminContext,
        allowance: &mut MutationAllowance,
    ) -> Self::Response {
        self.decide_within(cx, allowance)
    }

    /// The reply in which everything that it names has failed.
    fn fail(&self, failure: &Failure) -> Self::Response;
}

/// The refusal of a request with more than [`MAX_ITEMS`].
pub fn too_large() -> Failure {
    let message = format!("One request changes at most {MAX_ITEMS} topics, partitions or brokers.");
    Failure::new(ResponseError::PolicyViolation, message)
}

/// Makes one topic's `change` if the client's quota admits it, and counts the partitions.
pub(super) fn mutate<T>(
    cx: &mut AdminContext,
    allowance: &mut MutationAllowance,
    change: impl FnOnce(&mut AdminContext) -> Result<T, Failure>,
) -> Result<T, Failure> {
    if !allowance.admits() {
        let message = "The client is over its quota controller_mutation_rate.";
        return Err(Failure::new(ResponseError::ThrottlingQuotaExceeded, message));
    }
    let before = cx.draft.image().partition_count();
    let outcome = change(cx);
    allowance.spend(cx.draft.image().partition_count().abs_diff(before));
    outcome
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
    let Origin { is_implicit, quota } = Origin::from_client_id(&forwarded.client_id());
    let mut allowance = match (quota, C::THROTTLED_FROM) {
        (Some(quota), Some(first)) if !request.is_trial() => {
            controller.mutation_quotas.allowance(quota, header.version >= first)
        }
        _ => MutationAllowance::default(),
    };
    let cx = &mut AdminContext { controller, draft: &mut changed };
    let mut response = if is_implicit {
        request.decide_implicit(cx, &mut allowance)
    } else {
        request.decide_within(cx, &mut allowance)
    };
    let wait = controller.mutation_quotas.settle(&allowance);
    if let Some(field) = response.throttle_time_ms() {
        *field = wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX);
    }
    let mut reply = BytesMut::new();
    encode_response(&mut reply, header, &response).ok()?;
    if !request.is_trial() {
        *draft = changed;
    }
    Some(reply.freeze().slice(LENGTH_SIZE..))
}
