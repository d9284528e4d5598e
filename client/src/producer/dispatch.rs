//! The rules for sending: which batches have expired, and which may be sent.

use std::mem;

use super::builder::Config;
use super::queue::PartitionQueue;
use super::state::{ProducerState, QueueId};
use super::topic::Topic;
use super::transaction::Transaction;
use crate::cluster::Metadata;
use crate::network::Route;
use crate::time::Instant;
use crate::{Error, ErrorKind};

/// What the sender must do after a pass over the queues, besides sending.
pub(super) struct FollowUp {
    /// When to make the next pass, if nothing happens before.
    pub(super) deadline: Instant,
    pub(super) needs_metadata: bool,
}

impl FollowUp {
    pub(super) fn at(&mut self, deadline: Instant) {
        self.deadline = self.deadline.min(deadline);
    }
}

impl ProducerState {
    /// Applies new metadata, and calls `forget` for each topic that no longer needs to be watched.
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
            topic.update(metadata, now, config, &mut self.tracker);
            if topic.is_dormant(now) {
                topic.unwatch();
                forget(&topic.name);
            }
            for partition in 0..topic.queues.len() {
                if !self.topics[index].queues[partition].is_idle() {
                    self.list(index, partition);
                }
            }
        }
    }

    /// Fails the batches that have timed out, or whose transaction cannot commit.
    pub(super) fn expire(
        &mut self,
        now: Instant,
        metadata: &Metadata,
        config: &Config,
    ) -> FollowUp {
        let mut follow_up = FollowUp { deadline: Instant::NEVER, needs_metadata: false };
        let general = self.identity.last_error.as_ref();
        let general = general.or(metadata.failure.as_ref());
        let mut expiry_error = |topic: &Topic, queue: Option<&PartitionQueue>, created_at| {
            let (deadline, error) = topic.deadline(created_at, config);
            follow_up.needs_metadata |= queue.is_none_or(|queue| queue.route().is_none());
            if now < deadline {
                follow_up.at(deadline);
                return None;
            }
            let timeout = || timed_out(topic, queue, general, config);
            Some(error.cloned().unwrap_or_else(timeout))
        };
        for &index in &self.holding {
            let topic = &mut self.topics[index];
            let created_at = topic.held.as_ref().map(|(batch, _)| batch.creation.time);
            if let Some(error) =
                created_at.and_then(|created_at| expiry_error(topic, None, created_at))
                && let Some((batch, _)) = topic.held.take()
            {
                self.tracker.settle(batch, Err(error));
            }
        }
        for queue_id in &self.active {
            let topic = &mut self.topics[queue_id.topic];
            topic.last_used = now;
            while let queue = &topic.queues[queue_id.partition]
                && let Some(oldest) = queue.oldest()
                && let Some(error) = expiry_error(topic, Some(queue), oldest.creation.time)
            {
                topic.queues[queue_id.partition].fail_oldest(error, &mut self.tracker);
            }
            topic.queues[queue_id.partition].recover_sequence(&mut self.tracker);
        }
        self.update_transaction();
        self.holding.retain(|&it| self.topics[it].held.is_some());
        self.active.retain(|queue_id| {
            let queue = &mut self.topics[queue_id.topic].queues[queue_id.partition];
            queue.listed = !queue.is_idle();
            queue.listed
        });
        follow_up
    }

    fn update_transaction(&mut self) {
        let failure = self.tracker.unreported.take();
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
        let Some(abort_reason) = self.transaction.as_ref().and_then(Transaction::abort_reason)
        else {
            return;
        };
        for &index in &self.holding {
            if let Some((batch, _)) = self.topics[index].held.take() {
                self.tracker.settle(batch, Err(abort_reason.clone()));
            }
        }
        for queue_id in &self.active {
            let queue = &mut self.topics[queue_id.topic].queues[queue_id.partition];
            queue.fail_unsent(&abort_reason, &mut self.tracker);
        }
        if let (Some(transaction), Some(_)) =
            (&mut self.transaction, self.tracker.unreported.take())
        {
            transaction.in_doubt = true;
        }
    }

    /// Offers `take` each queue that has a batch to send, with its route and the batch's size.
    /// Queues that it takes from move to the end of `active`, for fairness.
    pub(super) fn offer(
        &mut self,
        now: Instant,
        config: &Config,
        follow_up: &mut FollowUp,
        served: &mut Vec<QueueId>,
        mut take: impl FnMut(QueueId, &mut Topic, Route, usize) -> bool,
    ) {
        let must_add_partitions = self.transaction.is_some() && !self.identity.transaction_v2;
        let mut active = mem::take(&mut self.active);
        active.retain(|&queue_id| {
            let flushed_below = self.flushed_below;
            let queue = self.queue(queue_id);
            let (Some(route), Some(batch)) = (queue.route(), queue.next(config)) else {
                return true;
            };
            let due = match batch.full || batch.creation.serial < flushed_below {
                true => queue.retry_at,
                false if config.linger.is_zero() => queue.retry_at,
                false => queue.retry_at.max(batch.creation.time + config.linger),
            };
            let size = batch.size;
            if now < due {
                follow_up.at(due);
                return true;
            }
            if (must_add_partitions && !queue.in_transaction)
                || (config.idempotent && !self.ensure_producer(queue_id))
            {
                return true;
            }
            let taken = take(queue_id, &mut self.topics[queue_id.topic], route, size);
            served.extend(taken.then_some(queue_id));
            !taken
        });
        if let (Some(transaction), false) = (&mut self.transaction, served.is_empty()) {
            transaction.announced = true;
        }
        active.append(served);
        self.active = active;
    }

    /// Gives a queue the current producer id if it has none. Returns whether it now has one.
    fn ensure_producer(&mut self, queue_id: QueueId) -> bool {
        let current = self.identity.producer;
        let queue = self.queue(queue_id);
        if !queue.lacks_producer() {
            return true;
        }
        if current.is_some() && current.map(|it| it.id) == queue.exhausted {
            self.identity.producer = None;
            self.coordinator.wake();
            return false;
        }
        queue.restart_sequence(current);
        current.is_some()
    }

    /// No connection could be made for `route`.
    pub(super) fn unreachable(&mut self, route: Route, error: &Error, retry_at: Instant) {
        for queue_id in &self.active {
            let queue = &mut self.topics[queue_id.topic].queues[queue_id.partition];
            if queue.route() == Some(route) {
                (queue.last_error, queue.retry_at) = (Some(error.clone()), retry_at);
                if !error.is_retriable() {
                    queue.fail_unsent(error, &mut self.tracker);
                }
            }
        }
    }
}

#[cold]
fn timed_out(
    topic: &Topic,
    queue: Option<&PartitionQueue>,
    general: Option<&Error>,
    config: &Config,
) -> Error {
    let metadata_error = topic.metadata_error.as_ref().map(|(error, _)| error);
    let last_error = queue.and_then(|queue| queue.last_error.as_ref());
    let cause = last_error.or(metadata_error).or(general).cloned().unwrap_or_else(|| {
        let cause = match queue.map(PartitionQueue::route) {
            None => "no broker has described the topic",
            Some(None) => "the partition has no leader",
            Some(Some(_)) => "the leader has not answered",
        };
        Error::new(ErrorKind::TimedOut, cause)
    });
    let (name, limit) = (&topic.name, config.delivery_timeout);
    let error = cause.context(format_args!("no acknowledgement from {name:?} within {limit:?}"));
    error.with_kind(ErrorKind::TimedOut)
}
