//! Cutting a byte stream into frames. Each is a 32-bit length and that many bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::ApiKey;

/// The bytes that a frame's length takes.
pub const LENGTH_SIZE: usize = 4;

/// An API key, a version, a correlation id and a null client id.
const MIN_REQUEST_SIZE: usize = 10;
/// A correlation id.
const MIN_RESPONSE_SIZE: usize = 4;

/// Why a stream cannot be cut into frames. The connection is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The length is less than a header, or negative.
    #[error("a frame cannot be {0} bytes long")]
    TooShort(i32),
    /// The length is over the limit.
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    TooLong {
        /// The stated length.
        size: usize,
        /// The limit that applies to it.
        limit: usize,
    },
    /// The request names no API of Kafka's.
    #[error("unknown API key {0}")]
    UnknownApi(i16),
}

/// The largest request of an API, under a `socket.request.max.bytes` of `max`.
///
/// Decoded requests take many times their size, so only those that carry opaque data may be large.
fn request_limit(api: ApiKey, max: usize) -> usize {
    use ApiKey::*;
    max.min(match api {
        Produce | JoinGroup | SyncGroup => usize::MAX,
        ApiVersions | SaslHandshake | SaslAuthenticate => 512 << 10,
        _ => 8 << 20,
    })
}

/// The size, length field included, of the request that `buffered` begins with. It is `None` until
/// 6 bytes have come, which is enough to refuse a request or to set memory aside for it.
#[inline]
pub fn request_size(buffered: &[u8], max: usize) -> Result<Option<usize>, FrameError> {
    let Some(size) = stated_size(buffered, MIN_REQUEST_SIZE, max)? else {
        return Ok(None);
    };
    let Some(key) = buffered[LENGTH_SIZE..].first_chunk() else {
        return Ok(None);
    };
    let key = i16::from_be_bytes(*key);
    let api = ApiKey::try_from(key).or(Err(FrameError::UnknownApi(key)))?;
    match request_limit(api, max) {
        limit if size > limit => Err(FrameError::TooLong { size, limit }),
        _ => Ok(Some(LENGTH_SIZE + size)),
    }
}

/// Takes the first request off `buffer` if it is all there, and returns it without its length.
#[inline]
pub fn split_request(buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, FrameError> {
    Ok(request_size(buffer, max)?.and_then(|size| split(buffer, size - LENGTH_SIZE)))
}

/// Takes the first response off `buffer` if it is all there, and returns it without its length.
pub fn split_response(buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, FrameError> {
    Ok(stated_size(buffer, MIN_RESPONSE_SIZE, max)?.and_then(|size| split(buffer, size)))
}

#[inline]
fn stated_size(buffered: &[u8], min: usize, limit: usize) -> Result<Option<usize>, FrameError> {
    let Some(stated) = buffered.first_chunk().copied().map(i32::from_be_bytes) else {
        return Ok(None);
    };
    match usize::try_from(stated) {
        Ok(size) if size > limit => Err(FrameError::TooLong { size, limit }),
        Ok(size) if size >= min => Ok(Some(size)),
        _ => Err(FrameError::TooShort(stated)),
    }
}

#[inline]
fn split(buffer: &mut BytesMut, size: usize) -> Option<Bytes> {
    (buffer.len() >= LENGTH_SIZE + size).then(|| {
        buffer.advance(LENGTH_SIZE);
        buffer.split_to(size).freeze()
    })
}

/// A frame being written, whose length is not yet known.
pub(crate) struct OpenFrame {
    pub(crate) start: usize,
}

impl OpenFrame {
    #[inline]
    pub(crate) fn begin(out: &mut BytesMut) -> Self {
        let start = out.len();
        out.put_i32(0);
        Self { start }
    }

    /// Fills in the length, counting `elsewhere` bytes that are sent but are not in `out`.
    #[inline]
    pub(crate) fn close(self, out: &mut BytesMut, elsewhere: usize) {
        let (length, frame) = out[self.start..].split_at_mut(LENGTH_SIZE);
        let size = i32::try_from(frame.len() + elsewhere).expect("a frame under 2 GiB");
        length.copy_from_slice(&size.to_be_bytes());
    }
}
