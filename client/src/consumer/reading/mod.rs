//! The task that asks the cluster for what each partition needs: a leader, a position, records.

mod fetch;
mod lookup;
mod session;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;

use self::fetch::{FetchPlan, Fetched, Fetcher};
use self::lookup::Lookups;
use super::cursor::{Cursor, Leader, Need};
use super::state::{ConsumerState, Mode, Shared};
use crate::client::Client;
use crate::cluster::Metadata;
use crate::time::Instant;
use crate::{Error, TopicPartition};

struct Reader {
    shared: Arc<Shared>,
    metadata: Arc<Metadata>,
    fetcher: Fetcher,
    fetches: FuturesUnordered<BoxFuture<'static, Fetched>>,
    lookups: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Numbers the rounds of lookups.
    round: u64,
}

pub(super) async fn run(shared: Arc<Shared>) {
    let mut timer = shared.client.sleep_until(Instant::NEVER);
    let mut reader = Reader {
        metadata: Arc::default(),
        fetcher: Fetcher::default(),
        fetches: FuturesUnordered::new(),
        lookups: FuturesUnordered::new(),
        round: 0,
        shared,
    };
    poll_fn(|cx| {
        loop {
            reader.collect(cx);
            let in_flight = reader.fetches.len() + reader.lookups.len();
            timer.reset(reader.ask(cx));
            let asked = reader.fetches.len() + reader.lookups.len() > in_flight;
            if !asked && Pin::new(&mut timer).poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
    })
    .await
}

impl Reader {
    /// Handles the replies that have arrived.
    fn collect(&mut self, cx: &mut Context<'_>) {
        let (shared, client) = (&self.shared, &self.shared.client);
        while let Poll::Ready(metadata) = client.poll_metadata(cx, self.metadata.version) {
            let mut state = shared.lock();
            if let Some(error) = lasting_error(&metadata, &state) {
                state.report(error);
            }
            self.metadata = metadata;
            state
                .assignment
                .edit_all(|partition, cursor| cursor.follow(leader(&self.metadata, partition)));
        }
        while let Poll::Ready(Some(())) = self.lookups.poll_next_unpin(cx) {}
        while let Poll::Ready(Some(fetched)) = self.fetches.poll_next_unpin(cx) {
            self.fetcher.receive(shared, fetched, cx.waker());
        }
    }

    /// Sends the requests that are needed. Returns when to run again.
    fn ask(&mut self, cx: &Context<'_>) -> Instant {
        let (shared, client) = (&self.shared, &self.shared.client);
        let (now, reset) = (client.now(), shared.options.offset_reset);
        self.round += 1;
        let (mut lookups, mut wanted) = (Lookups::new(self.round), FetchPlan::default());
        let mut wake_at = Instant::NEVER;

        let mut state = shared.lock();
        state.reader.add(cx);
        state.assignment.edit_all(|partition, cursor| {
            if !cursor.has_leader() {
                cursor.follow(leader(&self.metadata, partition));
            }
            match cursor.need(now, reset) {
                Some(Need::Fetch(leader, offset)) => wanted.add(partition, cursor, leader, offset),
                Some(Need::Metadata) => {
                    client.refresh();
                    back_off(client, cursor);
                }
                Some(need) => lookups.add(partition, cursor, need),
                None => {}
            }
            wanted.expects_more |= cursor.asking.is_some();
            wake_at = wake_at.min(cursor.backoff_until.unwrap_or(Instant::NEVER));
        });
        self.fetches.extend(self.fetcher.send(shared, &mut state, wanted));
        self.lookups.extend(lookups.send(shared));
        state.announce(now);
        wake_at
    }
}

fn leader(metadata: &Metadata, partition: &TopicPartition) -> Option<Leader> {
    let known = metadata.partition(partition)?;
    let topic_id = metadata.topics.get(partition.topic())?.id;
    Some(Leader { route: known.route()?, epoch: known.epoch, topic_id })
}

/// An error in the metadata that is not retriable, such as a missing permission.
fn lasting_error(metadata: &Metadata, state: &ConsumerState) -> Option<Error> {
    let is_read = |name: &str| match &state.mode {
        Mode::Subscribed(topics) => topics.contains(name),
        _ => state.assignment.partitions().any(|partition| partition.topic() == name),
    };
    let topics = metadata.topics.iter();
    let of_topics = topics.filter_map(|(name, it)| it.error.as_ref().filter(|_| is_read(name)));
    let mut errors = metadata.failure.iter().chain(of_topics);
    errors.find(|error| !error.is_retriable()).cloned()
}

fn back_off(client: &Client, cursor: &mut Cursor) {
    cursor.failures = cursor.failures.saturating_add(1);
    cursor.backoff_until = Some(client.now() + client.backoff(cursor.failures));
}

/// Backs off and retries. An error that is not retriable is reported once the backlog is empty.
fn on_request_error(client: &Client, cursor: &mut Cursor, error: &Error) {
    if error.is_retriable() || !cursor.backlog.is_empty() {
        client.refresh();
        back_off(client, cursor);
    } else {
        cursor.fail(error.clone());
    }
}
