//! What the readers of all file formats share.

use bytes::{Buf, Bytes, TryGetError};
use skidway_host::document::{Document, Format};
use skidway_records::{PartitionId, TopicId};
use uuid::Uuid;

/// Bytes have a valid checksum, but not the layout that their version requires.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// The body of `document`, if its version is from 1 to that of `format`.
pub(crate) fn known_body(document: Document, format: Format) -> Result<Bytes, Malformed> {
    (1..=format.version).contains(&document.version).then_some(document.body).ok_or(Malformed)
}

/// Reads a count, then that many items.
pub(crate) fn decode_list<T, List: FromIterator<T>>(
    bytes: &mut Bytes,
    mut item: impl FnMut(&mut Bytes) -> Result<T, Malformed>,
) -> Result<List, Malformed> {
    (0..bytes.try_get_u32_le()?).map(|_| item(bytes)).collect()
}

pub(crate) fn decode_partition(bytes: &mut Bytes) -> Result<PartitionId, Malformed> {
    let topic = TopicId(Uuid::from_u128(bytes.try_get_u128()?));
    Ok(PartitionId { topic, index: bytes.try_get_i32_le()? })
}
