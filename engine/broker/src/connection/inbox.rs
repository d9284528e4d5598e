//! Reading a client's frames within the shard's budget for requests.
//!
//! A buffer grows with the bytes that have really come, never with the length that a frame claims.
//! When the budget is spent, small frames still pass, and one larger frame of each order of size may
//! overdraw it. So frames that are all half read cannot wait for each other for ever, and large
//! ones whose senders have stalled don't hold up smaller ones.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use skidway_host::{Budget, Charge, Instant, Signal, Socket};

/// A buffer that any connection may have, whatever the budget says.
pub(super) const SMALL: usize = 4 << 10;

/// The least that is read at once while memory lasts: several pipelined small requests.
const USUAL: usize = 32 << 10;

/// Read past the end of a large frame, to learn the next one's size at the cost of a tiny copy.
const LOOKAHEAD: usize = 256;

/// A shard's memory for requests that are being read, or whose batches aren't in a log yet.
pub(crate) struct RequestMemory {
    budget: Budget,
    /// The classes of size in which a frame overdraws the budget, a bit for each.
    overdrawn: Cell<u32>,
    released: Signal,
}

impl RequestMemory {
    pub(crate) fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self {
            budget: Budget::new(limit),
            overdrawn: Cell::new(0),
            released: Signal::default(),
        })
    }

    pub(crate) fn used(&self) -> usize {
        self.budget.used()
    }

    /// Whether frames have to wait for memory.
    pub(super) fn is_short(&self) -> bool {
        self.overdrawn.get() != 0 || self.budget.available() == 0
    }

    fn lease(self: &Rc<Self>, bytes: usize, overdraft: u32) -> Rc<Lease> {
        self.overdrawn.set(self.overdrawn.get() | overdraft);
        Rc::new(Lease {
            _charge: self.budget.charge(bytes),
            memory: Rc::clone(self),
            overdraft,
        })
    }
}

/// Keeps a buffer charged for as long as a frame in it is in use.
pub(crate) struct Lease {
    _charge: Charge,
    memory: Rc<RequestMemory>,
    /// The class of size that it overdraws in, or 0.
    overdraft: u32,
}

impl Drop for Lease {
    fn drop(&mut self) {
        (self.memory.overdrawn).update(|classes| classes & !self.overdraft);
        self.memory.released.raise();
    }
}

/// One bit for each power of four, so all overdrafts together are under 2⅓ times the largest.
fn size_class(frame: usize) -> u32 {
    1 << (frame.ilog2() / 2)
}

/// What a read came to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Received {
    Bytes,
    End,
}

/// The bytes that a connection has read and not yet handled. Empty, it holds no buffer.
#[derive(Default)]
pub(super) struct Inbox {
    buffer: BytesMut,
    lease: Option<Rc<Lease>>,
    /// Clients tend to repeat themselves, so this sizes the next buffer.
    last_frame: usize,
    /// Whether the last read waited for memory rather than for the client.
    starved: bool,
    /// When the first frame's sender was first waited for.
    waiting_since: Option<Instant>,
}

impl Inbox {
    /// For a connection that brings `unread` bytes, at most [`SMALL`], from another shard.
    pub(super) fn holding(unread: &[u8], memory: &Rc<RequestMemory>) -> Self {
        Self {
            buffer: unread.into(),
            lease: (!unread.is_empty()).then(|| memory.lease(unread.len(), 0)),
            ..Self::default()
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// Since when it has held part of a frame, with the rest up to the client.
    pub(super) fn awaits_client_since(&mut self, now: Instant) -> Option<Instant> {
        let awaits = !self.buffer.is_empty() && !self.starved;
        self.waiting_since = awaits.then(|| self.waiting_since.unwrap_or(now));
        self.waiting_since
    }

    /// Takes the first `size` bytes, which have all come.
    pub(super) fn take(&mut self, size: usize) -> (Bytes, Rc<Lease>) {
        let frame = self.buffer.split_to(size).freeze();
        let lease = self.lease.clone().expect("a buffer has a lease");
        (self.last_frame, self.waiting_since) = (size, None);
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
        self.starved = !self.make_room(memory, frame);
        if self.starved {
            memory.released.register(cx.waker());
            return Poll::Pending;
        }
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

    fn make_room(&mut self, memory: &Rc<RequestMemory>, frame: Option<usize>) -> bool {
        let (held, capacity) = (self.buffer.len(), self.buffer.capacity());
        let needed = frame.unwrap_or(self.last_frame);
        let earned = USUAL.max(4 * held).max(2 * self.last_frame);
        // Move early if we must move at all: there is less to copy.
        if capacity > held && capacity >= needed.min(earned / 4) {
            return true;
        }
        let size = (needed + LOOKAHEAD).clamp(USUAL, earned);
        let overdrawing = self
            .lease
            .as_ref()
            .is_some_and(|lease| lease.overdraft != 0);
        let (size, overdraft) = match frame {
            _ if !overdrawing && memory.budget.available() >= size => (size, 0),
            None | Some(..=SMALL) => (SMALL, 0),
            // With nothing read past its end, the overdraft ends with the frame.
            Some(frame) if overdrawing || memory.overdrawn.get() & size_class(frame) == 0 => {
                (size.min(frame), size_class(frame))
            }
            Some(_) => return false,
        };
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.lease) = (buffer, None);
        self.lease = Some(memory.lease(size, overdraft));
        true
    }
}
