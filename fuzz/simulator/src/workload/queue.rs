//! A producer's batches for one partition.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use skidway_records::{BatchBuilder, Compression, PartitionId, Producer, Sequence, Timestamp};

use super::Actor;
use crate::history::{Payload, RecordId, RecordOutcome, SentRecord};
use crate::plan::{one_in, one_of};

/// How many of a producer's batches a broker remembers.
pub(super) const WINDOW: usize = 5;

#[derive(Clone)]
pub(super) struct Batch {
    pub(super) bytes: Bytes,
    pub(super) records: Range<RecordId>,
    pub(super) settled: bool,
}

pub(super) struct BatchQueue {
    /// Oldest first, from the oldest that is not settled.
    pub(super) batches: VecDeque<Batch>,
    /// The partition has acknowledged a batch. Until then it would accept any sequence, so a second
    /// batch in flight could overtake the first.
    pub(super) known: bool,
    stream: u64,
    next_sequence: i32,
}

impl BatchQueue {
    pub(super) fn new(rng: &mut Rng) -> Self {
        Self { batches: VecDeque::new(), known: false, stream: rng.u64(..), next_sequence: 0 }
    }

    /// Adds a batch of new records, and notes them in the history.
    pub(super) fn extend(&mut self, actor: &mut Actor, to: PartitionId, by: Option<Producer>) {
        let (rng, created) = (&mut actor.rng, actor.env.now());
        let timestamp = Timestamp(actor.client.host().clock.unix_millis());
        let mut history = actor.env.history.borrow_mut();
        let compact = history.topics[&to.topic].plan.compact;
        let mut batch = BatchBuilder::new();
        if let Some(producer) = by {
            batch = batch.producer(producer, Sequence(self.next_sequence));
        }
        let records = history.records.len()..history.records.len() + rng.usize(1..=4);
        for id in records.clone() {
            let payload = draw_payload(rng, compact);
            payload.push(id, timestamp, &mut batch);
            history.records.push(SentRecord {
                partition: to,
                stream: self.stream,
                payload,
                created,
                outcome: RecordOutcome::Unknown,
                reads: Vec::new(),
            });
        }
        self.next_sequence += batch.count();
        let batch = batch.compress(draw_compression(rng), &mut history.codecs);
        self.batches.push_back(Batch { bytes: batch.into_bytes(), records, settled: false });
    }

    /// The indexes in `batches` of those that may be sent now.
    pub(super) fn sendable(&self, idempotent: bool) -> impl Iterator<Item = usize> {
        let window = if self.known || !idempotent { WINDOW } else { 1 };
        (0..self.batches.len().min(window)).filter(|&place| !self.batches[place].settled)
    }

    pub(super) fn forget_settled(&mut self) {
        while self.batches.pop_front_if(|batch| batch.settled).is_some() {}
    }
}

/// Mostly small values, which take the journal, and now and then one that goes straight to a segment.
fn draw_payload(rng: &mut Rng, compact: bool) -> Payload {
    let longest = match rng.u32(..200) {
        0 => Payload::MAX_LEN,
        1..12 => 6000,
        _ => 200,
    };
    let is_tombstone = compact && one_in(rng, 5);
    // Low keys are written often, and high ones seldom enough to be left behind in old segments.
    let keys = one_of(rng, &[4, 16, 128]);
    Payload { key: rng.u8(..keys), len: (!is_tombstone).then(|| rng.usize(..=longest)) }
}

/// The slow codecs are rare: the simulator is not here to test them.
fn draw_compression(rng: &mut Rng) -> Compression {
    match rng.u32(..64) {
        0 => Compression::Gzip(1),
        1 => Compression::Zstd(1),
        2..6 => Compression::Lz4,
        6..10 => Compression::Snappy,
        _ => Compression::None,
    }
}
