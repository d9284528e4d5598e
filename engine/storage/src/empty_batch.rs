//! Empty batches that stand for offsets whose records compaction removed.
//!
//! With them every batch starts where the one before it ends. That is what protects a base offset,
//! which lies outside the CRC, and lets a follower refuse any gap.

use std::ops::Range;

use skidway_records::{BatchHeader, CheckedBatch, Offset};

/// The most offsets that an empty batch spans, unless one original batch had more.
pub(crate) const MAX_SPAN: i64 = i32::MAX as i64;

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
    CheckedBatch::empty(part, batch.header().leader_epoch())
}
