//! TCP: two endpoints, each with a bounded stream of segments on its way to it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};

use super::{Fabric, Interface};
use crate::Tapped;
use crate::world::Nanos;

enum Segment {
    Data(usize),
    Fin,
    Reset,
}

/// One direction of a connection.
#[derive(Default)]
struct Inbound {
    /// Everything sent and not yet read. Only the first `arrived` bytes can be.
    bytes: BytesMut,
    arrived: usize,
    /// What is on its way, with when it is due. Just the first has an event, or is stalled.
    segments: VecDeque<(Nanos, Segment)>,
    finished: bool,
    reset: bool,
}

pub(super) struct Endpoint {
    pub(super) fabric: Rc<Fabric>,
    pub(super) interface: Rc<Interface>,
    pub(super) remote: Rc<Interface>,
    pub(super) address: SocketAddr,
    pub(super) peer_address: SocketAddr,
    peer: RefCell<Weak<Endpoint>>,
    /// Whether this is the end that dialled.
    is_caller: bool,
    capacity: usize,
    open: Cell<bool>,
    inbound: RefCell<Inbound>,
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
}

/// Where one end of a connection is.
pub(super) type EndpointAddress<'a> = (&'a Rc<Interface>, SocketAddr);

impl Endpoint {
    pub(super) fn pair(
        fabric: &Rc<Fabric>,
        caller: EndpointAddress<'_>,
        callee: EndpointAddress<'_>,
    ) -> [Rc<Self>; 2] {
        let pair =
            [Self::new(fabric, caller, callee, true), Self::new(fabric, callee, caller, false)];
        pair[0].peer.replace(Rc::downgrade(&pair[1]));
        pair[1].peer.replace(Rc::downgrade(&pair[0]));
        pair
    }

    fn new(
        fabric: &Rc<Fabric>,
        here: EndpointAddress<'_>,
        there: EndpointAddress<'_>,
        is_caller: bool,
    ) -> Rc<Self> {
        let seeded = 1 << fabric.world.pick(14..20);
        let endpoint = Rc::new(Self {
            fabric: Rc::clone(fabric),
            interface: Rc::clone(here.0),
            remote: Rc::clone(there.0),
            address: here.1,
            peer_address: there.1,
            peer: RefCell::default(),
            is_caller,
            capacity: fabric.socket_buffer.get().unwrap_or(seeded),
            open: Cell::new(true),
            inbound: RefCell::default(),
            reader: Cell::default(),
            writer: Cell::default(),
        });
        here.0.add_endpoint(&endpoint);
        endpoint
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.get()
    }

    fn peer(&self) -> Option<Rc<Self>> {
        self.peer.borrow().upgrade()
    }

    fn wake(&self, task: &Cell<Option<Waker>>) {
        self.fabric.world.scheduler.wake_queue.wake(task.take());
    }

    /// Puts a segment on its way to this endpoint.
    fn expect(self: &Rc<Self>, segment: Segment) {
        let due = self.fabric.world.now() + self.fabric.latency(&self.remote, &self.interface);
        let segments = &mut self.inbound.borrow_mut().segments;
        segments.push_back((due, segment));
        if segments.len() == 1 {
            self.deliver_at(due);
        }
    }

    fn tell_peer(&self, segment: Segment) {
        if let Some(peer) = self.peer().filter(|peer| peer.is_open()) {
            peer.expect(segment);
        }
    }

    pub(super) fn deliver_at(self: &Rc<Self>, time: Nanos) {
        let endpoint = Rc::clone(self);
        self.fabric.world.call_at(time, move || endpoint.deliver());
    }

    fn deliver(self: Rc<Self>) {
        let is_blocked = if self.is_caller {
            self.fabric.blocks(&self.interface, &self.remote)
        } else {
            self.fabric.blocks(&self.remote, &self.interface)
        };
        if is_blocked || !self.fabric.carries(&self.remote, &self.interface) {
            return self.fabric.stalled.borrow_mut().push(Rc::clone(&self));
        }
        let (mut inbound, now) = (self.inbound.borrow_mut(), self.fabric.world.now());
        while let Some((_, segment)) = inbound.segments.pop_front_if(|(due, _)| *due <= now) {
            match segment {
                Segment::Data(_) if !self.is_open() => self.tell_peer(Segment::Reset),
                _ if inbound.reset => {}
                Segment::Data(len) => inbound.arrived += len,
                Segment::Fin => inbound.finished = true,
                Segment::Reset => {
                    inbound.reset = true;
                    self.wake(&self.writer);
                }
            }
            self.wake(&self.reader);
        }
        if let Some(&(due, _)) = inbound.segments.front() {
            self.deliver_at(due);
        }
    }

