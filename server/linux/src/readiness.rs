//! Whether a descriptor can be read or written, known without asking.
//!
//! One registration, with the ring or with epoll, lasts as long as the descriptor and reports each
//! change, so waiting costs no system call and no allocation. Whoever finds a direction exhausted
//! clears it.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use io_uring::{opcode, squeue::Entry, types::Fd};

use crate::reactor::Reactor;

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

/// The part of a [`Watch`] that the reactor shares.
pub(crate) struct Readiness {
    fd: RawFd,
    events: i16,
    read: Direction,
    write: Direction,
    abandoned: Cell<bool>,
}

impl Readiness {
    pub(crate) fn entry(&self) -> Entry {
        let poll = opcode::PollAdd::new(Fd(self.fd), self.events as u32);
        poll.multi(true).build()
    }

    /// Takes a result of the poll. If it failed, both directions are worth a try.
    pub(crate) fn report(&self, result: i32) {
        let events = if result < 0 { BROKEN } else { result as i16 };
        self.set(
            events & (READABLE | BROKEN) != 0,
            events & (libc::POLLOUT | BROKEN) != 0,
        );
    }

    pub(crate) fn set(&self, is_readable: bool, is_writable: bool) {
        if is_readable {
            self.read.set();
        }
        if is_writable {
            self.write.set();
        }
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.fd
    }

    pub(crate) fn includes_writes(&self) -> bool {
        self.events & libc::POLLOUT != 0
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.get()
    }
}

/// Follows a descriptor, which must stay open for as long. It starts out ready for nothing, and
/// learns the truth at the reactor's next turn.
pub(crate) struct Watch {
    reactor: Rc<Reactor>,
    key: usize,
    readiness: Rc<Readiness>,
}

impl Watch {
    pub(crate) fn reads(reactor: &Rc<Reactor>, fd: &impl AsRawFd) -> io::Result<Self> {
        Self::new(reactor, fd.as_raw_fd(), READABLE)
    }

    /// A socket reports room to write only after it ran out, so this adds no completions.
    pub(crate) fn reads_and_writes(reactor: &Rc<Reactor>, fd: &impl AsRawFd) -> io::Result<Self> {
        Self::new(reactor, fd.as_raw_fd(), READABLE | libc::POLLOUT)
    }

    fn new(reactor: &Rc<Reactor>, fd: RawFd, events: i16) -> io::Result<Self> {
        let readiness = Rc::new(Readiness {
            fd,
            events,
            read: Direction::default(),
            write: Direction::default(),
            abandoned: Cell::new(false),
        });
        Ok(Self {
            reactor: Rc::clone(reactor),
            key: reactor.watch(Rc::clone(&readiness))?,
            readiness,
        })
    }

    pub(crate) fn reactor(&self) -> &Rc<Reactor> {
        &self.reactor
    }

    pub(crate) fn read(&self) -> &Direction {
        &self.readiness.read
    }

    pub(crate) fn write(&self) -> &Direction {
        &self.readiness.write
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.readiness.abandoned.set(true);
        self.reactor.unwatch(self.key);
    }
}
