//! What a consumer's handles share with the tasks that read, commit and keep it in its group.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use super::assignment::Assignment;
use super::builder::Options;
use super::commits::Commits;
use super::{Event, Offsets, Seek};
use crate::client::Client;
use crate::sync::{Waiters, lock};
use crate::time::Instant;
use crate::{Error, ErrorKind, GroupMetadata, Result, TopicPartition};

pub(super) type Topics = BTreeSet<Arc<str>>;

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) options: Options,
    state: Mutex<ConsumerState>,
}

/// Who chooses the partitions. Once decided, it cannot change.
#[derive(Clone, PartialEq, Eq, Default)]
pub(super) enum Mode {
    #[default]
    Undecided,
    Assigned,
    Subscribed(Arc<Topics>),
}

/// Whether the program has been told that partitions are revoked or lost.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RevocationNotice {
    Queued,
    /// A poll has returned the event. The next poll shows that the program has handled it.
    Delivered,
}

#[derive(Default)]
pub(super) struct ConsumerState {
    pub(super) mode: Mode,
    pub(super) assignment: Assignment,
    /// Polls return these before any record.
    events: VecDeque<Event>,
    /// An error for the next poll. A later one takes its place.
    last_error: Option<Error>,
    notice: Option<RevocationNotice>,
    /// The last one from the coordinator. It is kept after membership is lost, because the
    /// coordinator refuses a stale identity but might accept a blank one.
    pub(super) identity: Option<GroupMetadata>,
    /// Whether the consumer has lost its partitions, and the program has yet to act on it.
    pub(super) is_lost: bool,
    pub(super) commits: Commits,
    /// Since when the program has been processing an event, or one has been ready for it.
    pub(super) busy_since: Option<Instant>,
    /// Why nothing more can be polled.
    pub(super) ended: Option<Error>,
    pub(super) is_closing: bool,
    /// The result of closing, once it has finished.
    pub(super) closed: Option<Result<()>>,
    pollers: Waiters,
    pub(super) reader: Waiters,
    /// The tasks that wait for anything but records. Fetching does not wake them.
    watchers: Waiters,
}

impl Shared {
    pub(super) fn new(client: Client, options: Options) -> Self {
        let state = Mutex::new(ConsumerState {
            assignment: Assignment::new(options.max_poll_records, options.report_ends),
            identity: options.group.as_ref().map(GroupMetadata::new),
            ..ConsumerState::default()
        });
        Self { client, options, state }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ConsumerState> {
        lock(&self.state)
    }

    /// Changes the state, and wakes the tasks that wait on it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut ConsumerState) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        state.reader.wake();
        state.watchers.wake();
        state.announce(self.client.now());
        result
    }

    /// Waits until `found` returns `Some`. It is called again after each [`update`](Self::update).
    pub(super) async fn find<T>(
        &self,
        mut found: impl FnMut(&mut ConsumerState) -> Option<T>,
    ) -> T {
        poll_fn(|cx| {
            let mut state = self.lock();
            let Some(found) = found(&mut state) else {
                state.watchers.add(cx);
                return Poll::Pending;
            };
            Poll::Ready(found)
        })
        .await
    }

    pub(super) async fn until(&self, holds: impl Fn(&ConsumerState) -> bool) {
        self.find(|state| holds(state).then_some(())).await;
    }

    /// An event is removed only when it is returned, so a poll can be dropped at any time.
    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let now = self.client.now();
        let mut state = self.lock();
        if let Some(error) = &state.ended {
            return Poll::Ready(Err(error.clone()));
        }
        state.acknowledge();
        let polled = state.take(now + self.client.settings().retry_backoff_max);
        state.busy_since = polled.is_some().then_some(now);
        let Some(polled) = polled else {
            state.pollers.add(cx);
            return Poll::Pending;
        };
        Poll::Ready(polled)
    }
}

impl ConsumerState {
    /// Wakes the polls that wait, if there is something for them.
    pub(super) fn announce(&mut self, now: Instant) {
        let has_other =
            !self.events.is_empty() || self.last_error.is_some() || self.ended.is_some();
        if has_other || self.assignment.may_have_pending() {
            self.busy_since.get_or_insert(now);
            self.pollers.wake();
        }
    }

