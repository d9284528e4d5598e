//! Frames: a FlatBuffers header, then a payload that is never looked at or copied.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | length of the header, little-endian |
//! | 4 | length of the payload |
//! | … | header, then payload |

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use skidway_host::Socket;

const PREFIX: usize = 8;

/// How much is read when the end of the frame is near or unknown. What this takes of the next frame
/// is all that may be copied.
const READ_AHEAD: usize = 16 << 10;

/// A frame up to this size gets its whole buffer at once. A larger one must earn it by arriving.
const TRUSTED: usize = 8 << 20;

/// The largest buffer that an idle connection keeps. A node may have thousands of them.
const KEPT_WHILE_IDLE: usize = 64 << 10;

/// A received frame. Both parts are slices of one buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// To be verified before it is used.
    pub header: Bytes,
    /// As it was sent.
    pub payload: Bytes,
}

/// The largest frame that a reader takes, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the header.
    pub header: usize,
    /// For the payload.
    pub payload: usize,
}

/// Adds a frame to a queue for [`Socket::poll_send`], and gives its size. Only `header` is copied.
pub fn push_frame(
    queue: &mut VecDeque<Bytes>,
    header: &[u8],
    payload: impl IntoIterator<Item = Bytes>,
) -> usize {
    let position = queue.len();
    queue.push_back(Bytes::new());
    queue.extend(payload.into_iter().filter(|slice| !slice.is_empty()));
    let payload_len: usize = queue.range(position..).map(Bytes::len).sum();
    let mut start = BytesMut::with_capacity(PREFIX + header.len());
    for len in [header.len(), payload_len] {
        start.put_u32_le(len.try_into().expect("a frame is under 4 GiB"));
    }
    start.put_slice(header);
    queue[position] = start.freeze();
    PREFIX + header.len() + payload_len
}

/// Cuts what a socket receives into frames.
#[derive(Debug)]
pub struct FrameReader {
    limits: Limits,
    buffer: BytesMut,
    /// The most that `buffer` has had room for. It can take that back once the frames are dropped.
    allocated: usize,
    received: u64,
}

impl FrameReader {
    /// A reader for a socket from which `unread` has already been taken.
    pub fn new(limits: Limits, unread: BytesMut) -> Self {
        Self { limits, allocated: unread.capacity(), buffer: unread, received: 0 }
    }

    /// The next frame. Dropping the future loses nothing.
    pub async fn next(&mut self, socket: &dyn Socket) -> io::Result<Frame> {
        poll_fn(|cx| self.poll_next(cx, socket)).await
    }

    /// The next frame; `UnexpectedEof` once the other side has closed, `InvalidData` over a limit.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        socket: &dyn Socket,
    ) -> Poll<io::Result<Frame>> {
        loop {
            let lengths = self.lengths()?;
            let size = PREFIX + lengths.map_or(0, |(header, payload)| header + payload);
            if let Some((header, _)) = lengths.filter(|_| self.buffer.len() >= size) {
                let mut payload = self.buffer.split_to(size).freeze().slice(PREFIX..);
                let header = payload.split_to(header);
                let is_idle = payload.is_empty() && self.buffer.is_empty();
                if size > TRUSTED || is_idle && self.allocated > KEPT_WHILE_IDLE {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    self.allocated = self.buffer.capacity();
                }
                return Poll::Ready(Ok(Frame { header, payload }));
            }
            ready!(socket.poll_readable(cx));
            let earned = TRUSTED.max(self.buffer.len());
            let limit = (size - self.buffer.len()).clamp(READ_AHEAD, earned);
            let limit = match self.buffer.capacity() - self.buffer.len() {
                // Growing now would move what has arrived of this frame.
                spare if lengths.is_some() && self.buffer.capacity() >= size => limit.min(spare),
                _ => limit,
            };
            self.buffer.reserve(limit);
            self.allocated = self.allocated.max(self.buffer.capacity());
            match ready!(socket.poll_recv(cx, &mut self.buffer, limit))? {
                0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                count => self.received += count as u64,
            }
        }
    }

    /// The bytes received so far. While this grows, the other side is alive.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// The memory that it holds for the frame under way.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// What it has received past its last frame.
    pub fn into_unread(self) -> BytesMut {
        self.buffer
    }

    fn lengths(&self) -> io::Result<Option<(usize, usize)>> {
        let Some(mut prefix) = self.buffer.get(..PREFIX) else {
            return Ok(None);
        };
        let (header, payload) = (prefix.get_u32_le() as usize, prefix.get_u32_le() as usize);
        if header > self.limits.header || payload > self.limits.payload {
            let reason = format!("a frame of {header} + {payload} bytes is over the limit");
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        Ok(Some((header, payload)))
    }
}
