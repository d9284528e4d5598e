//! Keeping the fetches that are under way within the node's memory for them.

use std::time::Duration;

use skidway_host::{Charge, Instant};
use skidway_replica::{DelayedRead, ReadLimits};
use skidway_shard::ShardEnv;

use super::session::FetchContext;
use crate::api::handler::Call;

/// The estimated memory of a fetch's future and timer, in bytes.
const FETCH_WEIGHT: usize = 1536;

/// The longest that a fetch is held up for want of that memory. It is stock consumers' `max_wait_ms`.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Fetches that do not wait free their memory within milliseconds, on any shard.
const RETRY: Duration = Duration::from_millis(10);

/// Holds up a fetch that is not yet decoded. The pause is limited, because those that have the
/// memory may be waiting for a disk that hangs.
pub(super) async fn await_room(env: &ShardEnv) {
    let end = env.host.now() + LONGEST_PAUSE;
    while !env.reply_memory.admits_fetch() && env.host.now() < end {
        env.host.sleep(RETRY).await;
    }
}

/// Charges a fetch. If there is no room for it to wait, this changes its `limits` so that it reads
/// at once, and gives the time until which to hold back an empty reply.
pub(super) fn admit(
    call: &Call,
    context: &FetchContext,
    limits: &mut ReadLimits,
) -> (Charge, Option<Instant>) {
    let env = &call.shard.env;
    let weight = FETCH_WEIGHT
        + call.request.frame().len()
        + context.size_outside_session()
        + DelayedRead::weight(context.entries().len());
    let mut pause = None;
    if limits.min_bytes > 0 && !env.reply_memory.lets_fetch_wait(weight) {
        let now = env.host.now();
        pause = Some(limits.deadline.min(now + LONGEST_PAUSE));
        (limits.min_bytes, limits.deadline) = (0, now);
    }
    (env.reply_memory.charge_fetch(weight), pause)
}
