//! Readiness for the portable back end. Like the ring's polls, it reports each change once.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use crate::readiness::Readiness;

/// The most events in one turn. The kernel keeps the others for the next.
const EVENTS: usize = 1024;

pub(crate) struct Epoll {
    poll: RefCell<Poll>,
    events: RefCell<Events>,
    watches: RefCell<Slab<Rc<Readiness>>>,
}

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            poll: RefCell::new(Poll::new()?),
            events: RefCell::new(Events::with_capacity(EVENTS)),
            watches: RefCell::default(),
        })
    }

    pub(crate) fn watch(&self, readiness: Rc<Readiness>) -> io::Result<usize> {
        let (poll, mut watches) = (self.poll.borrow(), self.watches.borrow_mut());
        let interest = if readiness.includes_writes() {
            Interest::READABLE | Interest::WRITABLE
        } else {
            Interest::READABLE
        };
        let token = Token(watches.vacant_key());
        poll.registry().register(&mut SourceFd(&readiness.fd), token, interest)?;
        Ok(watches.insert(readiness))
    }

    /// The descriptor must still be open.
    pub(crate) fn unwatch(&self, key: usize) {
        let fd = self.watches.borrow_mut().remove(key).fd;
        let removed = self.poll.borrow().registry().deregister(&mut SourceFd(&fd));
        debug_assert!(removed.is_ok(), "{removed:?}");
    }

    /// A wait is rounded up to a whole millisecond.
    pub(crate) fn turn(&self, timeout: Option<Duration>) {
        let mut events = self.events.borrow_mut();
        match self.poll.borrow_mut().poll(&mut events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return,
            Err(error) => crate::halt::halt(&format!("epoll failed: {error}")),
            Ok(()) => {}
        }
        let watches = self.watches.borrow();
        for event in &*events {
            watches[event.token().0].set(
                event.is_readable() || event.is_read_closed() || event.is_error(),
                event.is_writable() || event.is_write_closed() || event.is_error(),
            );
        }
    }
}
