//! Fetches: one in flight on each connection, for as long as there is room for its reply.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use futures::future::BoxFuture;
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_protocol::messages::{FetchRequest, FetchResponse};
use skidway_protocol::{ResponseError, TopicRef};

use super::on_request_error;
use super::session::{Entries, Entry, Session};
use crate::consumer::backlog::{Aborted, CompletedFetch, ReplyGuard};
use crate::consumer::cursor::{Cursor, Leader};
use crate::consumer::state::{ConsumerState, Shared};
use crate::consumer::{Isolation, OffsetReset};
use crate::network::Route;
use crate::time::millis;
use crate::{Error, Result, TopicPartition};

/// The most unread replies per connection: one for the program to work on, and the next.
const UNREAD_REPLIES: usize = 2;

/// The longest wait for a fetch while other partitions are about to need its connection.
const SHORT_WAIT: Duration = Duration::from_millis(20);

/// What could be fetched now.
#[derive(Default)]
pub(super) struct FetchPlan {
    routes: BTreeMap<Route, RouteFetch>,
    /// Whether some partition is still finding its position.
    pub(super) expects_more: bool,
}

#[derive(Default)]
struct RouteFetch {
    entries: Vec<(TopicPartition, Entry)>,
    /// Whether some partition has not been fetched since it was positioned.
    has_unfetched: bool,
}

#[derive(Default)]
pub(super) struct Fetcher {
    /// A session is `None` while its fetch is in flight.
    sessions: BTreeMap<Route, Option<Session>>,
    unread: Vec<Unread>,
}

/// A reply is one buffer, which is freed only when no partition has records in it.
struct Unread {
    route: Route,
    size: usize,
    guard: Weak<ReplyGuard>,
}

pub(super) struct Fetched {
    route: Route,
    session: Session,
    response: Result<FetchResponse>,
}

impl FetchPlan {
    pub(super) fn add(
        &mut self,
        partition: &TopicPartition,
        cursor: &Cursor,
        leader: Leader,
        offset: i64,
    ) {
        let plan = self.routes.entry(leader.route).or_default();
        plan.entries.push((partition.clone(), Entry { leader, offset, end: None }));
        plan.has_unfetched |= cursor.end.is_none();
    }
}

impl Fetcher {
    /// Starts a fetch on each connection that is free and has room.
    pub(super) fn send(
        &mut self,
        shared: &Arc<Shared>,
        state: &mut ConsumerState,
        wanted: FetchPlan,
    ) -> Vec<BoxFuture<'static, Fetched>> {
        let options = &shared.options;
        self.unread.retain(|reply| reply.guard.strong_count() > 0);
        let unread_bytes: usize = self.unread.iter().map(|reply| reply.size).sum();
        let mut fetches: Vec<BoxFuture<'static, Fetched>> = Vec::new();
        let mut is_held_up = false;
        for (route, plan) in wanted.routes {
            let unread = self.unread.iter().filter(|reply| reply.route == route);
            let has_room = unread.count() < UNREAD_REPLIES && unread_bytes < options.prefetch_bytes;
            is_held_up |= !has_room;
            let slot = self.sessions.entry(route).or_insert_with(|| Some(Session::default()));
            let Some(session) = slot.take_if(|_| has_room) else {
                continue;
            };
            let wait = match (plan.has_unfetched, wanted.expects_more) {
                (true, _) if options.report_ends => Duration::ZERO,
                (_, true) => options.fetch_max_wait.min(SHORT_WAIT),
                _ => options.fetch_max_wait,
            };
            let (shared, entries) = (Arc::clone(shared), plan.entries.into_iter().collect());
            fetches.push(Box::pin(fetch(shared, route, session, entries, wait)));
        }
        // Free the records of paused partitions to make room. They are fetched again later.
        if is_held_up {
            state.assignment.edit_all(|_, cursor| {
                if cursor.paused {
                    cursor.backlog.clear();
                }
            });
        }
        fetches
    }

    /// Gives a reply's records to their partitions. `waker` is woken once they are all gone.
    pub(super) fn receive(&mut self, shared: &Shared, fetched: Fetched, waker: &Waker) {
        let (route, mut session) = (fetched.route, fetched.session);
        match fetched.response {
            Ok(response) => {
                let guard = Arc::new(ReplyGuard(waker.clone()));
                let size = deliver(shared, &mut session, response, &guard);
                self.unread.push(Unread { route, size, guard: Arc::downgrade(&guard) });
            }
            Err(error) => {
                if !(is_about_session(&error) && session.is_incremental()) {
                    let mut state = shared.lock();
                    for (partition, entry) in &session.entries {
                        if_current(&mut state, partition, entry, |cursor| {
                            on_request_error(&shared.client, cursor, &error);
                        });
                    }
                }
                session.restart();
            }
        }
        self.sessions.insert(route, Some(session));
    }
}

