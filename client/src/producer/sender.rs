//! The task that turns queued batches into requests, and replies into receipts.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Shared;
use super::dispatch::Outlook;
use super::outlet::{Outlet, Press};
use super::state::{Place, State};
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
    outlets: Vec<Outlet>,
    served: Vec<Place>,
    press: Press,
    timer: Sleep,
    /// When closing stops waiting for the transaction to end.
    last_call: Option<Instant>,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            metadata: shared.client.metadata(),
            outlets: Vec::new(),
            served: Vec::new(),
            press: Press::default(),
            timer: shared.client.sleep_until(Instant::NEVER),
            last_call: None,
            shared,
        }
    }

    fn receive(&mut self, cx: &mut Context<'_>, shared: &Shared, state: &mut State, now: Instant) {
        let Shared { client, config, .. } = shared;
        while let Poll::Ready(metadata) = client.poll_metadata(cx, self.metadata.version) {
            state.update(&metadata, now, config, |topic| client.unwatch(topic));
            self.metadata = metadata;
        }
        for outlet in &mut self.outlets {
            outlet.receive(cx, config, |place, loan, outcome| {
                if let (Some(transaction), Err(_)) = (&mut state.transaction, &outcome) {
                    transaction.frayed = true;
                }
                let queue = &mut state.topics[place.topic].queues[place.partition];
                if queue.answer(loan, outcome, config, &mut state.ledger) && queue.retry_at <= now {
                    queue.setbacks = queue.setbacks.saturating_add(1);
                    queue.retry_at = now + client.backoff(queue.setbacks);
                    client.refresh();
                }
            });
        }
    }

    /// Loads the outlets with one batch from each queue that has one due.
    fn load(&mut self, shared: &Shared, state: &mut State, now: Instant, outlook: &mut Outlook) {
        let (config, outlets) = (&shared.config, &mut self.outlets);
        state.offer(
            now,
            config,
            outlook,
            &mut self.served,
            |place, topic, route, size| {
                let found = outlets.binary_search_by_key(&route, |outlet| outlet.route);
                let index = found.unwrap_or_else(|index| {
                    outlets.insert(index, Outlet::new(route));
                    index
                });
                let outlet = &mut outlets[index];
                outlet.wanted = true;
                let queue = &mut topic.queues[place.partition];
                let loan = outlet
                    .has_room(size, config)
                    .then(|| queue.lend())
                    .flatten();
                let loaded = loan.map(|loan| outlet.load(place, topic.name.clone(), loan, size));
                loaded.is_some()
            },
        );
    }

    /// Returns whether any attempt to connect has ended.
    fn connect(
        &mut self,
        cx: &Context<'_>,
        shared: &Shared,
        state: &mut State,
        now: Instant,
    ) -> bool {
        let mut ended = false;
        for outlet in &mut self.outlets {
            let attempt = outlet.poll_connect(cx, &shared.client);
            ended |= attempt.is_ready();
            if let Poll::Ready(Err(error)) = attempt {
                state.unreachable(outlet.route, &error, now + shared.client.backoff(1) / 2);
                shared.client.refresh();
            }
        }
        ended
    }

    /// When a producer that is closing must stop, whatever is left.
    fn end(&mut self, state: &State, now: Instant) -> Instant {
        let Some(deadline) = state.closing else {
            return Instant::NEVER;
        };
        let ending = (state.transaction.as_ref()).is_some_and(|it| it.phase != Phase::Between);
        if state.fatal.is_some() || (state.is_drained() && !ending) {
            return now;
        }
        if !state.is_drained() {
            return deadline;
        }
        let patience = self.shared.client.settings().request_timeout;
        deadline.min(*self.last_call.get_or_insert(now + patience))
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
            state.unseen = 0;
            state.sender.add(cx);
            this.receive(cx, shared, &mut state, now);
            let mut outlook = state.expire(now, &this.metadata, config);
            let end = this.end(&state, now);
            if end <= now {
                break;
            }
            this.load(shared, &mut state, now, &mut outlook);
            let mut busy = this.connect(cx, shared, &mut state, now);
            for outlet in &mut this.outlets {
                outlet.watch(now, &mut outlook, |it| {
                    state.topics[it.topic].queues[it.partition].route()
                });
            }
            let second_generation = state.identity.second_generation;
            if state.transaction.is_some() {
                state.coordinator.wake();
            }
            drop(state);

            // Compressing and copying keep no other thread from sending.
            for outlet in &mut this.outlets {
                busy |= outlet.send(config, client, second_generation, &mut this.press);
            }
            if outlook.needs_metadata {
                client.refresh();
            }
            if busy {
                continue;
            }
            this.timer.reset(outlook.deadline.min(end));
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
