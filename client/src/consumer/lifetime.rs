//! Starting a consumer's tasks, and ending them in good order.

use std::sync::Arc;

use super::group::{Classic, Protocol, Reconciling, Seat};
use super::state::Shared;
use super::{GroupProtocol, commits, race, reading};
use crate::{Error, ErrorKind, Result};

/// The handles' share of a consumer. When the last goes, it begins to close.
pub(super) struct Owner(pub(super) Arc<Shared>);

impl Owner {
    pub(super) fn start(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        let share = || Arc::clone(&shared);
        shared.client.spawn(reading::run(share()));
        shared.client.spawn(live(Finisher(share())));
        if shared.options.group.is_some() {
            shared.client.spawn(commits::send_queued(share()));
        }
        if let Some(interval) = shared.options.auto_commit {
            shared
                .client
                .spawn(commits::commit_every(share(), interval));
        }
        Self(shared)
    }

    /// With `is_processed`, the records of the last poll count as processed too.
    pub(super) fn begin_closing(&self, is_processed: bool) {
        self.0.update(|state| {
            if is_processed && !state.is_closing {
                state.assignment.begin_poll();
            }
            state.is_closing = true;
            state.ended = Some(Error::closed());
            state.assignment.edit_all(|_, cursor| cursor.freeze());
        });
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.begin_closing(false);
    }
}

/// Stops the client and releases all who wait, even if the executor drops the tasks unfinished.
struct Finisher(Arc<Shared>);

impl Drop for Finisher {
    fn drop(&mut self) {
        self.0.client.stop();
        self.0.update(|state| {
            state.ended = Some(Error::closed());
            state.closed.get_or_insert(Err(Error::closed()));
            state.commits.refuse_all(&Error::closed());
        });
    }
}

async fn live(finisher: Finisher) {
    let shared = &finisher.0;
    let seat = (shared.options.group.as_ref()).map(|group| Seat::new(shared, group));
    let outcome = match (&seat, shared.options.protocol) {
        (None, _) => wind_up(shared).await,
        (Some(seat), GroupProtocol::Classic) => {
            live_in(shared, seat, Classic::new(seat.clone())).await
        }
        (Some(seat), GroupProtocol::Consumer) => {
            live_in(shared, seat, Reconciling::new(seat.clone())).await
        }
    };
    shared.lock().closed = Some(outcome);
}

/// The member goes on with its heartbeats until its last commit is through.
async fn live_in(shared: &Shared, seat: &Seat, mut protocol: impl Protocol) -> Result<()> {
    let keeping = async { match seat.keep(&mut protocol).await {} };
    let outcome = race(wind_up(shared), keeping).await;
    seat.leave(&mut protocol).await;
    outcome
}

/// Waits to be closed, and then for the last commits.
async fn wind_up(shared: &Shared) -> Result<()> {
    shared.until(|state| state.is_closing).await;
    let (client, is_automatic) = (&shared.client, shared.options.auto_commit.is_some());
    let (last, flushed) = shared.update(|state| {
        let last = state.commit_processed(|_| is_automatic);
        (last, state.commits.flushed())
    });
    let committed = async {
        flushed.await;
        last.await
    };
    let limit = client.settings().request_timeout;
    let outcome = client.before(client.now() + limit, committed).await;
    outcome.unwrap_or_else(|| {
        let why = format!("closing: the last commit was not answered within {limit:?}");
        Err(Error::new(ErrorKind::TimedOut, why))
    })
}