    /// A new poll means that the program has processed everything from earlier polls.
    fn acknowledge(&mut self) {
        self.assignment.begin_poll();
        if self.notice == Some(RevocationNotice::Delivered) {
            (self.notice, self.is_lost) = (None, false);
            self.watchers.wake();
        }
    }

    fn take(&mut self, retry_at: Instant) -> Option<Result<Event>> {
        if let Some(event) = self.events.pop_front() {
            if let Event::Lost(partitions) = &event {
                self.assignment.remove(partitions);
            }
            if let Event::Lost(_) | Event::Revoking(_) = event {
                self.notice = Some(RevocationNotice::Delivered);
            }
            return Some(Ok(event));
        }
        let polled = self.last_error.take().map(Err).or_else(|| self.assignment.take(retry_at));
        if let Some(Err(_)) = polled {
            self.reader.wake();
        }
        polled
    }

    /// Makes the next poll return an error that is not retriable.
    pub(super) fn report(&mut self, error: Error) {
        self.last_error = Some(error);
    }

    pub(super) fn push_event(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    /// The topics subscribed to, if there are any.
    pub(super) fn subscription(&self) -> Option<&Arc<Topics>> {
        match &self.mode {
            Mode::Subscribed(topics) if !topics.is_empty() => Some(topics),
            _ => None,
        }
    }

    /// Adds those of `partitions` that are not yet assigned.
    pub(super) fn gain(&mut self, partitions: &BTreeSet<TopicPartition>) {
        let is_new = |partition: &&TopicPartition| self.assignment.get(partition).is_err();
        let new: Vec<_> = partitions.iter().filter(is_new).cloned().collect();
        for partition in &new {
            self.assignment.add(partition.clone(), Seek::Committed);
        }
        if !new.is_empty() {
            tracing::debug!(partitions = ?new, "assigned");
            self.push_event(Event::Assigned(new));
        }
    }

    /// Stops reading some partitions, and tells the program to finish with them.
    pub(super) fn revoke(&mut self, partitions: &[TopicPartition]) {
        tracing::debug!(?partitions, "revoking");
        for partition in partitions {
            self.assignment.edit(partition, |cursor| cursor.freeze());
        }
        self.push_event(Event::Revoking(partitions.to_vec()));
        self.notice = Some(RevocationNotice::Queued);
    }

    /// Stops reading and committing. Positions stay until the program is told, so that what it
    /// commits meanwhile is refused rather than empty.
    pub(super) fn lose(&mut self) {
        self.assignment.edit_all(|_, cursor| cursor.freeze());
        self.events.retain(|event| !matches!(event, Event::Revoking(_)));
        self.commits.refuse_all(&lost());
        self.is_lost = true;
        let partitions: Vec<_> = self.assignment.partitions().cloned().collect();
        self.notice = Some(RevocationNotice::Delivered);
        if partitions.is_empty() {
            // There is no event to wake a waiting poll, which must still acknowledge the loss.
            self.pollers.wake();
        } else {
            self.push_event(Event::Lost(partitions));
            self.notice = Some(RevocationNotice::Queued);
        }
    }

    /// Whether the program has acted on the last [`revoke`](Self::revoke) or [`lose`](Self::lose).
    pub(super) fn is_acknowledged(&self) -> bool {
        self.notice.is_none()
    }

    /// A member may commit only for the partitions that it owns.
    pub(super) fn check_may_commit(&self, offsets: &Offsets) -> Result<()> {
        if self.is_lost {
            return Err(lost());
        }
        let mut partitions = offsets.iter().map(|(partition, _)| partition);
        match &self.mode {
            Mode::Subscribed(_) => partitions.try_for_each(|partition| {
                let cursor = self.assignment.get(partition).map(drop);
                cursor.map_err(|error| error.with_kind(ErrorKind::Rebalanced))
            }),
            _ => Ok(()),
        }
    }
}

pub(super) fn lost() -> Error {
    let why = "the group removed this consumer, and another member may own its partitions";
    Error::new(ErrorKind::Rebalanced, why)
}
