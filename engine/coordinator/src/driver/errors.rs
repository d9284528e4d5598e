//! Which errors only the current coordinator may give.

use skidway_protocol::ResponseError;

/// Whether a client acts on `error` in a way that asking another coordinator would not undo.
pub(crate) fn is_final(error: ResponseError) -> bool {
    use ResponseError::{ConcurrentTransactions, MemberIdRequired, RebalanceInProgress};
    let passes = matches!(error, ConcurrentTransactions | MemberIdRequired | RebalanceInProgress);
    !passes && !error.is_retriable()
}
