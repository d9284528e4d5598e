//! One blocking connection.

use std::io::{self, Read, Write};
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use skidway_protocol::messages::{
    MetadataRequest, MetadataResponse, RequestHeader, ResponseHeader,
};
use skidway_protocol::{ApiRequest, Decodable, Encodable, HeaderVersion, StrBytes};

use super::Transport;

/// A longer frame is taken for garbage.
pub const MAX_FRAME: usize = 256 << 20;

/// A connection to one broker. [`call`](Self::call) is the usual way to use it; the other methods
/// are its parts, for pipelining and for sending bad bytes.
#[derive(Debug)]
pub struct Connection {
    stream: Transport,
    sent: i32,
    /// Holds the last frame. It is used again once nothing refers to that, since fresh pages
    /// would cost a consumer more than the bytes in them.
    buffer: Bytes,
}

impl Connection {
    /// Connects, with a minute's timeout on each operation.
    pub fn open(address: SocketAddr) -> Result<Self> {
        Self::open_with_timeout(address, Duration::from_secs(60))
    }

    /// Connects, with `timeout` on each operation.
    pub fn open_with_timeout(address: SocketAddr, timeout: Duration) -> Result<Self> {
        Transport::open(address, timeout).map(Self::over)
    }

    /// Uses a stream that is already open.
    pub fn over(stream: Transport) -> Self {
        Self { stream, sent: 0, buffer: Bytes::new() }
    }

    /// The stream underneath.
    pub fn into_transport(self) -> Transport {
        self.stream
    }

    /// Sends a request and waits for its response.
    pub fn call<R: ApiRequest>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let correlation_id = self.send(version, request)?;
        self.receive::<R>(version, correlation_id)
    }

    /// Sends a request and returns its correlation id.
    pub fn send<R: ApiRequest>(&mut self, version: i16, request: &R) -> Result<i32> {
        self.sent = self.sent.wrapping_add(1);
        self.send_bytes(&encode_request(version, self.sent, request)?)?;
        Ok(self.sent)
    }

    /// Waits for the next response, which must be the one to this request.
    pub fn receive<R: ApiRequest>(
        &mut self,
        version: i16,
        correlation_id: i32,
    ) -> Result<R::Response> {
        decode_response::<R>(version, correlation_id, self.expect_frame()?)
    }

    /// The metadata of every topic.
    pub fn metadata(&mut self) -> Result<MetadataResponse> {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    /// Whether the broker hangs up, rather than answer or stay silent.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    /// The next frame without its length.
    pub fn expect_frame(&mut self) -> Result<Bytes> {
        let frame = self.receive_frame()?;
        frame.context("the broker closed the connection")
    }

    /// Sends bytes as they are.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)?;
        self.stream.flush()
    }

    /// The next frame without its length, or `None` if the broker closed the connection instead.
    pub fn receive_frame(&mut self) -> Result<Option<Bytes>> {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        let mut length = [0; 4];
        match self.stream.read_exact(&mut length) {
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {
                return Ok(None);
            }
            result => result.context("waiting for a response")?,
        }
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_FRAME, "a response claims {length} bytes");
        let mut buffer = mem::take(&mut self.buffer).try_into_mut().unwrap_or_default();
        buffer.resize(length.max(buffer.len()), 0);
        self.stream.read_exact(&mut buffer[..length]).context("a response was cut short")?;
        self.buffer = buffer.freeze();
        Ok(Some(self.buffer.slice(..length)))
    }
}

/// A whole request frame, with its length.
pub fn encode_request<R: ApiRequest>(
    version: i16,
    correlation_id: i32,
    request: &R,
) -> Result<BytesMut> {
    encode_request_from(StrBytes::from_static_str("skidway-perf"), version, correlation_id, request)
}

/// As [`encode_request`], with another client id.
pub fn encode_request_from<R: ApiRequest>(
    client_id: StrBytes,
    version: i16,
    correlation_id: i32,
    request: &R,
) -> Result<BytesMut> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id));
    let mut frame = BytesMut::new();
    frame.put_u32(0);
    header.encode(&mut frame, R::header_version(version))?;
    request.encode(&mut frame, version)?;
    let length = u32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Decodes a frame, less its length, that must hold one response and nothing more.
pub fn decode_response<R: ApiRequest>(
    version: i16,
    correlation_id: i32,
    mut frame: Bytes,
) -> Result<R::Response> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
    ensure!(
        header.correlation_id == correlation_id,
        "expected the response to request {correlation_id}, got that to {}",
        header.correlation_id
    );
    let response = R::Response::decode(&mut frame, version)?;
    ensure!(frame.is_empty(), "{} bytes follow a response", frame.len());
    Ok(response)
}
