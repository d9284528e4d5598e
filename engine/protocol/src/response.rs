//! Responses and their headers.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::fields::{Reader, Writer};
use crate::frame::OpenFrame;
use crate::{Decodable, DecodeError, Encodable, HeaderVersion, Message, RequestHeader, guard};

/// Room for the metadata of a million partitions.
const MAX_RESPONSE_FIELDS: usize = 16_000_000;

/// A message sets a field that its version lacks, or holds a string that is too long.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode version {version} of {message}: {cause}")]
pub struct EncodeError {
    message: &'static str,
    version: i16,
    cause: String,
}

/// Appends a whole frame to `out`: length, header and `response`, in the version of `request`.
/// On an error it appends nothing.
pub fn encode_response<M: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    request: RequestHeader,
    response: &M,
) -> Result<(), EncodeError> {
    let flexible = M::header_version(request.version) >= 1;
    let frame = begin_response(&mut Writer { out, flexible }, request);
    finish_frame(frame, out, response, request.version)
}

/// Decodes `frame`, which comes without its length, into its correlation id and its message.
pub fn decode_response<M: Decodable + Message + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, M), DecodeError> {
    let mut reader = Reader { rest: &frame, flexible: M::header_version(version) >= 1 };
    let correlation_id = reader.i32()?;
    reader.skip_tags()?;
    frame.advance(frame.len() - reader.rest.len());
    let limits = guard::Limits { fields: MAX_RESPONSE_FIELDS, weight: usize::MAX };
    let message = guard::decode(&mut frame, version, limits)?;
    Ok((correlation_id, message))
}

#[inline]
pub(crate) fn begin_response(writer: &mut Writer<'_>, request: RequestHeader) -> OpenFrame {
    let frame = OpenFrame::begin(writer.out);
    writer.out.put_i32(request.correlation_id);
    writer.no_tags();
    frame
}

pub(crate) fn finish_frame<M: Encodable>(
    frame: OpenFrame,
    out: &mut BytesMut,
    message: &M,
    version: i16,
) -> Result<(), EncodeError> {
    if let Err(cause) = message.encode(out, version) {
        out.truncate(frame.start);
        let message = std::any::type_name::<M>();
        return Err(EncodeError { message, version, cause: cause.to_string() });
    }
    frame.close(out, 0);
    Ok(())
}