async fn fetch(
    shared: Arc<Shared>,
    route: Route,
    mut session: Session,
    entries: Entries,
    wait: Duration,
) -> Fetched {
    let options = &shared.options;
    let has_ids = entries.values().all(|it| !it.leader.topic_id.is_nil());
    let newest = if has_ids { 17 } else { TopicRef::IDS_SINCE - 1 };
    let connection = shared.client.connection(route).await;
    let connection = connection
        .and_then(|connection| Ok((connection.version::<FetchRequest>(4..=newest)?, connection)));
    let response = match connection {
        Ok((version, connection)) => {
            let request = session
                .request(entries, version, options.max_partition_fetch_bytes)
                .with_max_wait_ms(millis(wait))
                .with_min_bytes(options.fetch_min_bytes)
                .with_max_bytes(options.fetch_max_bytes)
                .with_isolation_level(options.isolation as i8);
            connection.send(version, &request, wait).await
        }
        Err(error) => {
            session.entries = entries;
            Err(error)
        }
    };
    let check = |it: FetchResponse| Error::check(it.error_code, None).map(|()| it);
    Fetched { route, session, response: response.and_then(check) }
}

/// Returns the size of the reply's records.
fn deliver(
    shared: &Shared,
    session: &mut Session,
    response: FetchResponse,
    guard: &Arc<ReplyGuard>,
) -> usize {
    use ResponseError::OffsetOutOfRange;
    let options = &shared.options;
    session.answered(response.session_id);
    let mut names = BTreeMap::new();
    for (partition, entry) in session.entries.iter().filter(|_| session.uses_ids()) {
        names.entry(entry.leader.topic_id).or_insert_with(|| Arc::clone(&partition.topic));
    }
    let (mut state, mut size) = (shared.lock(), 0);
    for topic in response.responses {
        let name = names.get(&topic.topic_id).cloned();
        let name = name.unwrap_or_else(|| topic.topic.as_str().into());
        for answer in topic.partitions {
            size += answer.records.as_ref().map_or(0, |records| records.len());
            let partition = TopicPartition::new(Arc::clone(&name), answer.partition_index);
            let Some(entry) = session.entries.get_mut(&partition) else {
                continue;
            };
            let end = match options.isolation {
                Isolation::ReadCommitted => answer.last_stable_offset,
                Isolation::ReadUncommitted => answer.high_watermark,
            };
            entry.end = (answer.error_code == 0 && end >= 0).then_some(end);
            if_current(&mut state, &partition, entry, |cursor| {
                match take(shared, cursor, entry.offset, answer, guard) {
                    Ok(()) => (cursor.failures, cursor.end) = (0, entry.end),
                    Err(error) if error.is(OffsetOutOfRange) && cursor.backlog.is_empty() => {
                        out_of_range(shared, &partition, cursor, entry.offset);
                    }
                    Err(error) => on_request_error(&shared.client, cursor, &error),
                }
            });
        }
    }
    // A partition that the reply leaves out has an unchanged end, which its cursor may not know.
    for (partition, entry) in session.entries.iter().filter(|_| options.report_ends) {
        if_current(&mut state, partition, entry, |it| it.end = entry.end);
    }
    size
}

fn is_about_session(error: &Error) -> bool {
    use ResponseError::*;
    let codes = [FetchSessionIdNotFound, InvalidFetchSessionEpoch, FetchSessionTopicIdError];
    codes.into_iter().any(|code| error.is(code))
}

fn out_of_range(shared: &Shared, partition: &TopicPartition, cursor: &mut Cursor, offset: i64) {
    let reset = shared.options.offset_reset;
    if reset != OffsetReset::Fail {
        tracing::warn!("offset {offset} of {partition} is out of range; resetting to {reset:?}");
    }
    cursor.on_out_of_range(offset, reset);
    // A broker may refuse an offset that it has just listed, so back off to avoid a busy loop.
    super::back_off(&shared.client, cursor);
}

fn take(
    shared: &Shared,
    cursor: &mut Cursor,
    offset: i64,
    answer: PartitionData,
    guard: &Arc<ReplyGuard>,
) -> Result<()> {
    Error::check(answer.error_code, None)?;
    let Some(records) = answer.records.filter(|records| !records.is_empty()) else {
        return Ok(());
    };
    let hides_aborted = shared.options.isolation == Isolation::ReadCommitted;
    let aborted = answer.aborted_transactions.filter(|_| hides_aborted).into_iter().flatten();
    let aborted =
        aborted.map(|it| Aborted { first_offset: it.first_offset, producer_id: it.producer_id.0 });
    cursor.backlog.push(CompletedFetch::new(records, offset, aborted.collect(), guard)?);
    Ok(())
}

/// Changes a cursor, unless its position or leader has changed since `asked` was sent.
fn if_current(
    state: &mut ConsumerState,
    partition: &TopicPartition,
    asked: &Entry,
    change: impl FnOnce(&mut Cursor),
) {
    state.assignment.edit(partition, |cursor| {
        if cursor.awaits_records(asked.leader, asked.offset) {
            change(cursor);
        }
    });
}
