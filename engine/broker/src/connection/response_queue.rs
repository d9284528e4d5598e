//! Replies on their way out.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use skidway_host::{Charge, Instant, Socket};
use skidway_shard::ReplyMemory;

use super::slow_clients::{CHECK_INTERVAL, ClientWait};
use crate::api::handler::Response;
use crate::shard::request_memory::SMALL;

#[derive(Default)]
pub(super) struct ResponseQueue {
    queue: VecDeque<Bytes>,
    /// Small replies, which follow the queue and are sent as one piece.
    buffer: BytesMut,
    /// For the replies in the queue.
    charges: Vec<Charge>,
    /// There is one while the socket has not taken all.
    stall: Option<Stall>,
}

struct Stall {
    /// The bytes that were left when it began.
    at_first: usize,
    /// When the socket last took any, and what was left then: the pieces, and the bytes of the first.
    moved_at: Instant,
    left: (usize, usize),
    /// The bytes taken since it began, and when they were last counted.
    sent: (usize, Instant),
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

    /// The wait for the client to read what is still here, which began at `since`.
    pub(super) fn awaits_client(&mut self, since: Instant, now: Instant) -> Option<ClientWait> {
        let left = (self.queue.len(), self.queue.front()?.len());
        let bytes = || self.queue.iter().map(Bytes::len).sum::<usize>();
        let begin = || Stall { at_first: bytes(), moved_at: now, left, sent: (0, now) };
        let stall = self.stall.get_or_insert_with(begin);
        if stall.left != left {
            (stall.moved_at, stall.left) = (now, left);
        }
        // Not in every turn, since a reply may have thousands of pieces.
        if now >= stall.sent.1 + CHECK_INTERVAL {
            stall.sent = (stall.at_first.saturating_sub(bytes()), now);
        }
        Some(ClientWait { since, moved_at: stall.moved_at, sent: stall.sent.0 })
    }

    fn seal(&mut self) {
        if !self.buffer.is_empty() {
            self.queue.push_back(self.buffer.split().freeze());
        }
    }
}
