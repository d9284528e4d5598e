//! Large sends that the network card reads straight from our buffers, with `SEND_ZC`.
//!
//! The kernel keeps such a buffer until the other side has acknowledged it, and counts it as locked
//! memory. So each thread has a limit on the bytes in flight, and beyond that it sends with a copy.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::mem;
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot;
use io_uring::{opcode, squeue::Entry, types::Fd};

use crate::buffers::{MAX_IOVECS, iovec};
use crate::ring::Ring;
use crate::usage::ThreadLoad;

/// The most bytes that one thread has in flight. The chunks that these buffers keep alive may be
/// larger; a store that has too many of those pinned hands out copies.
const MAX_IN_FLIGHT: usize = 16 << 20;
/// The most in one send. The kernel takes only what fits in the socket, but counts all as locked.
const MAX_SEND: usize = 1 << 20;
/// Pinning a page costs more than copying a part of it, so many small buffers are copied.
const MIN_MEAN_BUFFER: usize = 8 << 10;
/// How many large sends are copied after the kernel has refused a zero-copy one.
const BACKOFF_SENDS: u32 = 256;

/// Starts one thread's zero-copy sends, and counts the bytes in flight.
#[derive(Default)]
pub(crate) struct ZeroCopy {
    /// Weak, since the ring holds the sends, which hold this.
    ring: Weak<Ring>,
    /// The smallest send that uses zero copy; 0 for none.
    min_size: usize,
    in_flight: Cell<usize>,
    backoff: Cell<u32>,
    load: Arc<ThreadLoad>,
}

impl ZeroCopy {
    pub(crate) fn new(ring: &Rc<Ring>, min_size: usize, load: &Arc<ThreadLoad>) -> Self {
        Self { ring: Rc::downgrade(ring), min_size, load: Arc::clone(load), ..Self::default() }
    }

    /// Starts to send the front of `queue`, unless that is better copied.
    pub(crate) fn send(
        self: &Rc<Self>,
        socket: &Arc<socket2::Socket>,
        queue: &VecDeque<Bytes>,
    ) -> Option<PendingSend> {
        let front = || queue.iter().take(MAX_IOVECS);
        let whole: usize = front().map(Bytes::len).sum();
        let size = whole.min(MAX_SEND);
        let is_large =
            self.min_size > 0 && whole >= self.min_size.max(MIN_MEAN_BUFFER * front().len());
        if !is_large || self.in_flight.get() + size > MAX_IN_FLIGHT {
            return None;
        }
        if self.backoff.replace(self.backoff.get().saturating_sub(1)) > 0 {
            return None;
        }
        let (ring, mut room) = (self.ring.upgrade()?, size);
        let buffers = Vec::from_iter(front().map_while(|buffer| {
            let taken = (room > 0).then_some(buffer.len().min(room))?;
            room -= taken;
            Some(buffer.slice(..taken))
        }));
        let (reply, pending) = oneshot::channel();
        self.in_flight.update(|in_flight| in_flight + size);
        ring.send_zero_copy(Box::new(ZeroCopySend {
            sender: Rc::clone(self),
            size,
            iovecs: buffers.iter().map(iovec).collect(),
            _buffers: buffers,
            // SAFETY: it is a plain C structure, for which all zeros mean empty.
            message: unsafe { mem::zeroed() },
            unanswered: Some((Arc::clone(socket), reply)),
        }));
        Some(pending)
    }

    /// A refusal of `SEND_ZC` itself is no fault of the connection, and counts as 0 bytes sent.
    fn check_result(&self, sent: io::Result<usize>) -> io::Result<usize> {
        use libc::{EINVAL, ENOBUFS, ENOMEM, EOPNOTSUPP};
        let code = sent.as_ref().err().and_then(io::Error::raw_os_error);
        if let Some(EINVAL | ENOBUFS | ENOMEM | EOPNOTSUPP) = code {
            self.backoff.set(BACKOFF_SENDS);
            self.load.add_zero_copy_refusal();
            return Ok(0);
        }
        sent.inspect(|&bytes| self.load.add_zero_copy_bytes(bytes))
    }
}

/// The future result of a [`ZeroCopySend`]: how many bytes the kernel took.
pub(crate) type PendingSend = oneshot::Receiver<io::Result<usize>>;

/// One send. It has two completions: its result, and later a notice that its buffers are free.
pub(crate) struct ZeroCopySend {
    sender: Rc<ZeroCopy>,
    size: usize,
    _buffers: Vec<Bytes>,
    iovecs: Vec<libc::iovec>,
    message: libc::msghdr,
    /// Until the result, the descriptor must not be closed and become another connection's.
    unanswered: Option<(Arc<socket2::Socket>, oneshot::Sender<io::Result<usize>>)>,
}

impl ZeroCopySend {
    /// The entry points into `self`, which must stay in its box.
    pub(crate) fn entry(&mut self) -> Entry {
        let (socket, _) = self.unanswered.as_ref().expect("a send is submitted once");
        self.message.msg_iov = self.iovecs.as_mut_ptr();
        self.message.msg_iovlen = self.iovecs.len() as _;
        // A send that waited in the kernel would keep the connection open after we drop it.
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let send = opcode::SendMsgZc::new(Fd(socket.as_raw_fd()), &raw const self.message);
        send.flags(flags as u32).build()
    }

    pub(crate) fn holds_socket(&self) -> bool {
        self.unanswered.is_some()
    }

    /// Takes either completion.
    pub(crate) fn report(&mut self, result: io::Result<usize>) {
        if let Some((_, reply)) = self.unanswered.take() {
            drop(reply.send(self.sender.check_result(result)));
        }
    }
}

impl Drop for ZeroCopySend {
    fn drop(&mut self) {
        self.sender.in_flight.update(|in_flight| in_flight - self.size);
    }
}
