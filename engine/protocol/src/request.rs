//! Requests and their headers.

use std::borrow::Cow;
use std::ops::Range;

use bytes::{BufMut, Bytes, BytesMut};

use crate::fields::{Reader, Writer};
use crate::frame::OpenFrame;
use crate::{ApiKey, ApiRequest, DecodeError, EncodeError, MAX_REQUEST_FIELDS, guard, response};

/// What a response needs to know of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    /// The API.
    pub api: ApiKey,
    /// Its version, which may be one that nobody supports.
    pub version: i16,
    /// The client's number for the request.
    pub correlation_id: i32,
}

/// A request whose header has been read.
#[derive(Clone, Debug)]
pub struct Request {
    header: RequestHeader,
    frame: Bytes,
    client_id: Range<usize>,
    body_start: usize,
}

impl Request {
    /// Reads the header of `frame`, which comes without its length.
    #[inline]
    pub fn parse(frame: Bytes) -> Result<Self, DecodeError> {
        // The client id keeps its old encoding in flexible versions.
        let mut reader = Reader { rest: &frame, flexible: false };
        let key = reader.i16()?;
        let header = RequestHeader {
            api: ApiKey::try_from(key).or(Err(DecodeError::UnknownApi(key)))?,
            version: reader.i16()?,
            correlation_id: reader.i32()?,
        };
        let client_id_size = reader.string()?.unwrap_or_default().len();
        let client_id_end = frame.len() - reader.rest.len();
        reader.flexible = header.api.request_header_version(header.version) >= 2;
        reader.skip_tags()?;
        Ok(Self {
            header,
            client_id: client_id_end - client_id_size..client_id_end,
            body_start: frame.len() - reader.rest.len(),
            frame,
        })
    }

    /// Its header.
    #[inline]
    pub fn header(&self) -> RequestHeader {
        self.header
    }

    /// The name that the client gives itself; empty if none.
    pub fn client_id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.frame[self.client_id.clone()])
    }

    /// The frame that it was parsed from.
    #[inline]
    pub fn frame(&self) -> &Bytes {
        &self.frame
    }

    /// Decodes the body, within [`MAX_REQUEST_FIELDS`]. Strings and bytes in the result share the
    /// frame's buffer, so copy those that are kept.
    ///
    /// # Panics
    /// If `R` is not the request type of the header's API.
    pub fn decode<R: ApiRequest>(&self) -> Result<R, DecodeError> {
        assert_eq!(R::KEY, self.header.api as i16);
        let mut body = self.frame.slice(self.body_start..);
        let limits = guard::Limits {
            fields: MAX_REQUEST_FIELDS,
            // The second term allows any number of long values of similar size.
            weight: (1 << 28) + 8 * body.len(),
        };
        guard::decode(&mut body, self.header.version, limits)
    }

    #[inline]
    pub(crate) fn body(&self) -> &[u8] {
        &self.frame[self.body_start..]
    }
}

/// Appends a whole frame to `out`: length, header and `request`. On an error it appends nothing.
pub fn encode_request<R: ApiRequest>(
    out: &mut BytesMut,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
    request: &R,
) -> Result<(), EncodeError> {
    let writer = &mut Writer { out, flexible: R::header_version(version) >= 2 };
    let frame = begin_request(writer, R::KEY, version, correlation_id, client_id);
    response::finish_frame(frame, out, request, version)
}

#[inline]
pub(crate) fn begin_request(
    writer: &mut Writer<'_>,
    api: i16,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
) -> OpenFrame {
    let out = &mut *writer.out;
    let frame = OpenFrame::begin(out);
    out.put_i16(api);
    out.put_i16(version);
    out.put_i32(correlation_id);
    Writer { out, flexible: false }.string(client_id);
    writer.no_tags();
    frame
}
