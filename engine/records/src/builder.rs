//! Making batches.

use crate::header::{CONTROL, TRANSACTIONAL};
use crate::record::{nullable_size, put_nullable, put_prefix};
use crate::{
    BatchHeader, CheckedBatch, Codecs, Compression, HEADER_SIZE, Header, Producer, Record,
    Sequence, Timestamp, TimestampType, varint,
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
        Self {
            header: BatchHeader::blank(),
            bytes: vec![0; HEADER_SIZE],
        }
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
        let index = self.header.count();
        if index == 0 {
            self.header.set_base_timestamp(timestamp, false);
        }
        let max = self.header.max_timestamp().max(timestamp);
        (self.header).set_max_timestamp(max, TimestampType::CreateTime);
        self.header.set_last_offset_delta(index);
        self.header.set_count(index + 1);

        let header_fields = headers.iter().flat_map(|it| [Some(it.key), it.value]);
        let payload = nullable_size(key)
            + nullable_size(value)
            + varint::size(headers.len() as i64)
            + header_fields.clone().map(nullable_size).sum::<usize>();
        let time_delta = timestamp.0.wrapping_sub(self.header.base_timestamp().0);
        put_prefix(&mut self.bytes, time_delta, index.into(), payload);
        put_nullable(&mut self.bytes, key);
        put_nullable(&mut self.bytes, value);
        varint::put(&mut self.bytes, headers.len() as i64);
        header_fields.for_each(|field| put_nullable(&mut self.bytes, field));
    }

    /// How many records were pushed.
    pub fn count(&self) -> i32 {
        self.header.count()
    }

    /// The batch's size so far, without compression.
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
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its records are hidden from readers of committed data.
    Abort = 0,
    /// Its records stand.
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
        Some(Self {
            outcome,
            coordinator_epoch: i32::from_be_bytes(*epoch),
        })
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
