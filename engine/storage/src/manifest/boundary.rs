//! A position between two batches of a segment.

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{BatchHeader, Offset, Timestamp};

use crate::decode::Malformed;

/// Far beyond the end of any file, and far enough from overflow for all sums of positions.
pub(crate) const MAX_POSITION: u64 = 1 << 44;

/// A boundary between two batches of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchBoundary {
    /// The base offset of the batch after it.
    pub offset: Offset,
    /// The bytes before it in the segment's file.
    pub position: u64,
    /// No batch before it in the segment has a later timestamp. Exact unless there was damage.
    pub max_timestamp: Timestamp,
}

impl BatchBoundary {
    /// The start of the segment at `base`.
    pub(crate) fn first(base: Offset) -> Self {
        Self { offset: base, position: 0, max_timestamp: Timestamp(-1) }
    }

    /// The other end of the batch that starts here.
    #[inline]
    pub(crate) fn after(self, header: &BatchHeader) -> Self {
        Self {
            offset: header.end_offset(),
            position: self.position + header.size() as u64,
            max_timestamp: self.max_timestamp.max(header.max_timestamp()),
        }
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_i64_le(self.offset.0);
        out.put_u64_le(self.position);
        out.put_i64_le(self.max_timestamp.0);
    }

    pub(super) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let boundary = Self {
            offset: Offset(bytes.try_get_i64_le()?),
            position: bytes.try_get_u64_le()?,
            max_timestamp: Timestamp(bytes.try_get_i64_le()?),
        };
        (boundary.position <= MAX_POSITION).then_some(boundary).ok_or(Malformed)
    }
}
