//! The audit trail: who asked for which administrative change, and what came of it.
//!
//! An API that changes something implements [`Audited`], and sets [`Api::AUDIT`](super::handler::Api)
//! to `Some(audit::begin)`. The route then holds a [`PendingAudit`] from before the request is
//! authorized until its reply is known.

mod changes;
mod cluster;
mod configs;
mod groups;
mod outcome;
mod refusals;
mod security;
mod topics;

use skidway_protocol::ApiRequest;

use self::changes::Changes;
use super::handler::Call;

pub(crate) use self::refusals::RefusalLimit;
pub(super) use self::topics::begin_auto_creation;

/// The `tracing` target of the audit trail's events.
pub const AUDIT_TARGET: &str = "skidway_audit";

/// How many lines are logged before other tasks get a turn.
const LINES_PER_TURN: usize = 128;

/// How an API starts its audit, unless it makes no administrative change.
pub(crate) type Audit<R> =
    Option<fn(&R, &Call) -> Option<PendingAudit<<R as ApiRequest>::Response>>>;

/// A request that can be an administrative change.
pub(crate) trait Audited: ApiRequest<Response: Default> + Clone + 'static {
    /// Whether this one is, and not a trial or a client's daily work.
    fn is_change(&self, _: &Call) -> bool {
        true
    }

    /// Adds all that it asks for, and never a secret. `response` is empty if there was none.
    fn describe(&self, response: &Self::Response, changes: &mut Changes);
}

/// Starts the audit of a request as the client sent it.
pub(crate) fn begin<R: Audited>(request: &R, call: &Call) -> Option<PendingAudit<R::Response>> {
    request.is_change(call).then(|| {
        let request = request.clone();
        PendingAudit::new(call, move |response, changes| request.describe(response, changes))
    })
}

/// Is given the reply, if there is one.
type Describe<T> = Box<dyn FnOnce(Option<&T>, &mut Changes)>;

/// A change that is under way. Dropped without [`finish`](Self::finish), as when its connection
/// breaks, it logs that the outcome is unknown.
pub(crate) struct PendingAudit<T> {
    describe: Option<Describe<T>>,
    changes: Changes,
}

impl<T> PendingAudit<T> {
    fn new(call: &Call, describe: impl FnOnce(&T, &mut Changes) + 'static) -> Self
    where
        T: Default,
    {
        let describe = |response: Option<&T>, changes: &mut Changes| {
            changes.is_answered = response.is_some();
            describe(response.unwrap_or(&T::default()), changes);
        };
        Self { describe: Some(Box::new(describe)), changes: Changes::new(call) }
    }

    /// Logs each change with its outcome in `response`.
    pub(crate) async fn finish(mut self, response: &T) {
        if let Some(describe) = self.describe.take() {
            describe(Some(response), &mut self.changes);
        }
        while self.changes.log(LINES_PER_TURN) {
            self.changes.shard.env.host.system.yield_now().await;
        }
    }
}

impl<T> Drop for PendingAudit<T> {
    fn drop(&mut self) {
        if let Some(describe) = self.describe.take() {
            describe(None, &mut self.changes);
        }
        self.changes.log(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use skidway_protocol::ApiKey::{self, *};

    use crate::api::routes;

    /// What only reads, and what producers and consumers do to their own state.
    const NOT_ADMINISTRATIVE: &[ApiKey] = &[
        AddOffsetsToTxn,
        AddPartitionsToTxn,
        ApiVersions,
        ConsumerGroupDescribe,
        ConsumerGroupHeartbeat,
        EndTxn,
        Fetch,
        FindCoordinator,
        Heartbeat,
        InitProducerId,
        JoinGroup,
        OffsetFetch,
        OffsetForLeaderEpoch,
        SaslAuthenticate,
        SaslHandshake,
        SyncGroup,
        TxnOffsetCommit,
    ];

    #[test]
    fn every_api_is_audited_or_known_to_make_no_administrative_change() {
        for route in routes() {
            let api = ApiKey::try_from(route.key).unwrap();
            let name = format!("{api:?}");
            let is_exempt = name.starts_with("Describe")
                || name.starts_with("List")
                || NOT_ADMINISTRATIVE.contains(&api);
            assert_ne!(route.is_audited, is_exempt, "implement `Audited` for {name}, or list it");
        }
    }
}
