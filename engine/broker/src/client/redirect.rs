//! Getting a client away from a node whose metadata cannot be trusted.
//!
//! Stock clients ask for metadata on a connection that they have, and ask again there if the answer
//! names no leader. Only the end of that connection makes them try another node.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::Instant;

/// A client that is not content asks again within a second. One that is waits minutes.
const SOON: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct MetadataRedirect {
    doubtful_answer_at: Cell<Option<Instant>>,
    must_leave: Cell<bool>,
}

impl MetadataRedirect {
    /// Notes that the client is told who leads by a node that may be wrong.
    pub(crate) fn on_doubtful_answer(&self, now: Instant) {
        let earlier = self.doubtful_answer_at.replace(Some(now));
        if earlier.is_some_and(|then| now - then < SOON) {
            self.must_leave.set(true);
        }
    }

    /// Whether to close the connection once its replies are sent.
    pub(crate) fn must_leave(&self) -> bool {
        self.must_leave.get()
    }
}
