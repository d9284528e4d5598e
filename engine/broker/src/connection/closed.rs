//! Why a connection ends, and what is counted and logged then.

use std::io;

use super::Connection;
use crate::error::BadRequest;

#[derive(Debug, thiserror::Error)]
pub(super) enum Closed {
    #[error("the client left")]
    Left,
    #[error("it was idle")]
    Idle,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    BadRequest(#[from] BadRequest),
    #[error("it held memory that others needed, and made no progress")]
    SlowClient,
    #[error("{0}")]
    LoginFailed(String),
    #[error("it did not log in in time")]
    SlowLogin,
    #[error("its user was deleted")]
    UserDeleted,
    #[error("it keeps asking for leaders, and this node is fenced or cut off")]
    SentElsewhere,
    #[error("it moved to shard {0}")]
    Moved(usize),
}

impl Connection {
    /// Adds its last counts to those of its client, unless it goes on elsewhere.
    fn close_stats(&self, closed: &Closed) {
        match closed {
            Closed::Moved(_) => return,
            Closed::BadRequest(BadRequest::Unacknowledged(_)) => {}
            // No reply had an error for it.
            Closed::BadRequest(_) => self.client.stats.count_error(),
            _ => {}
        }
        self.client.close(&self.shard.active_clients.table, self.shard.env.host.now());
    }

    pub(super) fn report(&self, closed: &Closed) {
        self.close_stats(closed);
        let (address, login) = (self.client.address, self.client.login.borrow());
        let metrics = self.shard.env.metrics();
        metrics.connections.subtract(1);
        match closed {
            Closed::BadRequest(_) | Closed::SlowClient => metrics.dropped_connections.add(1),
            Closed::UserDeleted => {}
            Closed::LoginFailed(_) => metrics.failed_logins.add(1),
            _ => return tracing::debug!(%address, %closed, "a client's connection ended"),
        }
        if self.shard.env.log_rate_limit.has_room(self.shard.env.host.now()) {
            let (principal, cause) = (login.principal(), closed.to_string());
            tracing::warn!(%address, %principal, ?cause, "closed a client's connection");
        }
    }
}
