//! Batches, from a producer through a leader's checks to a consumer.

use std::hint::black_box;
use std::mem;

use skidway_records::{BatchBuilder, CheckedBatch, Codec, Codecs, Rules, Sequence, ValidBatch};

use crate::Workload;
use crate::samples::{NOW, PRODUCER, Samples};

/// The records in a small batch.
pub const SMALL: usize = 1;

/// The records in a batch of 16 KiB, Kafka's default `batch.size`.
pub const LARGE: usize = 75;

/// Fills, compresses and stamps a large batch, in the memory of the last, as the client does.
pub fn build(codec: Codec) -> impl Workload {
    let (samples, mut codecs) = (Samples::new(LARGE), Codecs::default());
    let (mut buffer, mut scratch) = (Vec::new(), Vec::new());
    move || {
        let mut batch = BatchBuilder::reusing(mem::take(&mut buffer));
        samples.push_to(&mut batch);
        let mut batch = batch.close(codec.into(), &mut codecs, &mut scratch);
        batch.stamp(Some((PRODUCER, Sequence(0))), false);
        buffer = black_box(batch).into_buffer();
    }
}

/// Checks a batch's CRC, inflates it, and checks each of its `records`.
pub fn validate(records: usize, codec: Codec) -> impl Workload {
    let (rules, mut codecs) = (Rules::default(), Codecs::default());
    let sent = Samples::new(records).batch(0).compress(codec.into(), &mut codecs).into_bytes();
    move || {
        let valid = ValidBatch::validate(sent.clone(), black_box(&rules), NOW, &mut codecs);
        black_box(valid.unwrap());
    }
}

/// Checks a large batch's CRC, and reads each record.
pub fn consume() -> impl Workload {
    let fetched = Samples::new(LARGE).batch(0).finish().into_bytes();
    let mut codecs = Codecs::default();
    move || {
        let batch = CheckedBatch::parse(fetched.clone()).unwrap();
        for record in batch.records(&mut codecs).unwrap() {
            black_box(record.unwrap());
        }
    }
}
