//! A process's handle on a connection, and its way from one thread to another.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures::channel::oneshot;
use skidway_host::{DetachedSocket, Socket};

use super::Interface;
use super::connection::Endpoint;
use crate::world::{MILLISECOND, World};

pub(super) struct SimSocket {
    pub(super) endpoint: Rc<Endpoint>,
    pub(super) peer: Rc<Endpoint>,
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        self.endpoint.close();
    }
}

impl Socket for SimSocket {
    fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.endpoint.poll_readable(cx)
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        self.endpoint.poll_recv(cx, into, limit)
    }

    fn poll_send(&self, cx: &mut Context<'_>, queue: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        self.endpoint.poll_send(&self.peer, cx, queue)
    }

    fn local_address(&self) -> SocketAddr {
        self.endpoint.address
    }

    fn peer_address(&self) -> SocketAddr {
        self.endpoint.peer_address
    }

    fn detach(self: Box<Self>) -> DetachedSocket {
        let world = Rc::clone(&self.endpoint.fabric.world);
        let interface = Rc::clone(&self.endpoint.interface);
        let (holder, dropped) = oneshot::channel();
        let detached = &interface.detached;
        let id = detached.last_id.get() + 1;
        detached.last_id.set(id);
        detached.sockets.borrow_mut().insert(id, self);
        close_if_dropped(world, interface, id, dropped);
        DetachedSocket(Box::new(DetachedHandle { id, _holder: holder }))
    }
}

/// Represents a detached socket. The socket itself is not `Send`, so it stays with its interface.
struct DetachedHandle {
    id: u64,
    _holder: oneshot::Sender<()>,
}

/// Closes the socket if its handle is dropped before it is attached.
fn close_if_dropped(
    world: Rc<World>,
    at: Rc<Interface>,
    id: u64,
    mut handle: oneshot::Receiver<()>,
) {
    Rc::clone(&world).call_at(world.now() + MILLISECOND, move || {
        if handle.try_recv().is_err() {
            at.detached.sockets.borrow_mut().remove(&id);
        } else if at.detached.sockets.borrow().contains_key(&id) {
            close_if_dropped(world, at, id, handle);
        }
    });
}

/// The sockets of a process that are between threads.
#[derive(Default)]
pub(super) struct Detached {
    sockets: RefCell<BTreeMap<u64, Box<SimSocket>>>,
    last_id: Cell<u64>,
}

impl Detached {
    pub(super) fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        let handle = socket.0.downcast::<DetachedHandle>().ok();
        let socket = handle.and_then(|handle| self.sockets.borrow_mut().remove(&handle.id));
        let message = "this process did not detach the socket";
        Ok(socket.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, message))?)
    }

    pub(super) fn clear(&self) {
        self.sockets.take();
    }
}
