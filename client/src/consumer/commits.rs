//! Commits. They are sent one at a time, so a retry never overtakes a later one.

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::channel::oneshot;
use skidway_protocol::ResponseError;

use super::backlog::Position;
use super::state::{ConsumerState, Mode, Shared, lost};
use super::{MAX_MISSES, Offsets, race, requests};
use crate::{Error, ErrorKind, Result, TopicPartition};

/// The commit that is being sent, and those that wait for it.
#[derive(Default)]
pub(super) struct Commits {
    /// Waiting commits are merged into one, which bounds their memory.
    next: Option<QueuedCommit>,
    /// The callers that wait for the commit being sent. `None` once it has ended or been refused.
    sending: Option<Vec<Outcome>>,
}

type Outcome = oneshot::Sender<Result<()>>;

#[derive(Default)]
struct QueuedCommit {
    offsets: Offsets,
    waiters: Vec<Outcome>,
}

/// The outcome of a commit that has been queued.
pub(super) struct Committing(oneshot::Receiver<Result<()>>);

impl Committing {
    pub(super) fn done(outcome: Result<()>) -> Self {
        let (sender, receiver) = oneshot::channel();
        _ = sender.send(outcome);
        Self(receiver)
    }

    pub(super) fn outcome(self) -> impl Future<Output = Result<()>> + Unpin {
        self.0.unwrap_or_else(|_| Err(Error::closed()))
    }
}

impl Commits {
    /// Queues a commit, which goes on whether or not its outcome is awaited.
    fn add(&mut self, offsets: Offsets) -> Committing {
        if offsets.is_empty() {
            return Committing::done(Ok(()));
        }
        let (sender, outcome) = oneshot::channel();
        let job = self.next.get_or_insert_default();
        job.offsets.extend(offsets);
        job.waiters.retain(|waiter| !waiter.is_canceled());
        job.waiters.push(sender);
        Committing(outcome)
    }

    /// Completes once all commits queued so far have succeeded or failed.
    pub(super) fn flushed(&mut self) -> impl Future<Output = ()> + use<> {
        let (sender, outcome) = oneshot::channel();
        let next = self.next.as_mut().map(|job| &mut job.waiters);
        if let Some(waiters) = next.or(self.sending.as_mut()) {
            waiters.push(sender);
        }
        async { _ = outcome.await }
    }

    pub(super) fn refuse_all(&mut self, why: &Error) {
        self.finish(&Err(why.clone()));
        self.begin();
        self.finish(&Err(why.clone()));
    }

    fn begin(&mut self) -> Option<Offsets> {
        let job = self.next.take()?;
        self.sending = Some(job.waiters);
        Some(job.offsets)
    }

    fn finish(&mut self, outcome: &Result<()>) {
        for waiter in self.sending.take().into_iter().flatten() {
            _ = waiter.send(outcome.clone());
        }
    }
}

impl ConsumerState {
    /// Queues a commit. No later automatic commit moves these offsets back.
    pub(super) fn commit(&mut self, offsets: Offsets) -> Committing {
        for (partition, commit) in &offsets {
            let position = Position { offset: commit.offset, epoch: commit.leader_epoch };
            self.assignment.edit(partition, |cursor| cursor.on_commit_queued(position));
        }
        self.commits.add(offsets)
    }

    /// Queues a commit of what has been processed in the partitions that `wanted` selects.
    pub(super) fn commit_processed(
        &mut self,
        wanted: impl Fn(&TopicPartition) -> bool,
    ) -> Committing {
        let offsets = self.assignment.uncommitted(wanted);
        if self.is_lost && !offsets.is_empty() {
            Committing::done(Err(lost()))
        } else {
            self.commit(offsets)
        }
    }
}

impl Shared {
    /// Waits for the queued commits, so that a query for the group's offsets sees them.
    pub(super) fn earlier_commits(&self) -> impl Future<Output = ()> + use<> {
        self.lock().commits.flushed()
    }
}

/// Sends the commits that are queued.
pub(super) async fn send_queued(shared: Arc<Shared>) {
    loop {
        let offsets = shared.find(|state| state.commits.begin()).await;
        let refused = async {
            shared.until(|state| state.commits.sending.is_none()).await;
            None
        };
        let sent = async { Some(send(&shared, &offsets).await) };
        let Some(outcome) = race(refused, sent).await else {
            continue;
        };
        shared.update(|state| {
            for (partition, commit) in &offsets {
                let next = state.commits.next.as_ref();
                let is_last = next.is_none_or(|job| job.offsets.get(partition).is_none());
                let committed = (outcome.is_ok() && is_last).then_some(commit.offset);
                state.assignment.edit(partition, |cursor| cursor.committed = committed);
            }
            let outcome = outcome.map_err(|error| error.context("committing offsets"));
            state.commits.finish(&outcome);
        });
    }
}

async fn send(shared: &Shared, offsets: &Offsets) -> Result<()> {
    use ResponseError::*;
    let (client, limit) = (&shared.client, shared.options.call_timeout);
    let (mut retry, deadline) = (client.retry(limit), client.now() + limit);
    let mut misses = 0;
    loop {
        let (identity, is_member) = {
            let state = shared.lock();
            let identity = state.identity.clone().ok_or_else(super::no_group)?;
            (identity, matches!(state.mode, Mode::Subscribed(_)))
        };
        let Err(error) = requests::commit(client, &identity, offsets).await else {
            return Ok(());
        };
        match error.response() {
            Some(RebalanceInProgress | IllegalGeneration | StaleMemberEpoch | UnknownMemberId) => {
                if !is_member {
                    let why = "the group has active members, so only a member may commit";
                    return Err(error.context(why).with_kind(ErrorKind::Rebalanced));
                }
                // The member still owns the partitions, unless it has been removed from the group.
                // The group's task will then get a new generation or epoch, or fail this commit.
                if client.now() >= deadline {
                    return Err(error.with_kind(ErrorKind::Rebalanced));
                }
                let renewed = shared.until(|state| state.identity.as_ref() != Some(&identity));
                race(renewed, client.sleep(client.settings().retry_backoff)).await;
            }
            // The topic was probably deleted, and later commits must not wait for it.
            Some(UnknownTopicOrPartition) if misses == MAX_MISSES => return Err(error),
            code => {
                misses += u32::from(code == Some(UnknownTopicOrPartition));
                retry.after(error).await?;
            }
        }
    }
}

/// Commits what has been processed, once per `interval`.
pub(super) async fn commit_every(shared: Arc<Shared>, interval: Duration) {
    loop {
        shared.client.sleep(interval).await;
        if let Err(error) = shared.update(|state| state.commit_processed(|_| true)).outcome().await
        {
            note_failure(&shared, error);
        }
    }
}

/// Nobody awaits an automatic commit, so a poll returns its error, unless a later one may succeed.
pub(super) fn note_failure(shared: &Shared, error: Error) {
    tracing::warn!("an automatic commit failed: {error}");
    let is_member = matches!(shared.lock().mode, Mode::Subscribed(_));
    let is_told = is_member && error.kind() == ErrorKind::Rebalanced;
    if !error.is_retriable() && !is_told {
        shared.update(|state| state.report(error));
    }
}
