//! One partition's batches: their order, their sequence numbers, and what each reply means.
//!
//! Batches are pipelined on one connection while they succeed. After any failure the queue waits
//! for its other requests to end, and then sends from the front, one batch at a time, until one
//! succeeds. A batch keeps its [`Stamp`] through retries, so the broker stores it only once.

use std::collections::VecDeque;

use skidway_protocol::ResponseError;
use skidway_records::{Producer, ProducerEpoch, ProducerId, Sequence};

use super::batch::{Batch, BatchTracker, Body, Creation, Stamp};
use super::builder::Config;
use super::delivery::Stored;
use super::{Delivery, Record};
use crate::network::Route;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// The lowest size limit, however often the broker rejects batches as too large.
const SMALLEST_LIMIT: usize = 1024;

#[derive(Default)]
pub(super) struct PartitionQueue {
    batches: VecDeque<Batch>,
    /// The size at which a batch is full.
    limit: usize,
    /// The size of the last batch sent, as a guess at the next.
    last_size: usize,
    /// Where its leader is.
    route: Option<Route>,
    /// The requests that hold one of its batches, or held one that has since expired.
    in_flight: usize,
    in_flight_on: Option<Route>,
    /// Whether the broker has accepted the previous batch, so that pipelining is safe. A broker
    /// that does not know the producer accepts any sequence, so batches could be reordered.
    proven: bool,
    pub(super) retry_at: Instant,
    /// How many attempts in a row have failed.
    pub(super) failed_attempts: u32,
    /// The last thing that went wrong, to explain a timeout.
    pub(super) last_error: Option<Error>,
    /// The stamp of the next batch that has none.
    next_stamp: Option<Stamp>,
    /// The error that shows that the broker will accept none of the current stamps.
    sequence_error: Option<Error>,
    /// The producer id whose epochs this queue has used up.
    pub(super) exhausted: Option<ProducerId>,
    /// Whether the coordinator has added the partition to the current transaction.
    pub(super) in_transaction: bool,
    /// Whether it is in the producer's `active` list.
    pub(super) listed: bool,
}

/// A batch's bytes, which its request holds until the reply.
pub(super) struct InFlightBatch {
    pub(super) id: u64,
    pub(super) body: Body,
    pub(super) stamp: Option<Stamp>,
}

