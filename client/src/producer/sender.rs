//! The task that turns queued batches into requests, and replies into receipts.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Shared;
use super::channel::{CompressionBuffers, ProduceChannel};
use super::dispatch::FollowUp;
use super::state::{ProducerState, QueueId};
use super::topic::Topic;
use super::transaction::Phase;
use crate::Error;
use crate::cluster::Metadata;
use crate::runtime::Sleep;
use crate::sync::lock;
use crate::time::Instant;

/// Ends once the producer has closed. However it ends, it stops the client and fails what is left.
pub(super) struct Sender {
    shared: Arc<Shared>,
    metadata: Arc<Metadata>,
    /// In order of route.
    channels: Vec<ProduceChannel>,
    served: Vec<QueueId>,
    buffers: CompressionBuffers,
    timer: Sleep,
    /// When closing stops waiting for the transaction to end.
    abort_deadline: Option<Instant>,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            metadata: shared.client.metadata(),
            channels: Vec::new(),
            served: Vec::new(),
            buffers: CompressionBuffers::default(),
            timer: shared.client.sleep_until(Instant::NEVER),
            abort_deadline: None,
            shared,
        }
    }

    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Shared,
        state: &mut ProducerState,
        now: Instant,
    ) {
        let Shared { client, config, .. } = shared;
        while let Poll::Ready(metadata) = client.poll_metadata(cx, self.metadata.version) {
            state.update(&metadata, now, config, |topic| client.unwatch(topic));
            self.metadata = metadata;
        }
        for channel in &mut self.channels {
            channel.receive(cx, config, |queue_id, in_flight, outcome| {
                if let (Some(transaction), Err(_)) = (&mut state.transaction, &outcome) {
                    transaction.in_doubt = true;
                }
                let queue = &mut state.topics[queue_id.topic].queues[queue_id.partition];
                if queue.answer(in_flight, outcome, config, &mut state.tracker)
                    && queue.retry_at <= now
                {
                    queue.failed_attempts = queue.failed_attempts.saturating_add(1);
                    queue.retry_at = now + client.backoff(queue.failed_attempts);
                    client.refresh();
                }
            });
        }
    }

    /// Loads the channels with one batch from each queue that has one due.
    fn load(
        &mut self,
        shared: &Shared,
        state: &mut ProducerState,
        now: Instant,
        follow_up: &mut FollowUp,
    ) {
        let (config, channels) = (&shared.config, &mut self.channels);
        let take = |queue_id: QueueId, topic: &mut Topic, route, size| {
            let found = channels.binary_search_by_key(&route, |channel| channel.route);
            let index = found.unwrap_or_else(|index| {
                channels.insert(index, ProduceChannel::new(route));
                index
            });
            let channel = &mut channels[index];
            channel.wanted = true;
            let queue = &mut topic.queues[queue_id.partition];
            let in_flight = channel.has_room(size, config).then(|| queue.take_next()).flatten();
            let loaded = in_flight
                .map(|in_flight| channel.load(queue_id, topic.name.clone(), in_flight, size));
            loaded.is_some()
        };
        state.offer(now, config, follow_up, &mut self.served, take);
    }

    /// Returns whether any attempt to connect has ended.
    fn connect(
        &mut self,
        cx: &Context<'_>,
        shared: &Shared,
        state: &mut ProducerState,
        now: Instant,
    ) -> bool {
        let mut ended = false;
        for channel in &mut self.channels {
            let attempt = channel.poll_connect(cx, &shared.client);
            ended |= attempt.is_ready();
            if let Poll::Ready(Err(error)) = attempt {
                state.unreachable(channel.route, &error, now + shared.client.backoff(1) / 2);
                shared.client.refresh();
            }
        }
        ended
    }

    /// The time at which a closing producer must stop, even if records are left.
    fn end(&mut self, state: &ProducerState, now: Instant) -> Instant {
        let Some(deadline) = state.closing else {
            return Instant::NEVER;
        };
        let ending = state.transaction.as_ref().is_some_and(|it| it.phase != Phase::Between);
        if state.fatal.is_some() || (state.is_drained() && !ending) {
            return now;
        }
        if !state.is_drained() {
            return deadline;
        }
        let timeout = self.shared.client.settings().request_timeout;
        deadline.min(*self.abort_deadline.get_or_insert(now + timeout))
    }
}

impl Future for Sender {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let shared = &*this.shared.clone();
        let Shared { client, config, .. } = shared;
        while !client.is_stopped() {
            let now = client.now();
            let mut state = lock(&shared.state);
            state.bytes_queued = 0;
            state.sender.add(cx);
            this.receive(cx, shared, &mut state, now);
            let mut follow_up = state.expire(now, &this.metadata, config);
            let end = this.end(&state, now);
            if end <= now {
                break;
            }
            this.load(shared, &mut state, now, &mut follow_up);
            let mut busy = this.connect(cx, shared, &mut state, now);
            for channel in &mut this.channels {
                channel.watch(now, &mut follow_up, |it| {
                    state.topics[it.topic].queues[it.partition].route()
                });
            }
            let transaction_v2 = state.identity.transaction_v2;
            if state.transaction.is_some() {
                state.coordinator.wake();
            }
            drop(state);

            // The lock is released, so other threads can send during compression and copying.
            for channel in &mut this.channels {
                busy |= channel.send(config, client, transaction_v2, &mut this.buffers);
            }
            if follow_up.needs_metadata {
                client.refresh();
            }
            if busy {
                continue;
            }
            this.timer.reset(follow_up.deadline.min(end));
            if Pin::new(&mut this.timer).poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.client.stop();
        let mut state = lock(&self.shared.state);
        state.stopped = true;
        state.halt(Error::closed());
    }
}
