//! Whole batches whose CRC holds.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::Bytes;

use crate::header::CRC_COVERS;
use crate::{
    BatchError, BatchHeader, Codec, Codecs, Compression, HEADER_SIZE, LeaderEpoch, Offset,
    ReadError, Record, Records, Timestamp, record,
};

/// Exactly one v2 batch, whose length and CRC hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedBatch {
    header: BatchHeader,
    bytes: Bytes,
}

/// What a search by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordTime {
    /// The record's offset.
    pub offset: Offset,
    /// The record's timestamp.
    pub timestamp: Timestamp,
}

impl CheckedBatch {
    /// Checks that `bytes` are one batch and no more.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(&bytes)?;
        check_whole(&header, &bytes)?;
        Ok(Self { header, bytes })
    }

    /// Makes a batch of `header` and `bytes`, whose first [`HEADER_SIZE`] are a gap for it.
    pub(crate) fn seal(
        mut header: BatchHeader,
        mut bytes: Vec<u8>,
        compression: Compression,
        codecs: &mut Codecs,
    ) -> Self {
        if compression != Compression::None {
            let mut compressed = vec![0; HEADER_SIZE];
            codecs.compressor.compress(compression, &bytes[HEADER_SIZE..], &mut compressed);
            bytes = compressed;
        }
        header.set_codec(compression.codec());
        header.seal(&bytes[HEADER_SIZE..]);
        bytes[..HEADER_SIZE].copy_from_slice(header.as_bytes());
        Self { header, bytes: bytes.into() }
    }

    /// A batch without records that spans `offsets`, of which there are from 1 to 2^31.
    pub fn empty(offsets: Range<Offset>, epoch: LeaderEpoch) -> Self {
        let last_delta = i32::try_from(offsets.end - offsets.start - 1).expect("it fits one batch");
        let mut header = BatchHeader::blank().stamped(offsets.start, epoch);
        header.set_last_offset_delta(last_delta);
        Self::seal(header, vec![0; HEADER_SIZE], Compression::None, &mut Codecs::default())
    }

    /// Its header.
    #[inline]
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The whole batch, header included.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The whole batch, header included.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// A copy with the two fields that a leader assigns.
    pub fn stamped(&self, base_offset: Offset, epoch: LeaderEpoch) -> Self {
        let header = self.header.stamped(base_offset, epoch);
        let bytes = [header.as_bytes(), &self.bytes[HEADER_SIZE..]].concat();
        Self { header, bytes: bytes.into() }
    }

    /// Its records, inflated into `codecs` if they are compressed.
    pub fn records<'a>(&'a self, codecs: &'a mut Codecs) -> Result<Records<'a>, ReadError> {
        Ok(Records::new(&self.header, self.inflated(codecs)?))
    }

    /// Its encoded records, inflated into `codecs` if they are compressed.
    pub fn inflated<'a>(&'a self, codecs: &'a mut Codecs) -> Result<&'a [u8], ReadError> {
        Ok(codecs.inflater.inflate(self.header.codec(), &self.bytes[HEADER_SIZE..])?)
    }

    /// The first record from offset `start` on whose timestamp is `time` or later.
    pub fn first_at_or_after(
        &self,
        time: Timestamp,
        start: Offset,
        codecs: &mut Codecs,
    ) -> Result<Option<RecordTime>, ReadError> {
        if self.header.max_timestamp() < time {
            return Ok(None);
        }
        for record in self.records(codecs)? {
            let Record { offset, timestamp, .. } = record?;
            if timestamp >= time && offset >= start {
                return Ok(Some(RecordTime { offset, timestamp }));
            }
        }
        Ok(None)
    }

    /// The first record that has the batch's largest timestamp.
    pub fn latest_record(&self, codecs: &mut Codecs) -> Result<Option<RecordTime>, ReadError> {
        let header = &self.header;
        self.first_at_or_after(header.max_timestamp(), header.base_offset(), codecs)
    }

    /// The batch with only the records that `keep` chooses, for compaction.
    ///
    /// Records keep their offsets and timestamps. The batch keeps its base and last offset, leader
    /// epoch and producer fields even if it ends up empty. `delete_horizon` is set unless the
    /// batch has one already. If nothing changes, the result shares this batch's bytes.
    pub fn retain(
        &self,
        delete_horizon: Option<Timestamp>,
        codecs: &mut Codecs,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<Self, ReadError> {
        let mut header = self.header;
        if let (Some(horizon), None) = (delete_horizon, header.delete_horizon()) {
            header.set_base_timestamp(horizon, true);
        }
        let inflated = self.inflated(codecs)?;
        let mut bytes = vec![0; HEADER_SIZE];
        if self.header.codec() != Codec::None {
            // It is dropped once it is compressed, and growing in steps would touch twice as much.
            bytes.reserve(inflated.len());
        }
        let (mut count, mut max) = (0, None);
        for record in Records::new(&self.header, inflated) {
            let record = record?;
            if keep(&record) {
                let time_delta = record.timestamp.0.wrapping_sub(header.base_timestamp().0);
                let offset_delta = record.offset - header.base_offset();
                record::put_prefix(&mut bytes, time_delta, offset_delta, record.payload.len());
                bytes.extend_from_slice(record.payload);
                count += 1;
                max = max.max(Some(record.timestamp));
            }
        }
        header.set_count(count);
        if header == self.header {
            return Ok(self.clone());
        }
        // An empty batch keeps its timestamp, by which its producer expires.
        let max = max.unwrap_or(header.max_timestamp());
        header.set_max_timestamp(max, header.timestamp_type());
        if count == 0 {
            bytes.shrink_to_fit();
        }
        let codec = if count > 0 { header.codec() } else { Codec::None };
        Ok(Self::seal(header, bytes, codec.into(), codecs))
    }
}

