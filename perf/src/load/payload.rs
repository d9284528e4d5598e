//! Batches whose records are encoded once, and whose header alone is made for each send.

use std::array;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum_combine, crc32_iscsi};
use skidway_records::{BatchBuilder, Codec, Codecs, HEADER_SIZE, Producer, Sequence, Timestamp};

use super::content::Content;
use super::{Compression, Shape};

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
    bodies: [Body; BODIES],
}

struct Body {
    template: [u8; HEADER_SIZE],
    bytes: Bytes,
    crc: u32,
    /// What each bit of a header's CRC becomes once the body follows. A CRC is linear, so these
    /// give the batch's CRC without reading the body.
    shifted_bits: [u32; 32],
}

impl Body {
    fn new(shape: &Shape, content: &mut Content) -> Self {
        let mut builder = BatchBuilder::new();
        for _ in 0..shape.records_per_batch {
            let key = (shape.key_size > 0).then(|| content.next(shape.key_size));
            let value = content.next(shape.record_size);
            builder.push(Timestamp(0), key.as_deref(), Some(&value), &[]);
        }
        let codec = Codec::from(shape.compression);
        let batch = builder.compress(codec.into(), &mut Codecs::default());
        let bytes = batch.bytes().slice(HEADER_SIZE..);
        let length = bytes.len() as u64;
        let shift =
            |bit: usize| checksum_combine(CrcAlgorithm::Crc32Iscsi, 1u64 << bit, 0, length) as u32;
        Self {
            template: *batch.header().as_bytes(),
            crc: crc32_iscsi(&bytes),
            shifted_bits: array::from_fn(shift),
            bytes,
        }
    }
}

impl Payload {
    pub(super) fn new(shape: &Shape) -> Self {
        let mut content = match shape.compression {
            Compression::None => Content::random(),
            _ => Content::text(),
        };
        Self {
            records: shape.records_per_batch as u64,
            value_bytes: shape.batch_bytes(),
            bodies: array::from_fn(|_| Body::new(shape, &mut content)),
        }
    }

    pub(super) fn records_per_batch(&self) -> u64 {
        self.records
    }

    pub(super) fn value_bytes(&self) -> u64 {
        self.value_bytes
    }

    pub(super) fn mean_batch_size(&self) -> usize {
        let sizes = self.bodies.iter().map(|body| body.bytes.len());
        HEADER_SIZE + sizes.sum::<usize>() / BODIES
    }

    /// The sequence number `batches` batches after `first`.
    pub(super) fn sequence_after(&self, first: Sequence, batches: u64) -> Sequence {
        let unwrapped = first.0 as u64 + batches * self.records;
        Sequence((unwrapped % (1 << 31)) as i32)
    }

    pub(super) fn header(&self, batch: BatchId, time: Timestamp) -> [u8; HEADER_SIZE] {
        let body = self.choose(batch);
        let mut header = body.template;
        let mut put = |at: usize, field: &[u8]| header[at..][..field.len()].copy_from_slice(field);
        put(BASE_TIMESTAMP, &time.0.to_be_bytes());
        put(MAX_TIMESTAMP, &time.0.to_be_bytes());
        put(PRODUCER_ID, &batch.producer.id.0.to_be_bytes());
        put(PRODUCER_EPOCH, &batch.producer.epoch.0.to_be_bytes());
        put(BASE_SEQUENCE, &batch.sequence.0.to_be_bytes());
        let header_crc = crc32_iscsi(&header[CRC_COVERS..]);
        let mut crc = body.crc;
        for (bit, shifted) in body.shifted_bits.iter().enumerate() {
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
    use skidway_records::{CheckedBatch, ProducerEpoch, ProducerId};

    use super::*;

    pub(in crate::load) const PRODUCER: Producer =
        Producer { id: ProducerId(77), epoch: ProducerEpoch(3) };

    pub(in crate::load) fn payload(record_size: usize, records_per_batch: usize) -> Payload {
        Payload::new(&Shape { record_size, records_per_batch, ..Shape::BULK })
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
    fn compressed_batches_inflate_to_keyed_records_and_have_the_stated_ratio() {
        for (compression, ratios) in [(Compression::Lz4, 2.0..2.4), (Compression::Zstd, 3.2..3.8)] {
            let shape = Shape { compression, key_size: 16, ..Shape::BULK };
            let payload = Payload::new(&shape);
            let ratio = shape.batch_bytes() as f64 / payload.mean_batch_size() as f64;
            assert!(ratios.contains(&ratio), "{compression:?}: {ratio}");
            for partition in 0..BODIES as i32 {
                let id = BatchId { producer: PRODUCER, partition, sequence: Sequence(0) };
                let (batch, mut codecs) = (whole(&payload, id), Codecs::default());
                assert_eq!(batch.header().codec(), compression.into());
                let records = batch.records(&mut codecs).unwrap().map(Result::unwrap);
                let sizes = records.map(|it| (it.key.unwrap().len(), it.value.unwrap().len()));
                assert_eq!(Vec::from_iter(sizes), [(16, 1024); 128]);
            }
        }
    }

    #[test]
    fn sequences_wrap_as_kafka_wraps_them() {
        let sequence = payload(1, 3).sequence_after(Sequence(i32::MAX - 1), 1);
        assert_eq!(sequence, Sequence(1));
    }
}
