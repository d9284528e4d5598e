//! Empty batches that stand for offsets whose records compaction removed.
//!
//! With them every batch starts where the one before it ends. That is what protects a base offset,
//! which lies outside the CRC, and lets a follower refuse any gap.

use std::ops::Range;

use bytes::BufMut;
use skidway_records::{BatchHeader, CheckedBatch, HEADER_SIZE, LeaderEpoch, Offset};

/// The most offsets that an empty batch spans, unless one original batch had more.
pub(crate) const MAX_SPAN: i64 = i32::MAX as i64;

/// An empty batch over `offsets`, of which there are from 1 to 2^31.
pub(crate) fn empty_batch(offsets: Range<Offset>, epoch: LeaderEpoch) -> CheckedBatch {
    let last_delta = i32::try_from(offsets.end - offsets.start - 1).expect("it fits one batch");
    let mut covered = Vec::with_capacity(HEADER_SIZE);
    covered.put_i16(0); // Attributes.
    covered.put_i32(last_delta);
    covered.put_bytes(0xff, 30); // -1 for both timestamps, the producer and the sequence.
    covered.put_i32(0); // Records.

    let mut bytes = Vec::with_capacity(HEADER_SIZE);
    bytes.put_i64(offsets.start.0);
    bytes.put_i32(HEADER_SIZE as i32 - 12);
    bytes.put_i32(epoch.0);
    bytes.put_i8(2);
    bytes.put_u32(crc_fast::crc32_iscsi(&covered));
    bytes.extend(covered);
    CheckedBatch::parse(bytes.into()).expect("an empty batch is valid")
}

/// The offsets that a batch spans.
pub(crate) fn span(header: &BatchHeader) -> Range<Offset> {
    header.base_offset()..header.end_offset()
}

/// `batch` shortened to `within`. Replicas compact at different times, so an empty batch from one
/// may reach into offsets that another holds. A batch with records is returned as it is.
pub(crate) fn clip(batch: CheckedBatch, within: Range<Offset>) -> CheckedBatch {
    let whole = span(batch.header());
    let part = whole.start.max(within.start)..whole.end.min(within.end);
    if batch.header().count() != 0 || part == whole || part.is_empty() {
        return batch;
    }
    empty_batch(part, batch.header().leader_epoch())
}
