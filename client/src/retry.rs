//! Trying again, with growing pauses, until a deadline.

use std::time::Duration;

use crate::client::Client;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// The attempts at one operation. Call [`after`](Self::after) with each failure.
pub(crate) struct Retry {
    client: Client,
    limit: Duration,
    deadline: Instant,
    failures: u32,
    fail_if_unreachable: bool,
    /// When the last attempt that reached a broker ended, or else when the first began.
    reached: Instant,
}

impl Client {
    pub(crate) fn retry(&self, limit: Duration) -> Retry {
        let now = self.now();
        Retry {
            client: self.clone(),
            limit,
            deadline: now + limit,
            failures: 0,
            fail_if_unreachable: false,
            reached: now,
        }
    }

    /// The pause after this many failures in a row, at least one. It has 20% of jitter either way,
    /// so that clients which failed together do not retry together.
    pub(crate) fn backoff(&self, failures: u32) -> Duration {
        let settings = self.settings();
        let factor = 1 << failures.saturating_sub(1).min(20);
        let longest = settings.retry_backoff_max.max(settings.retry_backoff);
        let pause = settings.retry_backoff.saturating_mul(factor).min(longest);
        (pause / 100).saturating_mul(80 + (self.random() % 41) as u32)
    }
}

impl Retry {
    /// Also gives up once no broker could be reached for `connect_timeout`.
    pub(crate) fn fail_if_unreachable(mut self) -> Self {
        self.fail_if_unreachable = true;
        self
    }

    /// Pauses if another attempt is worth making, and otherwise returns the error to report.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        let now = self.client.now();
        if error.kind() != ErrorKind::Unreachable {
            self.reached = now;
        } else if self.fail_if_unreachable
            && now - self.reached >= self.client.settings().connect_timeout
        {
            return Err(error);
        }
        if now >= self.deadline {
            let error = error.context(format_args!("gave up after {:?}", self.limit));
            return Err(error.with_kind(ErrorKind::TimedOut));
        }
        tracing::debug!(%error, "retrying");
        self.failures = self.failures.saturating_add(1);
        let next = now + self.client.backoff(self.failures);
        self.client.sleep_until(next.min(self.deadline)).await;
        if self.client.is_stopped() { Err(Error::closed()) } else { Ok(()) }
    }
}
