//! Where a thread sleeps, and learns what is ready.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::epoll::Epoll;
use super::ration::Intake;
use super::readiness::Readiness;
use super::ring::Ring;

/// The kernel's side of a [`Reactor`].
pub(super) enum Poller {
    Ring(Rc<Ring>),
    Epoll(Epoll),
}

pub(super) struct Reactor {
    poller: Poller,
    turns: Cell<u64>,
    pub(super) intake: Intake,
}

impl Reactor {
    pub(super) fn new(poller: Poller) -> Rc<Self> {
        Rc::new(Self {
            poller,
            turns: Cell::new(0),
            intake: Intake::default(),
        })
    }

    /// The thread's ring, unless it is on the portable back end.
    pub(super) fn ring(&self) -> Option<&Rc<Ring>> {
        match &self.poller {
            Poller::Ring(ring) => Some(ring),
            Poller::Epoll(_) => None,
        }
    }

    /// How many turns there have been.
    pub(super) fn turns(&self) -> u64 {
        self.turns.get()
    }

    /// Waits up to `patience` (`None`: for ever) unless something is ready or has completed, and
    /// wakes the tasks concerned.
    pub(super) fn turn(&self, patience: Option<Duration>) {
        self.turns.set(self.turns.get() + 1);
        match &self.poller {
            Poller::Ring(ring) => ring.turn(patience),
            Poller::Epoll(epoll) => epoll.turn(patience),
        }
    }

    /// Keeps `readiness` up to date until [`Reactor::unwatch`] gets the key.
    pub(super) fn watch(&self, readiness: Rc<Readiness>) -> io::Result<usize> {
        match &self.poller {
            Poller::Ring(ring) => Ok(ring.watch(readiness)),
            Poller::Epoll(epoll) => epoll.watch(readiness),
        }
    }

    pub(super) fn unwatch(&self, key: usize) {
        match &self.poller {
            Poller::Ring(ring) => ring.cancel(key),
            Poller::Epoll(epoll) => epoll.unwatch(key),
        }
    }
}
