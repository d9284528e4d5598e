//! A producer's batches, and the accounting of their memory and failures.

use std::collections::VecDeque;
use std::sync::Arc;

use skidway_records::{
    BatchBuilder, CheckedBatch, Codecs, Compression, OutgoingBatch, Producer, Sequence, Timestamp,
};

use super::delivery::{BatchOutcome, DeliverySlot, Stored};
use super::{Delivery, Record};
use crate::sync::Waiters;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// The bytes that a batch counts against the buffer, besides its records.
pub(super) const BATCH_OVERHEAD: usize = 256;
/// Spare buffers are kept in two sizes, so that quiet partitions don't tie up the large ones.
const LARGE: usize = 16 << 10;
const MAX_SPARE_SLOTS: usize = 8192;

/// A producer and the sequence number of a batch's first record.
pub(super) type Stamp = (Producer, Sequence);

/// When a batch's first record was given to `send`. Batches made from its records inherit it.
#[derive(Clone, Copy)]
pub(super) struct Creation {
    /// Tells whether the batch was created before a given flush.
    pub(super) serial: u64,
    pub(super) time: Instant,
}

pub(super) struct Batch {
    pub(super) id: u64,
    pub(super) creation: Creation,
    pub(super) count: u32,
    /// Its size before compression.
    pub(super) size: usize,
    /// It takes no more records.
    pub(super) full: bool,
    /// `None` while the batch is in flight.
    pub(super) body: Option<Body>,
    pub(super) stamp: Option<Stamp>,
    pub(super) failures: u32,
    /// An attempt failed in a way that leaves unknown whether the batch is in the log.
    pub(super) in_doubt: bool,
    slot: Arc<DeliverySlot>,
}

pub(super) enum Body {
    Open(BatchBuilder),
    Closed(OutgoingBatch),
}

impl Body {
    pub(super) fn close(
        self,
        compression: Compression,
        codecs: &mut Codecs,
        scratch: &mut Vec<u8>,
    ) -> OutgoingBatch {
        match self {
            Self::Open(builder) => builder.close(compression, codecs, scratch),
            Self::Closed(batch) => batch,
        }
    }
}

impl Batch {
    /// Adds a record that has its timestamp.
    ///
    /// # Panics
    /// If the batch has been sent.
    #[inline]
    pub(super) fn push(&mut self, record: &Record<'_>, tracker: &mut BatchTracker) -> Delivery {
        let Some(Body::Open(builder)) = &mut self.body else {
            unreachable!("a batch is full once it has been sent");
        };
        let timestamp = record.timestamp.unwrap_or_default();
        let headers = record.headers.iter().copied();
        builder.push_with(Timestamp(timestamp), record.key, record.value, headers);
        tracker.used += builder.size() - self.size;
        self.size = builder.size();
        self.count += 1;
        Delivery { slot: self.slot.clone(), index: self.count - 1, timestamp }
    }
}

/// Accounts for every batch until it succeeds or fails, and keeps its memory for reuse.
#[derive(Default)]
pub(super) struct BatchTracker {
    /// The bytes that count against `buffer.memory`.
    pub(super) used: usize,
    /// Every batch so far has a lower id and a lower serial.
    pub(super) next_id: u64,
    /// How many records have ever failed.
    pub(super) failed: u64,
    pub(super) last_failure: Option<Error>,
    /// The first failure that has not yet been reported to the transaction.
    pub(super) unreported: Option<Error>,
    /// The calls that wait for room, for a flush or for a transaction.
    pub(super) callers: Waiters,
    spare_limit: usize,
    spare_bytes: usize,
    /// Small and large.
    spare_buffers: [Vec<Vec<u8>>; 2],
    /// Oldest first, since a slot is free only once its deliveries have been dropped.
    spare_slots: VecDeque<Arc<DeliverySlot>>,
}

impl BatchTracker {
    pub(super) fn new(spare_limit: usize) -> Self {
        Self { spare_limit, ..Self::default() }
    }

    pub(super) fn creation(&self, time: Instant) -> Creation {
        Creation { serial: self.next_id, time }
    }

    pub(super) fn open(&mut self, creation: Creation, expected_size: usize) -> Batch {
        let spares = &mut self.spare_buffers[usize::from(expected_size >= LARGE)];
        let buffer = spares.pop().inspect(|it| self.spare_bytes -= it.capacity());
        let buffer = buffer.unwrap_or_else(|| Vec::with_capacity(expected_size));
        self.used += BATCH_OVERHEAD;
        self.next_id += 1;
        Batch {
            id: self.next_id - 1,
            creation,
            count: 0,
            size: 0,
            full: false,
            body: Some(Body::Open(BatchBuilder::reusing(buffer))),
            stamp: None,
            failures: 0,
            in_doubt: false,
            slot: self.take_slot(),
        }
    }

    pub(super) fn settle(&mut self, batch: Batch, outcome: Result<Stored>) {
        if let Err(error) = &outcome {
            self.note_failure(error, batch.count);
        }
        self.retire(batch, BatchOutcome::Settled(outcome));
    }

    /// Ends a batch by passing each of its records to `push`, which adds it to another batch.
    pub(super) fn redistribute(
        &mut self,
        mut batch: Batch,
        mut push: impl FnMut(&mut Self, Record<'_>) -> Result<Delivery>,
    ) {
        let codecs = &mut Codecs::default();
        let body = batch.body.take().expect("no request has the batch");
        let mut closed = body.close(Compression::None, codecs, &mut Vec::new());
        closed.stamp(None, false);
        let whole = CheckedBatch::parse(closed.into_buffer().into()).expect("a batch of our own");
        let records = match whole.records(codecs) {
            Ok(records) => records,
            Err(cause) => return self.settle(batch, Err(Error::new(ErrorKind::TooLarge, cause))),
        };
        let moved = records.map(|record| {
            let record = Record::from_stored(&record.expect("a record of our own"));
            push(self, record).unwrap_or_else(|error| {
                self.note_failure(&error, 1);
                Delivery::failed(error)
            })
        });
        let outcome = BatchOutcome::Moved(moved.collect());
        self.retire(batch, outcome);
    }

    pub(super) fn recycle(&mut self, body: Body) {
        let buffer = match body {
            Body::Open(builder) => builder.into_buffer(),
            Body::Closed(batch) => batch.into_buffer(),
        };
        if self.spare_bytes + buffer.capacity() <= self.spare_limit {
            self.spare_bytes += buffer.capacity();
            self.spare_buffers[usize::from(buffer.capacity() >= LARGE)].push(buffer);
        }
    }

    fn note_failure(&mut self, error: &Error, records: u32) {
        self.failed += u64::from(records);
        self.last_failure = Some(error.clone());
        self.unreported.get_or_insert_with(|| error.clone());
    }

    fn retire(&mut self, batch: Batch, outcome: BatchOutcome) {
        self.used -= BATCH_OVERHEAD + batch.size;
        // A spare slot must not keep a table of deliveries alive.
        let reusable = matches!(outcome, BatchOutcome::Settled(_));
        batch.slot.fill(outcome);
        if reusable && self.spare_slots.len() < MAX_SPARE_SLOTS {
            self.spare_slots.push_back(batch.slot);
        }
        if let Some(body) = batch.body {
            self.recycle(body);
        }
        self.callers.wake();
    }

    fn take_slot(&mut self) -> Arc<DeliverySlot> {
        if let Some(mut oldest) = self.spare_slots.pop_front() {
            if let Some(slot) = Arc::get_mut(&mut oldest) {
                slot.clear();
                return oldest;
            }
            self.spare_slots.push_back(oldest);
        }
        Arc::default()
    }
}
