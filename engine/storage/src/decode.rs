//! What the readers of all file formats share.

use bytes::{Buf, Bytes, TryGetError};

/// Bytes have a valid checksum, but not the layout that their version requires.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// Reads a count, then that many items.
pub(crate) fn decode_list<T, List: FromIterator<T>>(
    bytes: &mut Bytes,
    mut item: impl FnMut(&mut Bytes) -> Result<T, Malformed>,
) -> Result<List, Malformed> {
    (0..bytes.try_get_u32_le()?).map(|_| item(bytes)).collect()
}
