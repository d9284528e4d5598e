//! Starting a consumer's tasks, and shutting them down in order.

use std::sync::Arc;

use super::group::{Classic, ConsumerProtocol, GroupMember, Protocol};
use super::state::Shared;
use super::{GroupProtocol, commits, race, reading};
use crate::{Error, ErrorKind, Result};

/// Shared by a consumer's handles. Dropping the last starts to close the consumer.
pub(super) struct CloseOnDrop(pub(super) Arc<Shared>);

impl CloseOnDrop {
    pub(super) fn start(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        let share = || Arc::clone(&shared);
        shared.client.spawn(reading::run(share()));
        shared.client.spawn(run_until_closed(StopGuard(share())));
        if shared.options.group.is_some() {
            shared.client.spawn(commits::send_queued(share()));
        }
        if let Some(interval) = shared.options.auto_commit {
            shared.client.spawn(commits::commit_every(share(), interval));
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

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.begin_closing(false);
    }
}

/// Stops the client and wakes every waiter, even if the executor drops the tasks unfinished.
struct StopGuard(Arc<Shared>);

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.0.client.stop();
        self.0.update(|state| {
            state.ended = Some(Error::closed());
            state.closed.get_or_insert(Err(Error::closed()));
            state.commits.refuse_all(&Error::closed());
        });
    }
}

async fn run_until_closed(guard: StopGuard) {
    let shared = &guard.0;
    let member = shared.options.group.as_ref().map(|group| GroupMember::new(shared, group));
    let outcome = match (&member, shared.options.group_protocol) {
        (None, _) => finish_commits(shared).await,
        (Some(member), GroupProtocol::Classic) => {
            run_in_group(shared, member, Classic::new(member.clone())).await
        }
        (Some(member), GroupProtocol::Consumer) => {
            run_in_group(shared, member, ConsumerProtocol::new(member.clone())).await
        }
    };
    shared.lock().closed = Some(outcome);
}

/// The member keeps sending heartbeats until its last commit has ended.
async fn run_in_group(
    shared: &Shared,
    member: &GroupMember,
    mut protocol: impl Protocol,
) -> Result<()> {
    let keeping = async { match member.keep(&mut protocol).await {} };
    let outcome = race(finish_commits(shared), keeping).await;
    member.leave(&mut protocol).await;
    outcome
}

/// Waits to be closed, and then for the last commits.
async fn finish_commits(shared: &Shared) -> Result<()> {
    shared.until(|state| state.is_closing).await;
    let (client, is_automatic) = (&shared.client, shared.options.auto_commit.is_some());
    let (last, flushed) = shared.update(|state| {
        let last = state.commit_processed(|_| is_automatic);
        (last, state.commits.flushed())
    });
    let committed = async {
        flushed.await;
        last.outcome().await
    };
    let limit = client.settings().request_timeout;
    let outcome = client.before(client.now() + limit, committed).await;
    outcome.unwrap_or_else(|| {
        let why = format!("closing: the last commit was not answered within {limit:?}");
        Err(Error::new(ErrorKind::TimedOut, why))
    })
}
