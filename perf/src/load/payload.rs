//! Batches whose records are encoded once, and whose header alone is made for each send.

use std::array;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum_combine, crc32_iscsi};
use skidway_records::{BatchBuilder, HEADER_SIZE, Producer, Sequence, Timestamp};

use super::Shape;

/// Enough that a misplaced body shows, and few enough to stay in the CPU's cache.
const BODIES: usize = 5;

const CRC: usize = 17;
const CRC_COVERS: usize = 21;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;

/// Names a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchId {
    pub(super) producer: Producer,
    pub(super) partition: i32,
    pub(super) sequence: Sequence,
}

pub(super) struct Payload {
    records: u64,
    value_bytes: u64,
    template: [u8; HEADER_SIZE],
    bodies: [Body; BODIES],
    /// What each bit of a header's CRC becomes once a body follows. A CRC is linear, so these
    /// give the batch's CRC without reading the body.
    shifted_bits: [u32; 32],
}

struct Body {
    bytes: Bytes,
    crc: u32,
}

impl Payload {
    pub(super) fn new(shape: &Shape) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut value = vec![0; shape.record_size];
        let mut template = [0; HEADER_SIZE];
        let bodies = array::from_fn(|_| {
            let mut builder = BatchBuilder::new();
            for _ in 0..shape.records_per_batch {
                random.fill(&mut value);
                builder.push(Timestamp(0), None, Some(&value), &[]);
            }
            let batch = builder.finish();
            template = *batch.header().as_bytes();
            let bytes = batch.bytes().slice(HEADER_SIZE..);
            let crc = crc32_iscsi(&bytes);
            Body { bytes, crc }
        });
        let length = bodies[0].bytes.len() as u64;
        let shift =
            |bit: usize| checksum_combine(CrcAlgorithm::Crc32Iscsi, 1u64 << bit, 0, length) as u32;
        Self {
            records: shape.records_per_batch as u64,
            value_bytes: shape.batch_bytes(),
            template,
            bodies,
            shifted_bits: array::from_fn(shift),
        }
    }

    pub(super) fn records_per_batch(&self) -> u64 {
        self.records
    }

    pub(super) fn value_bytes(&self) -> u64 {
        self.value_bytes
    }

    pub(super) fn batch_size(&self) -> usize {
        HEADER_SIZE + self.bodies[0].bytes.len()
    }

    /// The sequence number `batches` batches after `first`.
    pub(super) fn sequence_after(&self, first: Sequence, batches: u64) -> Sequence {
        let unwrapped = first.0 as u64 + batches * self.records;
        Sequence((unwrapped % (1 << 31)) as i32)
    }

    pub(super) fn header(&self, batch: BatchId, time: Timestamp) -> [u8; HEADER_SIZE] {
        let mut header = self.template;
        let mut put = |at: usize, field: &[u8]| header[at..][..field.len()].copy_from_slice(field);
        put(BASE_TIMESTAMP, &time.0.to_be_bytes());
        put(MAX_TIMESTAMP, &time.0.to_be_bytes());
        put(PRODUCER_ID, &batch.producer.id.0.to_be_bytes());
        put(PRODUCER_EPOCH, &batch.producer.epoch.0.to_be_bytes());
        put(BASE_SEQUENCE, &batch.sequence.0.to_be_bytes());
        let header_crc = crc32_iscsi(&header[CRC_COVERS..]);
        let mut crc = self.choose(batch).crc;
        for (bit, shifted) in self.shifted_bits.iter().enumerate() {
            crc ^= shifted * (header_crc >> bit & 1);
        }
        header[CRC..CRC_COVERS].copy_from_slice(&crc.to_be_bytes());
        header
    }

    /// The encoded records that follow the header.
    pub(super) fn body(&self, batch: BatchId) -> &Bytes {
        &self.choose(batch).bytes
    }

    fn choose(&self, batch: BatchId) -> &Body {
        let turn = batch.sequence.0 as u64 / self.records + batch.partition as u64;
        &self.bodies[turn as usize % BODIES]
    }
}

#[cfg(test)]
pub(super) mod tests {
    use skidway_records::{CheckedBatch, Codecs, ProducerEpoch, ProducerId};

    use super::*;

    pub(in crate::load) const PRODUCER: Producer = Producer {
        id: ProducerId(77),
        epoch: ProducerEpoch(3),
    };

    pub(in crate::load) fn payload(record_size: usize, records_per_batch: usize) -> Payload {
        Payload::new(&Shape {
            producers: 1,
            partitions_per_producer: 1,
            record_size,
            records_per_batch,
            batches_per_request: 1,
            in_flight: 5,
            rate: None,
        })
    }

    pub(in crate::load) fn whole(payload: &Payload, id: BatchId) -> CheckedBatch {
        let header = payload.header(id, Timestamp(1_700_000_000_000));
        CheckedBatch::parse([&header[..], payload.body(id)].concat().into()).unwrap()
    }

    #[test]
    fn patched_batches_have_a_true_crc_and_the_fields_asked_for() {
        let mut random = fastrand::Rng::with_seed(5);
        for (size, count) in [(1, 1), (200, 1), (1024, 4), (100, 300)] {
            let payload = payload(size, count);
            for _ in 0..20 {
                let id = BatchId {
                    producer: PRODUCER,
                    partition: random.i32(0..1000),
                    sequence: Sequence(random.i32(0..)),
                };
                let batch = whole(&payload, id);
                assert_eq!(batch.header().producer(), Some(PRODUCER));
                assert_eq!(batch.header().base_sequence(), Some(id.sequence));
                let mut codecs = Codecs::default();
                let records = batch.records(&mut codecs).unwrap();
                let sizes: Vec<_> = records.map(|r| r.unwrap().value.unwrap().len()).collect();
                assert_eq!(sizes, vec![size; count]);
            }
        }
    }

    #[test]
    fn sequences_wrap_as_kafka_wraps_them() {
        let sequence = payload(1, 3).sequence_after(Sequence(i32::MAX - 1), 1);
        assert_eq!(sequence, Sequence(1));
    }
}
