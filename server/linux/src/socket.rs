//! A TCP connection. A request costs one system call to receive and one to answer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem::{self, MaybeUninit};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use skidway_host::{DetachedSocket, Socket};

use crate::buffers::{MAX_IOVECS, consume, iovec};
use crate::checked;
use crate::io_budget::IoBudget;
use crate::reactor::{Reactor, Watch};
use crate::zero_copy::{PendingSend, ZeroCopy};

/// All of a connection that is not tied to a thread.
pub(crate) struct Stream {
    /// A send that the ring has yet to submit keeps it open.
    socket: Arc<socket2::Socket>,
    local: SocketAddr,
    peer: SocketAddr,
}

impl Stream {
    /// Takes a connected, non-blocking socket.
    pub(crate) fn new(socket: socket2::Socket, peer: SocketAddr) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        let (fd, on) = (socket.as_raw_fd(), 1_i32);
        let (value, len) = ((&raw const on).cast(), size_of_val(&on) as _);
        // A kernel that refuses it only costs a call more for each request.
        // SAFETY: the option is an `int`, which outlives the call.
        unsafe { libc::setsockopt(fd, libc::SOL_TCP, libc::TCP_INQ, value, len) };
        let local = ip_address(&socket.local_addr()?);
        Ok(Self { socket: Arc::new(socket), local, peer })
    }

    /// Receives into `room`. Returns the count, and whether more bytes or the end of the stream are
    /// waiting. `TCP_INQ` reports that, which saves a call that would find nothing.
    fn receive(&self, room: &mut [MaybeUninit<u8>]) -> io::Result<(usize, bool)> {
        #[repr(C)]
        struct Control {
            header: libc::cmsghdr,
            waiting: libc::c_int,
        }
        let mut buffer = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
        // SAFETY: both are plain C structures, for which all zeros mean empty.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<Control>() as _;
        // SAFETY: the message points at `room` and `control`, with their lengths.
        let count = checked(unsafe { libc::recvmsg(self.socket.as_raw_fd(), &mut message, 0) })?;
        let drained = control.header.cmsg_type == libc::TCP_CM_INQ && control.waiting == 0;
        Ok((count, count == 0 || !drained))
    }

    /// Sends at most `limit` bytes from the front of `queue`, and says how many the kernel took.
    fn send(&self, queue: &VecDeque<Bytes>, mut limit: usize) -> io::Result<usize> {
        if queue.len() == 1 {
            let bytes = &queue[0][..limit.min(queue[0].len())];
            return self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL);
        }
        let (mut iovecs, mut count) = ([const { MaybeUninit::uninit() }; MAX_IOVECS], 0);
        for (slot, buffer) in iovecs.iter_mut().zip(queue) {
            let len = buffer.len().min(limit);
            slot.write(iovec(&buffer[..len]));
            (limit, count) = (limit - len, count + 1);
            if limit == 0 {
                break;
            }
        }
        // SAFETY: it is a plain C structure, for which all zeros mean empty.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = iovecs.as_mut_ptr().cast();
        message.msg_iovlen = count;
        // SAFETY: that many iovecs were filled, and point into `queue`.
        checked(unsafe { libc::sendmsg(self.socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Closing with bytes unread resets the connection, and throws away what is still unsent.
        let (fd, nowhere) = (self.socket.as_raw_fd(), std::ptr::null_mut());
        // SAFETY: with `MSG_TRUNC`, TCP discards the bytes instead of writing them.
        unsafe { libc::recv(fd, nowhere, i32::MAX as usize, libc::MSG_TRUNC) };
    }
}

/// A [`Stream`] on the thread whose reactor watches it.
pub(crate) struct TcpSocket {
    watch: Watch,
    stream: Stream,
    budget: IoBudget,
    /// `None` without a ring, and for a peer on this machine, where the kernel would copy anyway.
    zero_copy: Option<Rc<ZeroCopy>>,
    /// The zero-copy send that the ring is making from the front of the caller's queue.
    pending_send: RefCell<Option<PendingSend>>,
}

impl TcpSocket {
    pub(crate) fn attach(
        reactor: &Rc<Reactor>,
        zero_copy: Option<&Rc<ZeroCopy>>,
        stream: Stream,
    ) -> io::Result<Box<dyn Socket>> {
        let watch = Watch::reads_and_writes(reactor, &stream.socket)?;
        watch.write().set();
        let (here, there) = (stream.local.ip(), stream.peer.ip());
        let is_remote = here != there && !there.is_loopback();
        Ok(Box::new(Self {
            watch,
            stream,
            budget: IoBudget::default(),
            zero_copy: zero_copy.filter(|_| is_remote).cloned(),
            pending_send: RefCell::default(),
        }))
    }

    /// Waits for the pending zero-copy send, if any, and removes the bytes that it sent from
    /// `queue`.
    fn poll_pending_send(
        &self,
        cx: &mut Context<'_>,
        queue: &mut VecDeque<Bytes>,
    ) -> Poll<io::Result<()>> {
        let mut pending_send = self.pending_send.borrow_mut();
        let Some(pending) = &mut *pending_send else {
            return Poll::Ready(Ok(()));
        };
        let sent = ready!(pending.poll_unpin(cx)).map_err(io::Error::other).flatten();
        *pending_send = None;
        if !sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.watch.write().set();
            consume(queue, sent?);
        }
        Poll::Ready(Ok(()))
    }
}

