//! One control connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::channel::oneshot;
use skidway_host::Signal;
use skidway_metadata::FormatVersion;
use skidway_peer::{Hello, Limits, Peer, PeerConnection};

use super::requests::ControlResponse;
use crate::raft::{ControlMessage, ControlRequest, TICKS_TO_ELECTION};

/// A snapshot travels as one frame, so this bounds the metadata.
pub(crate) const LIMITS: Limits = Limits { header: 1 << 10, payload: 256 << 20 };

/// A peer that leaves this much unread loses its connection. Nothing is ever dropped from an open one.
const MAX_QUEUED_BYTES: usize = LIMITS.payload + (64 << 20);
const MAX_QUEUED_SLICES: usize = 1 << 15;

const PING_TICKS: usize = TICKS_TO_ELECTION / 2;
const DEAD_TICKS: usize = 3 * TICKS_TO_ELECTION;

/// The side of a connection that other tasks see.
///
/// Its times are counted in ticks, so that a pause of this node is not held against the peer.
pub(crate) struct ControlConnection {
    pub(crate) peer: Peer,
    /// This node opened it.
    pub(crate) dialed: bool,
    /// What it may carry. It is closed when the cluster's version passes this.
    pub(crate) version: FormatVersion,
    /// Its own task holds the socket, which therefore closes when that ends.
    framed: Weak<PeerConnection>,
    queued_bytes: Cell<usize>,
    requests: RefCell<BTreeMap<u64, oneshot::Sender<ControlResponse>>>,
    asked: Cell<u64>,
    ticks_unheard: Cell<usize>,
    ticks_unsent: Cell<usize>,
    closed: Cell<Option<&'static str>>,
    wakeup: Signal,
}

impl ControlConnection {
    pub(crate) fn new(peer: Peer, dialed: bool, framed: &Rc<PeerConnection>) -> Self {
        Self {
            peer,
            dialed,
            version: framed.version,
            framed: Rc::downgrade(framed),
            queued_bytes: Cell::new(0),
            requests: RefCell::default(),
            asked: Cell::new(0),
            ticks_unheard: Cell::new(0),
            ticks_unsent: Cell::new(0),
            closed: Cell::new(None),
            wakeup: Signal::default(),
        }
    }

    pub(crate) fn send_hello(&self, hello: &Hello) {
        self.push(&hello.encode(), Bytes::new());
    }

    pub(crate) fn send(&self, message: &ControlMessage) {
        let (header, payload) = message.encode();
        self.push(&header, payload);
    }

    fn push(&self, header: &[u8], payload: Bytes) {
        let (None, Some(framed)) = (self.closed.get(), self.framed.upgrade()) else {
            return;
        };
        let size = framed.queue(header, [payload]);
        self.queued_bytes.update(|queued| queued + size);
        if self.queued_bytes.get() > MAX_QUEUED_BYTES || framed.queued().len() > MAX_QUEUED_SLICES {
            self.close("it does not read what is sent");
        }
        self.wakeup.raise();
    }

    /// The receiver is cancelled if the connection closes or the peer can't answer.
    pub(crate) fn ask(&self, request: ControlRequest) -> oneshot::Receiver<ControlResponse> {
        let (sender, receiver) = oneshot::channel();
        if self.closed.get().is_none() {
            let id = self.asked.replace(self.asked.get() + 1);
            self.requests.borrow_mut().insert(id, sender);
            self.send(&ControlMessage::Request(id, request));
        }
        receiver
    }

    pub(crate) fn complete(&self, id: u64, answer: Option<ControlResponse>) {
        if let Some((sender, answer)) = self.requests.borrow_mut().remove(&id).zip(answer) {
            sender.send(answer).ok();
        }
    }

    pub(crate) fn hear(&self) {
        self.ticks_unheard.set(0);
    }

    /// Whether the peer has spoken in the last `ticks`.
    pub(crate) fn was_heard_within(&self, ticks: usize) -> bool {
        self.ticks_unheard.get() < ticks
    }

    /// Whether the peer has been silent for longer than one that is well ever is.
    pub(crate) fn has_missed_a_ping(&self) -> bool {
        !self.was_heard_within(PING_TICKS + 2)
    }

    pub(crate) fn tick(&self) {
        self.ticks_unheard.update(|ticks| ticks + 1);
        self.ticks_unsent.update(|ticks| ticks + 1);
        self.requests.borrow_mut().retain(|_, requester| !requester.is_canceled());
        if self.ticks_unheard.get() > DEAD_TICKS {
            self.close("it fell silent");
        } else if self.ticks_unsent.get() > DEAD_TICKS {
            self.close("it does not read what is sent");
        } else if self.ticks_unsent.get() >= PING_TICKS {
            self.send(&ControlMessage::Ping);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    /// Has its task end it.
    pub(crate) fn close(&self, reason: &'static str) {
        self.closed.set(self.closed.get().or(Some(reason)));
        self.requests.borrow_mut().clear();
        self.wakeup.raise();
    }

    /// Sends what it can. It fails once the connection is closed, and wakes the task when there is
    /// more.
    pub(crate) fn flush(&self, cx: &mut Context<'_>, framed: &PeerConnection) -> io::Result<()> {
        if let Some(reason) = self.closed.get() {
            return Err(io::Error::other(reason));
        }
        self.wakeup.register(cx.waker());
        if framed.queued().is_empty() {
            return Ok(());
        }
        if let Poll::Ready(sent) = framed.poll_flush(cx) {
            sent?;
        }
        let left = framed.queued().iter().map(Bytes::len).sum();
        if self.queued_bytes.replace(left) > left {
            self.ticks_unsent.set(0);
        }
        Ok(())
    }
}
