//! One connection to one broker, on which requests may be pipelined.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use skidway_host::Socket;
use skidway_protocol::{ApiRequest, decode_response, encode_request, split_response};

const READ_SIZE: usize = 16 << 10;

pub(crate) struct Connection {
    socket: Box<dyn Socket>,
    unsent: VecDeque<Bytes>,
    unread: BytesMut,
    last_correlation_id: i32,
    /// The correlation ids of the requests that await replies.
    awaited: VecDeque<i32>,
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            unsent: VecDeque::new(),
            unread: BytesMut::new(),
            last_correlation_id: 0,
            awaited: VecDeque::new(),
        }
    }

    /// Queues a request that gets no reply. It leaves with the next `flush` or `receive`.
    pub(crate) fn tell<R: ApiRequest>(&mut self, version: i16, request: &R) {
        self.last_correlation_id += 1;
        let mut frame = BytesMut::with_capacity(256);
        encode_request(&mut frame, version, self.last_correlation_id, Some("sim"), request)
            .expect("the request fits its version");
        self.unsent.push_back(frame.freeze());
    }

    /// Queues a request whose reply must be received, in order.
    pub(crate) fn ask<R: ApiRequest>(&mut self, version: i16, request: &R) {
        self.tell(version, request);
        self.awaited.push_back(self.last_correlation_id);
    }

    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.socket.poll_send(cx, &mut self.unsent)).await
    }

    /// The next reply. One that is malformed or out of order is the broker's bug, and panics.
    pub(crate) async fn receive<R: ApiRequest>(&mut self, version: i16) -> io::Result<R::Response> {
        let frame = poll_fn(|cx| self.poll_frame(cx)).await?;
        let (id, response) = decode_response(frame, version).expect("the reply is well formed");
        assert_eq!(Some(id), self.awaited.pop_front(), "replies keep their order");
        Ok(response)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        if !self.unsent.is_empty()
            && let Poll::Ready(sent) = self.socket.poll_send(cx, &mut self.unsent)
        {
            sent?;
        }
        loop {
            let frame = split_response(&mut self.unread, 1 << 30).expect("the reply has a length");
            if let Some(frame) = frame {
                return Poll::Ready(Ok(frame));
            }
            ready!(self.socket.poll_readable(cx));
            if self.unread.capacity() - self.unread.len() < 1024 {
                self.unread.reserve(READ_SIZE);
            }
            let room = self.unread.capacity() - self.unread.len();
            if ready!(self.socket.poll_recv(cx, &mut self.unread, room))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}
