//! The state that a producer's handles and tasks share, and the rules for accepting records.

use std::sync::Arc;
use std::task::Poll;

use rustc_hash::FxHashMap;
use skidway_records::{HEADER_SIZE, Outcome, Producer};

use super::batch::{BATCH_OVERHEAD, BatchTracker};
use super::builder::Config;
use super::queue::PartitionQueue;
use super::topic::Topic;
use super::transaction::{Phase, Transaction};
use super::{Delivery, Record};
use crate::client::Client;
use crate::config::require;
use crate::sync::Waiters;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

const MAX_TOPIC_NAME: usize = 249;

/// After this many bytes, a task that sends in a loop yields to the others on its thread.
const YIELD_AFTER: usize = 256 << 10;

/// Names a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QueueId {
    pub(super) topic: usize,
    pub(super) partition: usize,
}

/// The producer id and epoch.
#[derive(Default)]
pub(super) struct Identity {
    /// `None` until a broker has given one, and while it is being replaced.
    pub(super) producer: Option<Producer>,
    /// The one whose epoch is to be bumped.
    pub(super) previous: Option<Producer>,
    /// Whether to use KIP-890: brokers add partitions, and each transaction bumps the epoch.
    pub(super) transaction_v2: bool,
    /// What last went wrong with the coordinator.
    pub(super) last_error: Option<Error>,
}

#[derive(Default)]
pub(super) struct ProducerState {
    pub(super) topics: Vec<Topic>,
    by_name: FxHashMap<Arc<str>, usize>,
    last_topic: usize,
    /// The queues that are not idle, those served longest ago first.
    pub(super) active: Vec<QueueId>,
    /// The topics that hold records until their metadata arrives.
    pub(super) holding: Vec<usize>,
    pub(super) tracker: BatchTracker,
    pub(super) identity: Identity,
    pub(super) transaction: Option<Transaction>,
    /// Batches with a lower serial do not linger.
    pub(super) flushed_below: u64,
    /// How many failed records some handle has been told of.
    pub(super) reported: u64,
    /// How many records had failed when the last transaction ended. A flush does not report those.
    pub(super) aborted: u64,
    /// The bytes accepted since the sender last ran.
    pub(super) bytes_queued: usize,
    /// When to stop waiting for brokers, once the producer is closing.
    pub(super) closing: Option<Instant>,
    /// Why the producer can do nothing more.
    pub(super) fatal: Option<Error>,
    pub(super) stopped: bool,
    pub(super) sender: Waiters,
    pub(super) coordinator: Waiters,
}

