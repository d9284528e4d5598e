//! The rules for letting records out: which batches have expired, and which may be sent.

use std::mem;

use super::builder::Config;
use super::queue::Queue;
use super::state::{Place, State};
use super::topic::Topic;
use super::transaction::Transaction;
use crate::cluster::Metadata;
use crate::network::Route;
use crate::time::Instant;
use crate::{Error, ErrorKind};

/// What a look at the queues calls for, besides sending.
pub(super) struct Outlook {
    /// When to look again, if nothing happens before.
    pub(super) deadline: Instant,
    pub(super) needs_metadata: bool,
}

impl Outlook {
    pub(super) fn at(&mut self, deadline: Instant) {
        self.deadline = self.deadline.min(deadline);
    }
}

impl State {
    /// Takes in new metadata, and tells `forget` of the topics that are no longer worth watching.
    pub(super) fn update(
        &mut self,
        metadata: &Metadata,
        now: Instant,
        config: &Config,
        mut forget: impl FnMut(&str),
    ) {
        for index in 0..self.topics.len() {
            let topic = &mut self.topics[index];
            if !topic.watched {
                continue;
            }
            topic.update(metadata, now, config, &mut self.ledger);
            if topic.is_dormant(now) {
                topic.rest();
                forget(&topic.name);
            }
            for partition in 0..topic.queues.len() {
                if !self.topics[index].queues[partition].is_idle() {
                    self.list(index, partition);
                }
            }
        }
    }

    /// Gives up the batches that are out of time, or whose transaction cannot commit.
    pub(super) fn expire(&mut self, now: Instant, metadata: &Metadata, config: &Config) -> Outlook {
        let mut outlook = Outlook {
            deadline: Instant::NEVER,
            needs_metadata: false,
        };
        let general = self.identity.trouble.as_ref().or(metadata.failure.as_ref());
        let mut verdict = |topic: &Topic, queue: Option<&Queue>, born| {
            let (deadline, error) = topic.deadline(born, config);
            outlook.needs_metadata |= queue.is_none_or(|queue| queue.route().is_none());
            if now < deadline {
                outlook.at(deadline);
                return None;
            }
            Some(
                error
                    .cloned()
                    .unwrap_or_else(|| timed_out(topic, queue, general, config)),
            )
        };
        for &index in &self.holding {
            let topic = &mut self.topics[index];
            let born = topic.held.as_ref().map(|(batch, _)| batch.birth.time);
            if let Some(error) = born.and_then(|born| verdict(topic, None, born))
                && let Some((batch, _)) = topic.held.take()
            {
                self.ledger.settle(batch, Err(error));
            }
        }
        for place in &self.active {
            let topic = &mut self.topics[place.topic];
            topic.last_used = now;
            while let queue = &topic.queues[place.partition]
                && let Some(oldest) = queue.oldest()
                && let Some(error) = verdict(topic, Some(queue), oldest.birth.time)
            {
                topic.queues[place.partition].fail_oldest(error, &mut self.ledger);
            }
            topic.queues[place.partition].get_in_step(&mut self.ledger);
        }
        self.tell_transaction();
        self.holding.retain(|&it| self.topics[it].held.is_some());
        self.active.retain(|place| {
            let queue = &mut self.topics[place.topic].queues[place.partition];
            queue.listed = !queue.is_idle();
            queue.listed
        });
        outlook
    }

    fn tell_transaction(&mut self) {
        let failure = self.ledger.unheard.take();
        let Some(transaction) = &mut self.transaction else {
            return;
        };
        match failure {
            Some(error) if error.kind() == ErrorKind::Fenced => return self.halt(error),
            Some(error) => transaction.fail(error),
            None => {}
        }
        if self.closing.is_some() {
            self.abort_if_open();
        }
        let Some(doom) = self.transaction.as_ref().and_then(Transaction::doom) else {
            return;
        };
        for &index in &self.holding {
            if let Some((batch, _)) = self.topics[index].held.take() {
                self.ledger.settle(batch, Err(doom.clone()));
            }
        }
        for place in &self.active {
            let queue = &mut self.topics[place.topic].queues[place.partition];
            queue.fail_unsent(&doom, &mut self.ledger);
        }
        if let (Some(transaction), Some(_)) = (&mut self.transaction, self.ledger.unheard.take()) {
            transaction.frayed = true;
        }
    }

    /// Shows `take` each queue that has a batch to send, with its route and the batch's size.
    /// Those that it takes from go to the back of the line.
    pub(super) fn offer(
        &mut self,
        now: Instant,
        config: &Config,
        outlook: &mut Outlook,
        served: &mut Vec<Place>,
        mut take: impl FnMut(Place, &mut Topic, Route, usize) -> bool,
    ) {
        let must_enlist = self.transaction.is_some() && !self.identity.second_generation;
        let mut active = mem::take(&mut self.active);
        active.retain(|&place| {
            let flushed_below = self.flushed_below;
            let queue = self.queue(place);
            let (Some(route), Some(batch)) = (queue.route(), queue.next(config)) else {
                return true;
            };
            let due = match batch.full || batch.birth.serial < flushed_below {
                true => queue.retry_at,
                false if config.linger.is_zero() => queue.retry_at,
                false => queue.retry_at.max(batch.birth.time + config.linger),
            };
            let size = batch.size;
            if now < due {
                outlook.at(due);
                return true;
            }
            if (must_enlist && !queue.enlisted) || (config.idempotent && !self.equip(place)) {
                return true;
            }
            let taken = take(place, &mut self.topics[place.topic], route, size);
            served.extend(taken.then_some(place));
            !taken
        });
        if let (Some(transaction), false) = (&mut self.transaction, served.is_empty()) {
            transaction.announced = true;
        }
        active.append(served);
        self.active = active;
    }

    /// Gives a queue the producer that it lacks. Returns whether it has one.
    fn equip(&mut self, place: Place) -> bool {
        let current = self.identity.producer;
        let queue = self.queue(place);
        if !queue.lacks_producer() {
            return true;
        }
        if current.is_some() && current.map(|it| it.id) == queue.exhausted {
            self.identity.producer = None;
            self.coordinator.wake();
            return false;
        }
        queue.adopt(current);
        current.is_some()
    }

    /// No connection could be made for `route`.
    pub(super) fn unreachable(&mut self, route: Route, error: &Error, retry_at: Instant) {
        for place in &self.active {
            let queue = &mut self.topics[place.topic].queues[place.partition];
            if queue.route() == Some(route) {
                (queue.trouble, queue.retry_at) = (Some(error.clone()), retry_at);
                if !error.is_retriable() {
                    queue.fail_unsent(error, &mut self.ledger);
                }
            }
        }
    }
}

#[cold]
fn timed_out(
    topic: &Topic,
    queue: Option<&Queue>,
    general: Option<&Error>,
    config: &Config,
) -> Error {
    let absence = topic.absence.as_ref().map(|(error, _)| error);
    let trouble = queue.and_then(|queue| queue.trouble.as_ref());
    let cause = trouble.or(absence).or(general).cloned().unwrap_or_else(|| {
        let cause = match queue.map(Queue::route) {
            None => "no broker has described the topic",
            Some(None) => "the partition has no leader",
            Some(Some(_)) => "the leader has not answered",
        };
        Error::new(ErrorKind::TimedOut, cause)
    });
    let (name, limit) = (&topic.name, config.delivery_timeout);
    let error = cause.context(format_args!(
        "no acknowledgement from {name:?} within {limit:?}"
    ));
    error.with_kind(ErrorKind::TimedOut)
}
