//! Reading a client's frames within the node's budget for requests.
//!
//! A buffer grows with the bytes that have really come, not with the length that a frame claims.
//! When the budget is spent, small frames still pass, and larger ones queue for it.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use skidway_host::{Instant, Socket};

use super::slow_clients::ClientWait;
use crate::shard::request_memory::{Lease, Overdraft, QueueEntry, RequestMemory, SMALL};

/// The least that is read at once while memory lasts: several pipelined small requests.
const USUAL: usize = 32 << 10;

/// Read past the end of a large frame, to learn the next one's size at the cost of a tiny copy.
const LOOKAHEAD: usize = 256;

/// What a read came to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Received {
    Bytes,
    End,
}

/// The bytes that a connection has read and not yet handled. Empty, it holds no buffer.
#[derive(Default)]
pub(super) struct RequestBuffer {
    buffer: BytesMut,
    lease: Option<Rc<Lease>>,
    /// Clients tend to repeat themselves, so this sizes the next buffer.
    last_frame: usize,
    /// Whether a frame of over [`SMALL`] has come whole.
    is_proven: bool,
    /// Held while it waits for memory rather than for the client.
    place: Option<QueueEntry>,
    /// The first frame's number in that queue, which it keeps from one wait to the next.
    number: Option<u64>,
    /// The wait for the first frame, and how much of that had come when it last moved.
    hold: Option<(ClientWait, usize)>,
}

impl RequestBuffer {
    /// For a connection that brings `unread` bytes, at most [`SMALL`], from another shard.
    pub(super) fn holding(unread: &[u8], is_proven: bool, memory: &Rc<RequestMemory>) -> Self {
        Self {
            buffer: unread.into(),
            lease: (!unread.is_empty()).then(|| memory.lease(unread.len(), None)),
            is_proven,
            ..Self::default()
        }
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// How long it has held part of a frame, with the rest up to the client.
    pub(super) fn awaits_client(&mut self, now: Instant) -> Option<ClientWait> {
        self.hold_if(!self.buffer.is_empty() && self.place.is_none(), now)
    }

    /// For when nothing is read. Gives how long it has held more than any connection may, unless
    /// that `is_our_fault`.
    pub(super) fn pause(
        &mut self,
        memory: &Rc<RequestMemory>,
        is_our_fault: bool,
        now: Instant,
    ) -> Option<ClientWait> {
        self.place = None;
        let is_small = self.buffer.len() <= SMALL;
        // A few bytes of the next frame would keep all of the last one's buffer.
        if !is_our_fault && is_small && self.lease.as_ref().is_some_and(|it| it.bytes > SMALL) {
            self.buffer = self.buffer[..].into();
            self.lease = Some(memory.lease(self.buffer.len(), None));
        }
        self.hold_if(!is_our_fault && !is_small, now)?;
        let (hold, _) = self.hold.as_mut()?;
        hold.moved_at = now;
        Some(*hold)
    }

    fn hold_if(&mut self, holds: bool, now: Instant) -> Option<ClientWait> {
        if !holds {
            self.hold = None;
            return None;
        }
        let (held, since, moved_at) = (self.buffer.len(), now, now);
        let (hold, before) =
            self.hold.get_or_insert((ClientWait { since, moved_at, sent: 0 }, held));
        if *before != held {
            (hold.moved_at, *before) = (now, held);
        }
        Some(*hold)
    }

    /// Takes the first `size` bytes, which have all come.
    #[inline]
    pub(super) fn take(&mut self, size: usize) -> (Bytes, Rc<Lease>) {
        let frame = self.buffer.split_to(size).freeze();
        let lease = self.lease.clone().expect("a buffer has a lease");
        (self.last_frame, self.hold, self.number) = (size, None, None);
        self.is_proven |= size > SMALL;
        self.release_if_empty();
        (frame, lease)
    }

    /// Reads once. `frame` is the size of the incomplete first frame, if that is known yet.
    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &dyn Socket,
        memory: &Rc<RequestMemory>,
        frame: Option<usize>,
    ) -> Poll<io::Result<Received>> {
        ready!(socket.poll_readable(cx));
        if let Err(class) = self.make_room(memory, frame) {
            let turn = (class, *self.number.get_or_insert_with(|| memory.take_number()));
            self.place.get_or_insert_with(|| memory.enqueue(turn, cx.waker()));
            return Poll::Pending;
        }
        self.place = None;
        let room = self.buffer.capacity() - self.buffer.len();
        let read = socket.poll_recv(cx, &mut self.buffer, room);
        self.release_if_empty();
        read.map_ok(|count| match count {
            0 => Received::End,
            _ => Received::Bytes,
        })
    }

    fn release_if_empty(&mut self) {
        if self.buffer.is_empty() {
            (self.buffer, self.lease) = (BytesMut::new(), None);
        }
    }

    /// Fails with the class of size in which the frame must wait.
    fn make_room(&mut self, memory: &Rc<RequestMemory>, frame: Option<usize>) -> Result<(), u32> {
        let (held, capacity) = (self.buffer.len(), self.buffer.capacity());
        let needed = frame.unwrap_or(self.last_frame);
        let earned = USUAL.max(4 * held).max(2 * self.last_frame);
        // Move early if we must move at all: there is less to copy.
        if capacity > held && capacity >= needed.min(earned / 4) {
            return Ok(());
        }
        let size = (needed + LOOKAHEAD).clamp(USUAL, earned);
        let overdraft = self.lease.as_ref().and_then(|it| it.overdraft.clone());
        let (size, overdraft) = match frame {
            Some(frame) if frame > SMALL => self.grant(memory, frame, size, overdraft)?,
            _ if overdraft.is_some() || memory.has_queue() || memory.budget.available() < size => {
                (SMALL, None)
            }
            _ => (size, None),
        };
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.lease) = (buffer, None);
        self.lease = Some(memory.lease(size, overdraft));
        Ok(())
    }

    /// The buffer that a large `frame` gets when it has earned `size`, and its overdraft.
    fn grant(
        &self,
        memory: &Rc<RequestMemory>,
        frame: usize,
        mut size: usize,
        overdraft: Option<Rc<Overdraft>>,
    ) -> Result<(usize, Option<Rc<Overdraft>>), u32> {
        let (class, available) = memory.terms(frame, self.is_proven);
        // With nothing read past its end, the overdraft ends with the frame.
        let overdrawn_size = size.min(frame);
        if overdraft.is_some() {
            return Ok((overdrawn_size, overdraft));
        }
        if !memory.is_next(class, self.number) {
            return Err(class);
        }
        // If all of the budget went to parts of frames, they could finish only one at a time.
        let limit = memory.budget.limit();
        if available < size + limit / 2 && frame <= limit / 16 {
            size = size.max(frame);
        }
        if available >= size {
            return Ok((size, None));
        }
        Ok((overdrawn_size, Some(memory.overdraw(class).ok_or(class)?)))
    }
}