impl ProducerState {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            tracker: BatchTracker::new(config.buffer_memory.saturating_mul(2)),
            transaction: config.transactional_id.as_ref().map(|_| Transaction::default()),
            ..Self::default()
        }
    }

    pub(super) fn queue(&mut self, queue_id: QueueId) -> &mut PartitionQueue {
        &mut self.topics[queue_id.topic].queues[queue_id.partition]
    }

    /// Refuses new work once the producer has failed or is closing.
    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        match &self.fatal {
            Some(error) => Err(error.clone()),
            None if self.closing.is_some() => Err(Error::closed()),
            None => Ok(()),
        }
    }

    /// Whether the caller should yield before it sends more.
    #[inline]
    pub(super) fn should_yield(&mut self) -> bool {
        let over = self.bytes_queued >= YIELD_AFTER;
        if over {
            self.bytes_queued = 0;
        }
        over
    }

    /// Accepts a record that has its timestamp, or returns `None` if there is no room for it now.
    #[inline]
    pub(super) fn accept(
        &mut self,
        record: &Record<'_>,
        config: &Config,
        client: &Client,
    ) -> Result<Option<Delivery>> {
        self.check_open()?;
        self.transaction.as_ref().map_or(Ok(()), Transaction::admit)?;
        let bound = record.bound();
        let alone = HEADER_SIZE + bound;
        if alone > config.max_request_size || alone + BATCH_OVERHEAD > config.buffer_memory {
            return Err(too_large(alone, config));
        }
        if self.tracker.used + alone + BATCH_OVERHEAD > config.buffer_memory {
            // Send lingering batches now, to free their room.
            self.stop_lingering();
            return Ok(None);
        }
        let index = self.find_topic(record.topic, config, client)?;
        let (topic, tracker) = (&mut self.topics[index], &mut self.tracker);
        let batches_before = tracker.next_id;
        let delivery = if topic.is_known() {
            let creation = |tracker: &BatchTracker| tracker.creation(client.now());
            let pushed = topic.push(record, bound, config.keyless, creation, tracker);
            let (partition, delivery) = pushed.inspect_err(|_| client.refresh())?;
            self.list(index, partition);
            delivery
        } else {
            if topic.held.is_none() {
                self.holding.push(index);
            }
            topic.hold(record, client.now(), tracker)
        };
        self.bytes_queued += bound;
        if self.tracker.next_id != batches_before {
            self.sender.wake();
        }
        Ok(Some(delivery))
    }

    #[inline]
    pub(super) fn list(&mut self, topic: usize, partition: usize) {
        let queue_id = QueueId { topic, partition };
        if !std::mem::replace(&mut self.queue(queue_id).listed, true) {
            self.active.push(queue_id);
        }
    }

    #[inline]
    fn find_topic(&mut self, name: &str, config: &Config, client: &Client) -> Result<usize> {
        let is_it = |topic: &Topic| topic.watched && *topic.name == *name;
        if !self.topics.get(self.last_topic).is_some_and(is_it) {
            self.last_topic = self.look_up_topic(name, config, client)?;
        }
        Ok(self.last_topic)
    }

    fn look_up_topic(&mut self, name: &str, config: &Config, client: &Client) -> Result<usize> {
        let index = match self.by_name.get(name) {
            Some(&index) => index,
            None => {
                check_topic_name(name)?;
                let topic = Topic::new(name, client.random());
                self.by_name.insert(topic.name.clone(), self.topics.len());
                self.topics.push(topic);
                self.topics.len() - 1
            }
        };
        let topic = &mut self.topics[index];
        if !topic.watched {
            topic.watched = true;
            topic.last_used = client.now();
            client.watch(name);
            // The topic may be known already. An error for it is ignored until the next refresh.
            let metadata = client.metadata();
            topic.update(&metadata, topic.last_used, config, &mut self.tracker);
            topic.metadata_error = None;
        }
        Ok(index)
    }

    /// Makes every existing batch due at once. Returns a serial above all of theirs.
    pub(super) fn stop_lingering(&mut self) -> u64 {
        if self.flushed_below != self.tracker.next_id {
            self.flushed_below = self.tracker.next_id;
            self.sender.wake();
        }
        self.flushed_below
    }

    /// Ready once every batch before `mark` has succeeded or failed. It is an error if the count of
    /// failed records is then above `reported`.
    pub(super) fn poll_flushed(&mut self, mark: u64, reported: u64) -> Poll<Result<()>> {
        let oldest = |it: &QueueId| self.topics[it.topic].queues[it.partition].oldest();
        let queued = self.active.iter().filter_map(oldest);
        let held = self.holding.iter().filter_map(|&it| Some(&self.topics[it].held.as_ref()?.0));
        if queued.chain(held).any(|batch| batch.creation.serial < mark) {
            return Poll::Pending;
        }
        self.reported = self.tracker.failed;
        let failed = self.tracker.failed - reported;
        Poll::Ready(match (failed, self.tracker.last_failure.clone()) {
            (0, _) | (_, None) => Ok(()),
            (1, Some(error)) => Err(error.context("a record was not delivered")),
            (_, Some(error)) => Err(error.context(format!("{failed} records were not delivered"))),
        })
    }

    pub(super) fn transaction(&mut self) -> Result<&mut Transaction> {
        self.fatal.clone().map_or(Ok(()), Err)?;
        let reason = "the producer was built without a transactional_id";
        self.transaction.as_mut().ok_or_else(|| Error::new(ErrorKind::InvalidState, reason))
    }

    /// Refuses further records, and aborts the transaction if one is open.
    pub(super) fn close(&mut self, deadline: Instant) {
        self.closing = Some(self.closing.map_or(deadline, |it| it.min(deadline)));
        self.abort_if_open();
        self.stop_lingering();
        self.wake_all();
    }

    pub(super) fn abort_if_open(&mut self) {
        let transaction = self.transaction.as_mut();
        if let Some(transaction) = transaction.filter(|it| it.phase == Phase::Open) {
            transaction.phase = Phase::Ending(Outcome::Abort);
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.active.is_empty() && self.holding.is_empty()
    }

    /// Fails every record, including future ones.
    pub(super) fn halt(&mut self, cause: Error) {
        let error = self.fatal.get_or_insert(cause).clone();
        for topic in &mut self.topics {
            if let Some((batch, _)) = topic.held.take() {
                self.tracker.settle(batch, Err(error.clone()));
            }
            for queue in &mut topic.queues {
                while queue.oldest().is_some() {
                    queue.fail_oldest(error.clone(), &mut self.tracker);
                }
            }
        }
        self.tracker.unreported = None;
        self.wake_all();
    }

    pub(super) fn wake_all(&mut self) {
        self.sender.wake();
        self.coordinator.wake();
        self.tracker.callers.wake();
    }
}

pub(super) fn check_topic_name(name: &str) -> Result<()> {
    let legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let shown = &name[..name.floor_char_boundary(MAX_TOPIC_NAME)];
    require(
        (1..=MAX_TOPIC_NAME).contains(&name.len()) && name.chars().all(legal),
        format_args!("{shown:?} is no topic's name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_', '-'"),
    )
}

#[cold]
fn too_large(size: usize, config: &Config) -> Error {
    let (setting, limit) = if size > config.max_request_size {
        ("max_request_size", config.max_request_size)
    } else {
        ("buffer_memory", config.buffer_memory)
    };
    let message = format_args!("a record of {size} bytes does not fit in {setting} ({limit})");
    Error::new(ErrorKind::TooLarge, message)
}
