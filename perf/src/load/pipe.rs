//! A non-blocking connection that sends large buffers without copying them.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::AsRawFd;

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use skidway_protocol::ApiRequest;
use skidway_test_kit::client::{Connection, MAX_FRAME, Transport, encode_request};

/// Below this a copy is cheaper than one more slice in the system call.
const COPY_BELOW: usize = 1024;
const MAX_SLICES: usize = 256;
const READ_SIZE: usize = 16 << 10;

pub(super) struct Pipe {
    socket: Transport,
    pub(super) output: Output,
    input: BytesMut,
    scratch: Box<[u8]>,
}

/// Bytes waiting to be sent: first `queue`, then `tail`.
#[derive(Default)]
pub(super) struct Output {
    queue: VecDeque<Bytes>,
    pub(super) tail: BytesMut,
}

impl Output {
    pub(super) fn put_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < COPY_BELOW {
            self.tail.extend_from_slice(bytes);
        } else {
            self.seal_tail();
            self.queue.push_back(bytes.clone());
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queue.push_back(self.tail.split().freeze());
        }
    }

    /// Writes until nothing is left or the writer would block.
    pub(super) fn write_to(&mut self, writer: &mut impl Write) -> io::Result<()> {
        self.seal_tail();
        while let Some(first) = self.queue.front() {
            let result = if self.queue.len() == 1 {
                writer.write(first)
            } else {
                let pieces = self.queue.iter().take(MAX_SLICES);
                writer.write_vectored(&pieces.map(|piece| IoSlice::new(piece)).collect::<Vec<_>>())
            };
            match result {
                Ok(written) => self.advance(written),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(first) = self.queue.front_mut() {
            if count < first.len() {
                return first.advance(count);
            }
            count -= first.len();
            self.queue.pop_front();
        }
    }
}

impl Pipe {
    pub(super) fn new(
        connection: Connection,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let socket = connection.into_transport();
        socket.socket().set_nonblocking(true)?;
        let source = &mut SourceFd(&socket.socket().as_raw_fd());
        registry.register(source, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            socket,
            output: Output::default(),
            input: BytesMut::new(),
            scratch: vec![0; READ_SIZE].into(),
        })
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.socket.is_encrypted()
    }

    pub(super) fn send(&mut self, version: i16, id: i32, request: &impl ApiRequest) -> Result<()> {
        self.output.tail.unsplit(encode_request(version, id, request)?);
        Ok(self.flush()?)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.output.write_to(&mut self.socket)?;
        match self.socket.flush() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }

    /// Reads what has arrived. Without TLS, a short read is taken to have emptied the socket,
    /// which saves a system call but may leave a close unseen: the caller learns of that from the
    /// event.
    pub(super) fn fill(&mut self) -> io::Result<()> {
        loop {
            match self.socket.read(&mut self.scratch) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => {
                    self.input.extend_from_slice(&self.scratch[..count]);
                    if count < READ_SIZE && !self.socket.is_encrypted() {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// The next whole frame that [`fill`](Self::fill) read, less its length.
    pub(super) fn next_frame(&mut self) -> io::Result<Option<Bytes>> {
        let Some(length) = self.input.first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_FRAME {
            return Err(io::Error::other(format!("a response claims {length} bytes")));
        }
        if self.input.len() < 4 + length {
            return Ok(None);
        }
        self.input.advance(4);
        Ok(Some(self.input.split_to(length).freeze()))
    }
}
