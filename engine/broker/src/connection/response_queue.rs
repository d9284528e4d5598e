//! Replies on their way out.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use skidway_host::{Charge, Instant, Socket};
use skidway_shard::ReplyMemory;

use super::request_buffer::SMALL;
use crate::api::handler::Response;

#[derive(Default)]
pub(super) struct ResponseQueue {
    queue: VecDeque<Bytes>,
    /// Small replies, which follow the queue and are sent as one piece.
    buffer: BytesMut,
    /// For the replies in the queue.
    charges: Vec<Charge>,
    /// Since when the socket has taken nothing, and what was left then: the pieces, and the bytes
    /// of the first.
    stall: Option<(Instant, (usize, usize))>,
}

impl ResponseQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.buffer.is_empty()
    }

    /// Whether to start no more requests until the socket has taken what is here.
    pub(super) fn is_full(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Where to write a small reply.
    pub(super) fn buffer(&mut self) -> &mut BytesMut {
        self.buffer.reserve(256);
        &mut self.buffer
    }

    /// Charges what has been written to [`ResponseQueue::buffer`], unless it is as small as it
    /// should be.
    pub(super) fn charge_buffer(&mut self, budget: &ReplyMemory) {
        if self.buffer.len() > SMALL {
            self.charges.push(budget.charge(self.buffer.capacity()));
            self.seal();
            self.buffer = BytesMut::new();
        }
    }

    pub(super) fn push(&mut self, response: Response) {
        self.seal();
        self.queue.extend(response.pieces);
        self.charges.extend(response.charges);
    }

    /// Ready once all is sent.
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &dyn Socket,
    ) -> Poll<io::Result<()>> {
        self.seal();
        if !self.queue.is_empty() {
            ready!(socket.poll_send(cx, &mut self.queue))?;
            self.charges.clear();
            self.stall = None;
        }
        Poll::Ready(Ok(()))
    }

    /// When the socket last took some of what is still here.
    pub(super) fn moved_at(&mut self, now: Instant) -> Instant {
        let left = (self.queue.len(), self.queue.front().map_or(0, Bytes::len));
        self.stall.take_if(|(_, before)| *before != left);
        self.stall.get_or_insert((now, left)).0
    }

    fn seal(&mut self) {
        if !self.buffer.is_empty() {
            self.queue.push_back(self.buffer.split().freeze());
        }
    }
}
