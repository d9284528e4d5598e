//! Whether a descriptor can be read or written, as last reported by the kernel.
//!
//! One registration, with the ring or with epoll, lasts as long as the descriptor and reports each
//! change, so waiting costs no system call and no allocation. Whoever finds a direction exhausted
//! clears it.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::task::{Context, Poll, Waker};

use io_uring::{opcode, squeue::Entry, types::Fd};

const BROKEN: i16 = libc::POLLERR | libc::POLLHUP;
const READABLE: i16 = libc::POLLIN | libc::POLLRDHUP;

/// Reading, or writing.
#[derive(Default)]
pub(crate) struct Direction {
    ready: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Direction {
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        if self.ready.get() {
            return Poll::Ready(());
        }
        let known = self.waker.take().filter(|it| it.will_wake(cx.waker()));
        self.waker.set(known.or_else(|| Some(cx.waker().clone())));
        Poll::Pending
    }

    pub(crate) fn set(&self) {
        self.ready.set(true);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn clear(&self) {
        self.ready.set(false);
    }
}

/// The part of a `Watch` that the reactor shares.
#[derive(Default)]
pub(crate) struct Readiness {
    pub(crate) fd: RawFd,
    events: i16,
    pub(crate) read: Direction,
    pub(crate) write: Direction,
    abandoned: Cell<bool>,
}

impl Readiness {
    /// For reading, and for `more_events` of `poll`.
    pub(crate) fn new(fd: RawFd, more_events: i16) -> Self {
        Self { fd, events: READABLE | more_events, ..Self::default() }
    }

    pub(crate) fn entry(&self) -> Entry {
        let poll = opcode::PollAdd::new(Fd(self.fd), self.events as u32);
        poll.multi(true).build()
    }

    /// Takes a result of the ring's poll. A failure marks both directions ready, so that the next
    /// call returns the error.
    pub(crate) fn report(&self, result: i32) {
        let events = if result < 0 { BROKEN } else { result as i16 };
        self.set(events & (READABLE | BROKEN) != 0, events & (libc::POLLOUT | BROKEN) != 0);
    }

    pub(crate) fn set(&self, is_readable: bool, is_writable: bool) {
        if is_readable {
            self.read.set();
        }
        if is_writable {
            self.write.set();
        }
    }

    pub(crate) fn includes_writes(&self) -> bool {
        self.events & libc::POLLOUT != 0
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.set(true);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.get()
    }
}
