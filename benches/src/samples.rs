//! Records that are the same in every run.

use std::io::Write;

use fastrand::Rng;
use skidway_records::{BatchBuilder, Producer, ProducerEpoch, ProducerId, Sequence, Timestamp};

pub(crate) const NOW: Timestamp = Timestamp(1_800_000_000_000);

pub(crate) const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: ProducerEpoch(0) };

const VALUE_SIZE: usize = 200;

/// Keys of 8 bytes, and values of 200 that compress about as JSON does.
pub(crate) struct Samples(Vec<([u8; 8], Vec<u8>)>);

impl Samples {
    pub(crate) fn new(count: usize) -> Self {
        let mut rng = Rng::with_seed(1);
        let record = |_| (rng.u64(..).to_be_bytes(), value(&mut rng));
        Self((0..count).map(record).collect())
    }

    pub(crate) fn push_to(&self, batch: &mut BatchBuilder) {
        for (millis, (key, value)) in (0..).zip(&self.0) {
            batch.push(Timestamp(NOW.0 + millis), Some(key), Some(value), &[]);
        }
    }

    /// All of them, from an idempotent producer that has sent `sent` records before.
    pub(crate) fn batch(&self, sent: i64) -> BatchBuilder {
        let sequence = Sequence((sent & i64::from(i32::MAX)) as i32);
        let mut batch = BatchBuilder::new().producer(PRODUCER, sequence);
        self.push_to(&mut batch);
        batch
    }
}

fn value(rng: &mut Rng) -> Vec<u8> {
    const FIELDS: [&str; 6] = ["order", "customer", "item", "price", "warehouse", "status"];
    let mut value = Vec::new();
    while value.len() < VALUE_SIZE {
        let (field, number) = (FIELDS[rng.usize(..FIELDS.len())], rng.u32(..100_000));
        write!(value, r#""{field}":{number},"#).unwrap();
    }
    value.truncate(VALUE_SIZE);
    value
}
