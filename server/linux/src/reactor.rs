//! Where a thread sleeps, and learns what is ready.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use crate::epoll::Epoll;
use crate::io_budget::RecentInput;
use crate::notifier::Notifications;
use crate::readiness::{Direction, Readiness};
use crate::ring::Ring;

thread_local! {
    static REACTOR: OnceCell<Rc<Reactor>> = const { OnceCell::new() };
}

/// The reactor of the calling thread, which must have a host.
pub(crate) fn current_reactor() -> Rc<Reactor> {
    REACTOR.with(|it| Rc::clone(it.get().expect("this thread has a host")))
}

/// The kernel's side of a [`Reactor`].
pub(crate) enum Poller {
    Ring(Rc<Ring>),
    Epoll(Epoll),
}

pub(crate) struct Reactor {
    poller: Poller,
    turns: Cell<u64>,
    pub(crate) recent_input: RecentInput,
    pub(crate) notifications: Notifications,
}

impl Reactor {
    pub(crate) fn new(poller: Poller) -> Rc<Self> {
        Rc::new(Self {
            poller,
            turns: Cell::new(0),
            recent_input: RecentInput::default(),
            notifications: Notifications::default(),
        })
    }

    /// Makes it the [`current_reactor`] of the calling thread.
    pub(crate) fn make_current(self: &Rc<Self>) {
        REACTOR.with(|it| drop(it.set(Rc::clone(self))));
    }

    /// The thread's ring, unless it is on the portable back end.
    pub(crate) fn ring(&self) -> Option<&Rc<Ring>> {
        match &self.poller {
            Poller::Ring(ring) => Some(ring),
            Poller::Epoll(_) => None,
        }
    }

    /// How many turns there have been.
    pub(crate) fn turns(&self) -> u64 {
        self.turns.get()
    }

    /// Waits up to `timeout` (`None`: for ever) unless something is ready or has completed, and
    /// wakes the tasks concerned.
    pub(crate) fn turn(&self, mut timeout: Option<Duration>) {
        self.turns.set(self.turns.get() + 1);
        self.notifications.signal_others();
        if timeout != Some(Duration::ZERO) && self.notifications.check(true) {
            timeout = Some(Duration::ZERO);
        }
        match &self.poller {
            Poller::Ring(ring) => ring.turn(timeout),
            Poller::Epoll(epoll) => epoll.turn(timeout),
        }
        self.notifications.check(false);
    }
}

/// Tracks the readiness of a descriptor, which must outlive it. It starts as not ready, and is
/// brought up to date at the reactor's next turn.
pub(crate) struct Watch {
    reactor: Rc<Reactor>,
    key: usize,
    readiness: Rc<Readiness>,
}

impl Watch {
    pub(crate) fn reads(reactor: &Rc<Reactor>, fd: &impl AsRawFd) -> io::Result<Self> {
        Self::new(reactor, fd, 0)
    }

    /// A socket reports room to write only after it ran out, so this adds no completions.
    pub(crate) fn reads_and_writes(reactor: &Rc<Reactor>, fd: &impl AsRawFd) -> io::Result<Self> {
        Self::new(reactor, fd, libc::POLLOUT)
    }

    fn new(reactor: &Rc<Reactor>, fd: &impl AsRawFd, more_events: i16) -> io::Result<Self> {
        let readiness = Rc::new(Readiness::new(fd.as_raw_fd(), more_events));
        let key = match &reactor.poller {
            Poller::Ring(ring) => ring.watch(Rc::clone(&readiness)),
            Poller::Epoll(epoll) => epoll.watch(Rc::clone(&readiness))?,
        };
        Ok(Self { reactor: Rc::clone(reactor), key, readiness })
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
        self.readiness.abandon();
        match &self.reactor.poller {
            Poller::Ring(ring) => ring.cancel(self.key),
            Poller::Epoll(epoll) => epoll.unwatch(self.key),
        }
    }
}
