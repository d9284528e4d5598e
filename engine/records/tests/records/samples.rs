//! Batches to test with, good and forged.

use bytes::Bytes;
use fastrand::Rng;
use skidway_records::*;

pub(crate) const CODECS: [Codec; 5] =
    [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
pub(crate) const NOW: Timestamp = Timestamp(1_700_000_000_000);
pub(crate) const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: ProducerEpoch(3) };

/// A record that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub(crate) offset: Offset,
    pub(crate) timestamp: Timestamp,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub(crate) fn random_samples(rng: &mut Rng) -> Vec<Sample> {
    let blob = |rng: &mut Rng| {
        let size = if rng.bool() { rng.usize(..3) } else { rng.usize(..200) };
        (rng.u8(..5) > 0).then(|| (0..size).map(|_| rng.u8(..4)).collect())
    };
    let sample = |index| Sample {
        offset: Offset(index),
        timestamp: Timestamp(NOW.0 + rng.i64(-100_000..100_000)),
        key: blob(rng),
        value: blob(rng),
        headers: (0..rng.u8(..3)).map(|n| (vec![b'a' + n], blob(rng))).collect(),
    };
    let mut samples: Vec<_> = (0..12).map(sample).collect();
    samples.truncate(rng.usize(1..=12));
    samples
}

pub(crate) fn builder(samples: &[Sample]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for sample in samples {
        let headers =
            sample.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        let (key, value) = (sample.key.as_deref(), sample.value.as_deref());
        builder.push(sample.timestamp, key, value, &headers.collect::<Vec<_>>());
    }
    builder
}

/// One record with a key for each timestamp.
pub(crate) fn at_times(times: &[i64]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for &time in times {
        builder.push(Timestamp(time), Some(b"key"), Some(b"value"), &[]);
    }
    builder
}

pub(crate) fn compress(builder: BatchBuilder, codec: Codec) -> CheckedBatch {
    builder.compress(codec.into(), &mut Codecs::default())
}

pub(crate) fn read(batch: &CheckedBatch, codecs: &mut Codecs) -> Result<Vec<Sample>, ReadError> {
    let own = |record: Record<'_>| Sample {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: record.headers.map(|it| (it.key.into(), it.value.map(Vec::from))).collect(),
    };
    batch.records(codecs)?.map(|record| record.map(own)).collect()
}

/// The batch after `edit`, with its length and CRC made true again.
pub(crate) fn forge(batch: &CheckedBatch, edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.bytes().to_vec();
    edit(&mut bytes);
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

/// The batch with `body` in place of its records.
pub(crate) fn with_body(batch: &CheckedBatch, codec: Codec, body: &[u8]) -> CheckedBatch {
    let forged = forge(batch, |bytes| {
        bytes[22] = codec as u8;
        bytes.truncate(HEADER_SIZE);
        bytes.extend_from_slice(body);
    });
    CheckedBatch::parse(forged).unwrap()
}
