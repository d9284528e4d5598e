//! Where a thread sleeps, and learns what is ready.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::epoll::Epoll;
use crate::ration::Intake;
use crate::readiness::Readiness;
use crate::ring::Ring;

/// The kernel's side of a [`Reactor`].
pub(crate) enum Poller {
    Ring(Rc<Ring>),
    Epoll(Epoll),
}

pub(crate) struct Reactor {
    poller: Poller,
    turns: Cell<u64>,
    pub(crate) intake: Intake,
}

impl Reactor {
    pub(crate) fn new(poller: Poller) -> Rc<Self> {
        Rc::new(Self {
            poller,
            turns: Cell::new(0),
            intake: Intake::default(),
        })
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

    /// Waits up to `patience` (`None`: for ever) unless something is ready or has completed, and
    /// wakes the tasks concerned.
    pub(crate) fn turn(&self, patience: Option<Duration>) {
        self.turns.set(self.turns.get() + 1);
        match &self.poller {
            Poller::Ring(ring) => ring.turn(patience),
            Poller::Epoll(epoll) => epoll.turn(patience),
        }
    }

    /// Keeps `readiness` up to date until [`Reactor::unwatch`] gets the key.
    pub(crate) fn watch(&self, readiness: Rc<Readiness>) -> io::Result<usize> {
        match &self.poller {
            Poller::Ring(ring) => Ok(ring.watch(readiness)),
            Poller::Epoll(epoll) => epoll.watch(readiness),
        }
    }

    pub(crate) fn unwatch(&self, key: usize) {
        match &self.poller {
            Poller::Ring(ring) => ring.cancel(key),
            Poller::Epoll(epoll) => epoll.unwatch(key),
        }
    }
}