/// Iterates over batches laid back to back, checking each. It ends after the first error, which
/// is [`BatchError::Truncated`] if the last batch is merely incomplete.
#[derive(Clone, Debug)]
pub struct Batches {
    rest: Bytes,
    failed: bool,
}

impl Batches {
    /// Starts at the first byte of `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, failed: false }
    }

    /// The bytes after the last good batch returned.
    pub fn rest(&self) -> &Bytes {
        &self.rest
    }

    fn take_batch(&mut self) -> Result<CheckedBatch, BatchError> {
        let header = BatchHeader::parse(&self.rest)?;
        check_whole(&header, &self.rest[..header.size().min(self.rest.len())])?;
        Ok(CheckedBatch { header, bytes: self.rest.split_to(header.size()) })
    }
}

impl Iterator for Batches {
    type Item = Result<CheckedBatch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed || self.rest.is_empty() {
            return None;
        }
        let batch = self.take_batch();
        self.failed = batch.is_err();
        Some(batch)
    }
}

/// Checks the batch that `slices` begin with, wherever they cut it, without joining them. What
/// follows the batch is ignored.
pub fn check_split<'a>(
    slices: impl IntoIterator<Item = &'a [u8]>,
) -> Result<BatchHeader, BatchError> {
    let mut slices = slices.into_iter();
    let mut head = [0; HEADER_SIZE];
    let mut found = 0;
    let mut after_head: &[u8] = &[];
    for slice in slices.by_ref() {
        let (part, rest) = slice.split_at(slice.len().min(HEADER_SIZE - found));
        head[found..found + part.len()].copy_from_slice(part);
        found += part.len();
        if found == HEADER_SIZE {
            after_head = rest;
            break;
        }
    }
    let header = BatchHeader::parse(&head[..found])?;
    let needed = header.size();
    let mut digest = header.start_crc();
    for slice in [after_head].into_iter().chain(slices) {
        let part = &slice[..slice.len().min(needed - found)];
        digest.update(part);
        found += part.len();
        if found == needed {
            return compare_crc(&header, digest.finalize() as u32).map(|()| header);
        }
    }
    Err(BatchError::Truncated { needed, found })
}

/// Checks that `bytes`, which begin with `header`, are that batch exactly.
#[inline]
pub(crate) fn check_whole(header: &BatchHeader, bytes: &[u8]) -> Result<(), BatchError> {
    let (needed, found) = (header.size(), bytes.len());
    match found.cmp(&needed) {
        Ordering::Less => Err(BatchError::Truncated { needed, found }),
        Ordering::Greater => Err(BatchError::TrailingBytes(found - needed)),
        Ordering::Equal => compare_crc(header, crc_fast::crc32_iscsi(&bytes[CRC_COVERS..])),
    }
}

#[inline]
fn compare_crc(header: &BatchHeader, computed: u32) -> Result<(), BatchError> {
    match header.crc() {
        stored if stored == computed => Ok(()),
        stored => Err(BatchError::Crc { stored, computed }),
    }
}
