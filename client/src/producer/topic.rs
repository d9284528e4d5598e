//! One topic's queues, and the choice of a partition.

use std::sync::Arc;
use std::time::Duration;

use skidway_protocol::ResponseError;

use super::batch::{Batch, BatchTracker, Creation};
use super::builder::Config;
use super::partitioner::partition_of;
use super::queue::PartitionQueue;
use super::{Delivery, Keyless, Record};
use crate::cluster::Metadata;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// After this long without records, a topic is left out of metadata requests.
const MAX_IDLE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Topic {
    pub(super) name: Arc<str>,
    /// They are never removed, since a sequence must not restart within an epoch.
    pub(super) queues: Vec<PartitionQueue>,
    /// How many partitions it has, or 0 until that is known.
    partitions: usize,
    /// The records sent before the count is known, and the partition that each asked for.
    pub(super) held: Option<(Batch, Vec<Option<i32>>)>,
    /// Where the last record without a key went.
    cursor: usize,
    /// The topic's error in the metadata, and since when it has had one.
    pub(super) metadata_error: Option<(Error, Instant)>,
    pub(super) watched: bool,
    pub(super) last_used: Instant,
}

impl Topic {
    pub(super) fn new(name: &str, random: u64) -> Self {
        Self { name: name.into(), cursor: random as u16 as usize, ..Self::default() }
    }

    pub(super) fn is_known(&self) -> bool {
        self.partitions > 0
    }

    /// Queues a record of a topic that [`is_known`](Self::is_known), and says in which partition.
    #[inline]
    pub(super) fn push(
        &mut self,
        record: &Record<'_>,
        bound: usize,
        keyless: Keyless,
        creation: impl FnOnce(&BatchTracker) -> Creation,
        tracker: &mut BatchTracker,
    ) -> Result<(usize, Delivery)> {
        let index = match (record.partition, record.key) {
            (Some(index), _) if index as usize >= self.partitions => return Err(self.lacks(index)),
            (Some(index), _) => index as usize,
            (None, Some(key)) => partition_of(key, self.partitions),
            (None, None) => self.spread(keyless, bound),
        };
        Ok((index, self.queues[index].push(record, bound, creation, tracker)))
    }

    /// Keeps a record until the topic is known.
    pub(super) fn hold(
        &mut self,
        record: &Record<'_>,
        now: Instant,
        tracker: &mut BatchTracker,
    ) -> Delivery {
        let open = || (tracker.open(tracker.creation(now), 0), Vec::new());
        let (batch, partitions) = self.held.get_or_insert_with(open);
        partitions.push(record.partition);
        batch.push(record, tracker)
    }

    #[inline]
    fn spread(&mut self, keyless: Keyless, bound: usize) -> usize {
        let count = self.partitions;
        if keyless == Keyless::RoundRobin {
            self.cursor = (self.cursor + 1) % count;
        } else if !self.queues[self.cursor].has_room(bound) {
            self.queues[self.cursor].fill_last();
            // Of the next two that have a leader, take the one with the smaller backlog, so that a
            // slow broker gets fewer records.
            let turns = (1..=count).map(|step| (self.cursor + step) % count);
            let led = turns.filter(|&index| self.queues[index].route().is_some());
            let best = led.take(2).min_by_key(|&index| self.queues[index].backlog());
            self.cursor = best.unwrap_or(self.cursor);
        }
        self.cursor
    }

    #[cold]
    fn lacks(&self, partition: i32) -> Error {
        let (name, count) = (&self.name, self.partitions);
        let detail =
            format!("topic {name:?} has {count} partitions, so there is no partition {partition}");
        Error::broker(ResponseError::UnknownTopicOrPartition.code(), Some(&detail))
    }

    /// Applies `metadata`, and queues the records that waited for it.
    pub(super) fn update(
        &mut self,
        metadata: &Metadata,
        now: Instant,
        config: &Config,
        tracker: &mut BatchTracker,
    ) {
        let described = metadata.topics.get(&self.name);
        let fatal = metadata.failure.as_ref().filter(|it| !it.is_retriable());
        let error = match described {
            Some(topic) => topic.error.as_ref(),
            None => fatal,
        };
        let since = self.metadata_error.take().map_or(now, |(_, since)| since);
        self.metadata_error = error.map(|error| (error.clone(), since));
        let Some(topic) = described else {
            return;
        };
        if !topic.partitions.is_empty() {
            self.partitions = topic.partitions.len();
            self.cursor %= self.partitions;
        }
        let count = self.partitions.max(self.queues.len());
        self.queues.resize_with(count, || PartitionQueue::new(config.batch_size));
        for (index, queue) in self.queues.iter_mut().enumerate() {
            queue.set_route(topic.partitions.get(index).and_then(|it| it.route()));
        }
        if let Some((batch, partitions)) = self.held.take_if(|_| self.partitions > 0) {
            let (creation, mut partitions) = (batch.creation, partitions.into_iter());
            tracker.redistribute(batch, |tracker, mut record| {
                record.partition = partitions.next().flatten();
                let pushed =
                    self.push(&record, record.bound(), config.keyless, |_| creation, tracker);
                pushed.map(|(_, delivery)| delivery)
            });
        }
    }

    pub(super) fn is_dormant(&self, now: Instant) -> bool {
        let quiet = self.held.is_none() && self.queues.iter().all(PartitionQueue::is_idle);
        quiet && (self.metadata_error.is_some() || now - self.last_used > MAX_IDLE)
    }

    /// New partitions will go unnoticed from now on, so the next record must wait for a new count.
    pub(super) fn unwatch(&mut self) {
        (self.watched, self.partitions) = (false, 0);
    }

    /// When a batch must fail, and its error if that is not a plain timeout.
    pub(super) fn deadline(
        &self,
        created_at: Instant,
        config: &Config,
    ) -> (Instant, Option<&Error>) {
        let timeout = created_at + config.delivery_timeout;
        match &self.metadata_error {
            Some((error, _)) if !error.is_retriable() => (created_at, Some(error)),
            Some((error, since)) if error.kind() == ErrorKind::NotFound => {
                let give_up_at = created_at.max(*since) + config.unknown_topic_timeout;
                (timeout.min(give_up_at), (give_up_at <= timeout).then_some(error))
            }
            _ => (timeout, None),
        }
    }
}