    /// Loses the end of what is on its way to this endpoint.
    fn lose_some(&self) {
        let segments = &mut self.inbound.borrow_mut().segments;
        let kept = self.fabric.world.pick(0..segments.len() as u64 + 1) as usize;
        // Emptied rather than removed, since the first of them has an event already.
        for (_, segment) in segments.iter_mut().skip(kept) {
            *segment = Segment::Data(0);
        }
    }

    /// Closes after what was sent.
    pub(super) fn close(&self) {
        if self.open.replace(false) {
            self.tell_peer(Segment::Fin);
            if self.inbound.borrow().arrived > 0 {
                self.tell_peer(Segment::Reset);
            }
        }
    }

    /// Closes at once, without telling the peer.
    pub(super) fn close_silently(self: &Rc<Self>) {
        self.open.set(false);
        if let Some(peer) = self.peer() {
            peer.lose_some();
        }
        // A peer that waits for room probes the window, so it is reset once the machine is back.
        if self.inbound.borrow().bytes.len() >= self.capacity {
            self.expect(Segment::Data(0));
        }
    }

    /// Closes at once, and tells the peer.
    pub(super) fn abort(self: &Rc<Self>) {
        self.close_silently();
        self.tell_peer(Segment::Reset);
    }

    /// Resets both ends, as something between them might.
    pub(super) fn reset_both(self: &Rc<Self>) {
        for endpoint in self.peer().iter().chain([self]) {
            endpoint.lose_some();
            endpoint.expect(Segment::Reset);
        }
    }

    pub(super) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        let inbound = self.inbound.borrow();
        if self.is_open() && (inbound.arrived > 0 || inbound.finished || inbound.reset) {
            return Poll::Ready(());
        }
        self.reader.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    pub(super) fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let room = into.capacity() - into.len();
        assert!(0 < limit && limit <= room, "{limit} bytes, room for {room}");
        self.fabric.world.look_at_clock();
        ready!(self.poll_readable(cx));
        let mut inbound = self.inbound.borrow_mut();
        if inbound.arrived == 0 && !inbound.finished {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let count = inbound.arrived.min(limit);
        into.extend_from_slice(&inbound.bytes[..count]);
        inbound.bytes.advance(count);
        inbound.arrived -= count;
        if inbound.bytes.is_empty() {
            // Thousands of idle connections must not each keep their largest buffer.
            inbound.bytes = BytesMut::new();
        }
        if let Some(peer) = self.peer() {
            self.wake(&peer.writer);
        }
        Poll::Ready(Ok(count))
    }

    /// Sends to `peer`, which the caller keeps alive so that it can answer with a reset.
    pub(super) fn poll_send(
        &self,
        peer: &Rc<Self>,
        cx: &mut Context<'_>,
        queue: &mut VecDeque<Bytes>,
    ) -> Poll<io::Result<()>> {
        if !self.is_open() {
            return Poll::Pending;
        }
        if self.inbound.borrow().reset && !queue.is_empty() {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let mut sent = self.copy_to(peer, queue);
        while sent > 0 {
            let world = &self.fabric.world;
            let split = world.one_in(8).then(|| world.pick(1..sent as u64) as usize);
            let len = split.unwrap_or(sent);
            peer.expect(Segment::Data(len));
            sent -= len;
        }
        if queue.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.writer.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Moves what fits from `queue` into the peer's buffer, and says how much.
    fn copy_to(&self, peer: &Self, queue: &mut VecDeque<Bytes>) -> usize {
        let buffer = &mut peer.inbound.borrow_mut().bytes;
        let (before, to) = (buffer.len(), self.peer_address);
        while let Some(front) = queue.front_mut() {
            let room = peer.capacity - buffer.len();
            let bytes = &match front.len() <= room {
                true => queue.pop_front().unwrap_or_default(),
                false if room > 0 => front.split_to(room),
                false => break,
            };
            self.interface.tap.show(Tapped::Sent { to, bytes });
            buffer.extend_from_slice(bytes);
        }
        self.fabric.world.record(&buffer[before..]);
        buffer.len() - before
    }
}
