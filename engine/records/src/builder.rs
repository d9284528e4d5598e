//! Making batches.

use crate::header::{CONTROL, TRANSACTIONAL};
use crate::record::{nullable_size, put_nullable, put_prefix};
use crate::{
    BatchHeader, CheckedBatch, Codec, Codecs, Compression, HEADER_SIZE, Header, Producer, Record,
    Records, Sequence, Timestamp, TimestampType, varint,
};

/// Builds a batch as a producer would: [`push`](Self::push) records, then
/// [`finish`](Self::finish). Its base offset is 0 and it has no leader epoch.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// A gap for the header, then the records.
    bytes: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// A batch with no records and no producer.
    pub fn new() -> Self {
        Self::reusing(Vec::new())
    }

    /// As [`new`](Self::new), in the memory of an earlier batch.
    pub fn reusing(mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        bytes.resize(HEADER_SIZE, 0);
        Self { header: BatchHeader::blank(), bytes }
    }

    /// Names the idempotent producer and the first record's sequence number.
    #[must_use]
    pub fn producer(mut self, producer: Producer, base_sequence: Sequence) -> Self {
        self.header.set_producer(producer, Some(base_sequence));
        self
    }

    /// Makes the batch part of its producer's transaction.
    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.set_flag(TRANSACTIONAL, true);
        self
    }

    /// Adds a record.
    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        self.push_with(timestamp, key, value, headers.iter().copied());
    }

    /// As [`push`](Self::push), for headers that are not in a slice.
    #[inline]
    pub fn push_with<'h>(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'h>> + Clone,
    ) {
        let index = self.header.count();
        if index == 0 {
            self.header.set_base_timestamp(timestamp, false);
        }
        let max = self.header.max_timestamp().max(timestamp);
        self.header.set_max_timestamp(max, TimestampType::CreateTime);
        self.header.set_last_offset_delta(index);
        self.header.set_count(index + 1);

        let payload = payload_size(key, value, headers.clone());
        let time_delta = timestamp.0.wrapping_sub(self.header.base_timestamp().0);
        put_prefix(&mut self.bytes, time_delta, index.into(), payload);
        put_nullable(&mut self.bytes, key);
        put_nullable(&mut self.bytes, value);
        varint::put(&mut self.bytes, headers.clone().count() as i64);
        for header in headers {
            put_nullable(&mut self.bytes, Some(header.key));
            put_nullable(&mut self.bytes, header.value);
        }
    }

    /// The most that a record adds to the size of any batch.
    #[inline]
    pub fn bound<'h>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'h>>,
    ) -> usize {
        // A length, the attributes, a timestamp delta and an offset delta.
        5 + 1 + 10 + 5 + payload_size(key, value, headers)
    }

    /// How many records were pushed.
    #[inline]
    pub fn count(&self) -> i32 {
        self.header.count()
    }

    /// The batch's size so far, without compression.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The batch, not compressed.
    ///
    /// # Panics
    /// If it is 2 GiB or more, which the format cannot express.
    pub fn finish(self) -> CheckedBatch {
        self.compress(Compression::None, &mut Codecs::default())
    }

    /// As [`finish`](Self::finish), with compression.
    pub fn compress(self, compression: Compression, codecs: &mut Codecs) -> CheckedBatch {
        CheckedBatch::seal(self.header, self.bytes, compression, codecs)
    }

    /// Compresses the batch, and leaves its producer to be named later. The records pass through
    /// `scratch`, so that nothing is allocated once that and the batch's memory are large enough.
    pub fn close(
        self,
        compression: Compression,
        codecs: &mut Codecs,
        scratch: &mut Vec<u8>,
    ) -> OutgoingBatch {
        let Self { mut header, mut bytes } = self;
        if compression != Compression::None {
            scratch.clear();
            codecs.compressor.compress(compression, &bytes[HEADER_SIZE..], scratch);
            // If compression would enlarge the records, they are sent uncompressed.
            if HEADER_SIZE + scratch.len() < bytes.len() {
                bytes.truncate(HEADER_SIZE);
                bytes.extend_from_slice(scratch);
                header.set_codec(compression.codec());
            }
        }
        OutgoingBatch { header, bytes }
    }

    /// Its memory, for [`reusing`](Self::reusing).
    pub fn into_buffer(self) -> Vec<u8> {
        self.bytes
    }
}

#[inline]
fn payload_size<'h>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = Header<'h>>,
) -> usize {
    let (count, size) = headers.fold((0, 0), |(count, size), it| {
        (count + 1, size + nullable_size(Some(it.key)) + nullable_size(it.value))
    });
    nullable_size(key) + nullable_size(value) + varint::size(count) + size
}

/// A producer's finished batch. It is stamped each time it is sent, since its producer's epoch and
/// its sequence can change between attempts.
#[derive(Debug)]
pub struct OutgoingBatch {
    header: BatchHeader,
    bytes: Vec<u8>,
}

impl OutgoingBatch {
    /// Names its producer and first sequence number, if it has any, and sets its CRC.
    pub fn stamp(&mut self, producer: Option<(Producer, Sequence)>, transactional: bool) {
        if let Some((producer, base_sequence)) = producer {
            self.header.set_producer(producer, Some(base_sequence));
        }
        self.header.set_flag(TRANSACTIONAL, transactional);
        self.header.seal(&self.bytes[HEADER_SIZE..]);
        self.bytes[..HEADER_SIZE].copy_from_slice(self.header.as_bytes());
    }

    /// The whole batch, as it was last stamped.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its memory, for [`BatchBuilder::reusing`].
    pub fn into_buffer(self) -> Vec<u8> {
        self.bytes
    }
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its records are hidden from readers of committed data.
    Abort = 0,
    /// Its records are visible to all readers.
    Commit = 1,
}

/// The control record that ends a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// How the transaction ended.
    pub outcome: Outcome,
    /// The epoch of the coordinator that decided so.
    pub coordinator_epoch: i32,
}

impl Marker {
    /// Reads a record of a control batch. Other kinds of control record give `None`.
    pub fn parse(record: &Record<'_>) -> Option<Self> {
        // The key and the value each open with a version, and later versions only add fields.
        let outcome = match record.key?.get(2..4)? {
            [0, 0] => Outcome::Abort,
            [0, 1] => Outcome::Commit,
            _ => return None,
        };
        let epoch = record.value?.get(2..)?.first_chunk()?;
        Some(Self { outcome, coordinator_epoch: i32::from_be_bytes(*epoch) })
    }

    /// The marker in the batch that has this `header` and `body`, if it holds one.
    #[inline]
    pub fn in_batch(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        // No broker compresses a control batch.
        if !header.is_control() || header.codec() != Codec::None {
            return None;
        }
        Self::parse(&Records::new(header, body).next()?.ok()?)
    }

    /// The control batch that ends the transaction of `producer`.
    pub fn to_batch(self, producer: Producer, now: Timestamp) -> CheckedBatch {
        let mut builder = BatchBuilder::new().transactional();
        builder.header.set_flag(CONTROL, true);
        builder.header.set_producer(producer, None);
        let key = [0, 0, 0, self.outcome as u8];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        builder.push(now, Some(&key), Some(&value), &[]);
        builder.finish()
    }
}