impl PartitionQueue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn route(&self) -> Option<Route> {
        self.route
    }

    /// A new leader need not wait out the old one's backoff.
    pub(super) fn set_route(&mut self, route: Option<Route>) {
        if route != self.route {
            self.route = route;
            self.retry_at = Instant::default();
        }
    }

    pub(super) fn backlog(&self) -> usize {
        self.batches.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.in_flight == 0
    }

    pub(super) fn oldest(&self) -> Option<&Batch> {
        self.batches.front()
    }

    /// Whether a record of at most `bound` bytes would join the last batch.
    #[inline]
    pub(super) fn has_room(&self, bound: usize) -> bool {
        self.batches.back().is_some_and(|it| !it.full && it.size + bound <= self.limit)
    }

    /// Adds a record to the last batch, or else to a new one.
    #[inline]
    pub(super) fn push(
        &mut self,
        record: &Record<'_>,
        bound: usize,
        creation: impl FnOnce(&BatchTracker) -> Creation,
        tracker: &mut BatchTracker,
    ) -> Delivery {
        if !self.has_room(bound) {
            self.fill_last();
            let batch = tracker.open(creation(tracker), self.last_size.min(self.limit));
            self.batches.push_back(batch);
        }
        let last = self.batches.back_mut().expect("one has room");
        let delivery = last.push(record, tracker);
        last.full = last.count == 1 && last.size >= self.limit;
        delivery
    }

    /// Marks the last batch as full. Returns whether it was still taking records.
    pub(super) fn fill_last(&mut self) -> bool {
        let open = self.batches.back_mut().filter(|it| !it.full);
        open.map(|batch| batch.full = true).is_some()
    }

    /// The next batch to send, unless too many are in flight.
    pub(super) fn next(&self, config: &Config) -> Option<&Batch> {
        let may_pipeline = self.proven && self.in_flight_on == self.route;
        let limit = if may_pipeline { config.max_in_flight } else { 1 };
        let unsent = self.batches.iter().find(|it| it.body.is_some());
        unsent.filter(|_| self.in_flight < limit)
    }

    /// Whether it needs a producer id before it can send.
    pub(super) fn lacks_producer(&self) -> bool {
        self.next_stamp.is_none()
    }

    /// Restarts sequence numbers at 0, under `producer`, for batches that have not been sent.
    pub(super) fn restart_sequence(&mut self, producer: Option<Producer>) {
        self.next_stamp = producer.map(|producer| (producer, Sequence(0)));
        self.proven = false;
    }

    /// Hands the [`next`](Self::next) batch to a request.
    pub(super) fn take_next(&mut self) -> Option<InFlightBatch> {
        let batch = self.batches.iter_mut().find(|it| it.body.is_some())?;
        if batch.stamp.is_none() {
            batch.stamp = self.next_stamp;
            self.next_stamp = self.next_stamp.map(|stamp| advanced(stamp, batch.count));
        }
        batch.full = true;
        self.last_size = batch.size;
        self.in_flight += 1;
        self.in_flight_on = self.route;
        Some(InFlightBatch { id: batch.id, body: batch.body.take()?, stamp: batch.stamp })
    }

    /// Takes a batch back, with its outcome. Returns whether to back off and refresh metadata.
    pub(super) fn answer(
        &mut self,
        in_flight: InFlightBatch,
        outcome: Result<Stored>,
        config: &Config,
        tracker: &mut BatchTracker,
    ) -> bool {
        self.in_flight -= 1;
        self.proven &= outcome.is_ok();
        let Some(index) = self.batches.iter().position(|it| it.id == in_flight.id) else {
            tracker.recycle(in_flight.body);
            return outcome.is_err();
        };
        self.batches[index].body = Some(in_flight.body);
        match outcome {
            Ok(stored) => {
                if index == 0 && self.sequence_error.is_none() {
                    (self.proven, self.failed_attempts, self.last_error) = (true, 0, None);
                }
                self.settle(index, Ok(stored), tracker);
                false
            }
            Err(error) => self.refused(index, error, config, tracker),
        }
    }

    fn refused(
        &mut self,
        index: usize,
        error: Error,
        config: &Config,
        tracker: &mut BatchTracker,
    ) -> bool {
        use ResponseError::*;
        let batch = &mut self.batches[index];
        self.last_error = Some(error.clone());
        match error.response() {
            // This error only means that an earlier batch failed.
            Some(OutOfOrderSequenceNumber) if index > 0 && config.idempotent => return false,
            Some(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
                if config.idempotent && config.transactional_id.is_none() =>
            {
                if index == 0 {
                    self.sequence_error = Some(error);
                }
                return true;
            }
            Some(MessageTooLarge | RecordListTooLarge) if batch.count > 1 => {
                self.split(index, tracker);
                return false;
            }
            _ => {}
        }
        batch.failures = batch.failures.saturating_add(1);
        if error.is_retriable() && batch.failures <= config.retries {
            batch.in_doubt |= !error.is(NotEnoughReplicas);
            return true;
        }
        let pause = error.is_retriable();
        self.settle(index, Err(error), tracker);
        pause
    }

    /// Starts a new producer epoch if the broker expects a sequence number that will never come, as
    /// after a batch has failed for good. Each partition has its own epoch.
    pub(super) fn recover_sequence(&mut self, tracker: &mut BatchTracker) {
        let Some(cause) = self.sequence_error.take_if(|_| self.in_flight == 0) else {
            return;
        };
        // A batch that may already be in the log would be stored twice under a new stamp.
        while let Some(index) = self.batches.iter().position(|it| it.in_doubt) {
            let error = cause.clone().context("the records may or may not have been stored");
            self.settle(index, Err(error.with_kind(ErrorKind::TimedOut)), tracker);
        }
        self.batches.iter_mut().for_each(|it| it.stamp = None);
        let bumped = self.next_stamp.and_then(|(Producer { id, epoch }, _)| {
            let epoch = ProducerEpoch(epoch.0.checked_add(1).filter(|it| *it < i16::MAX)?);
            Some(Producer { id, epoch })
        });
        if bumped.is_none() {
            self.exhausted = self.next_stamp.map(|(producer, _)| producer.id);
        }
        self.restart_sequence(bumped);
        if self.failed_attempts <= 1 {
            self.retry_at = Instant::default();
        }
    }

    /// Fails the oldest batch, even if it is in flight.
    pub(super) fn fail_oldest(&mut self, error: Error, tracker: &mut BatchTracker) {
        self.proven = false;
        self.settle(0, Err(error), tracker);
    }

    /// Fails the batches that are not in flight.
    pub(super) fn fail_unsent(&mut self, error: &Error, tracker: &mut BatchTracker) {
        while let Some(index) = self.batches.iter().position(|it| it.body.is_some()) {
            self.settle(index, Err(error.clone()), tracker);
        }
    }

    fn settle(&mut self, index: usize, outcome: Result<Stored>, tracker: &mut BatchTracker) {
        if let Some(batch) = self.batches.remove(index) {
            tracker.settle(batch, outcome);
        }
    }

    /// Replaces a batch with two halves, which keep its sequence numbers.
    fn split(&mut self, index: usize, tracker: &mut BatchTracker) {
        let Some(batch) = self.batches.remove(index) else {
            return;
        };
        self.limit = self.limit.min((batch.size / 2).max(SMALLEST_LIMIT));
        let (creation, stamp, half) = (batch.creation, batch.stamp, batch.count / 2);
        let (in_doubt, mut halves) = (batch.in_doubt, Vec::<Batch>::new());
        let mut position = 0;
        tracker.redistribute(batch, |tracker, record| {
            if position == 0 || position == half {
                let mut batch = tracker.open(creation, 0);
                (batch.full, batch.in_doubt) = (true, in_doubt);
                batch.stamp = stamp.map(|stamp| advanced(stamp, position));
                halves.push(batch);
            }
            position += 1;
            Ok(halves.last_mut().expect("one is open").push(&record, tracker))
        });
        for batch in halves.into_iter().rev() {
            self.batches.insert(index, batch);
        }
    }
}

fn advanced((producer, sequence): Stamp, records: u32) -> Stamp {
    let next = sequence.0.wrapping_add_unsigned(records) & i32::MAX;
    (producer, Sequence(next))
}

#[cfg(test)]
mod tests;