impl Socket for TcpSocket {
    fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.watch.read().poll(cx));
        if !self.budget.may_receive(self.watch.reactor().turns()) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let (count, more) = loop {
            ready!(self.poll_readable(cx));
            match self.stream.receive(&mut into.spare_capacity_mut()[..limit]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.watch.read().clear(),
                received => break received?,
            }
        };
        // SAFETY: the kernel wrote that many bytes at the start of the spare room.
        unsafe { into.set_len(into.len() + count) };
        if !more {
            self.watch.read().clear();
        }
        let reactor = self.watch.reactor();
        self.budget.count_received(reactor.turns(), count, &reactor.recent_input);
        Poll::Ready(Ok(count))
    }

    fn poll_send(&self, cx: &mut Context<'_>, queue: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        consume(queue, 0);
        while !queue.is_empty() {
            if let Some(zero_copy) = &self.zero_copy {
                ready!(self.poll_pending_send(cx, queue))?;
                if queue.is_empty() {
                    break;
                }
                ready!(self.watch.write().poll(cx));
                if let Some(pending) = zero_copy.send(&self.stream.socket, queue) {
                    // Cleared now, since clearing it after the result could erase a writable event
                    // that came with it.
                    self.watch.write().clear();
                    self.pending_send.replace(Some(pending));
                    continue;
                }
            }
            ready!(self.watch.write().poll(cx));
            let reactor = self.watch.reactor();
            let limit = self.budget.left_to_send(reactor.turns(), &reactor.recent_input);
            if limit == 0 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match self.stream.send(queue, limit) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.watch.write().clear(),
                sent => {
                    let sent = sent?;
                    self.budget.count_sent(reactor.turns(), sent);
                    consume(queue, sent);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn local_address(&self) -> SocketAddr {
        self.stream.local
    }

    fn peer_address(&self) -> SocketAddr {
        self.stream.peer
    }

    fn detach(self: Box<Self>) -> DetachedSocket {
        DetachedSocket(Box::new(self.stream))
    }
}

/// The address of a TCP socket. An IPv4 client of an IPv6 listener is given as IPv4.
pub(crate) fn ip_address(address: &socket2::SockAddr) -> SocketAddr {
    let mut address = address.as_socket().expect("a TCP socket has an IP address");
    address.set_ip(address.ip().to_canonical());
    address
}
