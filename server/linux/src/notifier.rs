//! Waking a thread from another.
//!
//! A notification is a flag, which a busy thread sees in its next turn. Only a thread that sleeps
//! needs a write to its eventfd. A thread with a reactor leaves those writes to the end of its round,
//! so that the other thread wakes once, to all that the round has for it.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};

use skidway_host::{Notifier, NotifierListener};

use crate::checked;
use crate::halt::halt;
use crate::reactor::{Watch, current_reactor};

thread_local! {
    /// The notifiers that this thread has yet to signal. `None` unless it is running its tasks.
    static UNSIGNALLED: RefCell<Option<Vec<Arc<Flags>>>> = const { RefCell::new(None) };
}

pub(crate) struct EventFdNotifier(Arc<Flags>);

/// The eventfd is never read. That is safe because its poll reports every write, and its 64-bit
/// counter cannot overflow.
#[repr(align(128))]
struct Flags {
    eventfd: OwnedFd,
    is_notified: AtomicBool,
    /// Each side sets its flag and then reads the other's, so one of them sees both.
    is_asleep: AtomicBool,
}

impl Flags {
    fn signal(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            // SAFETY: it takes no pointer.
            checked(unsafe { libc::eventfd_write(self.eventfd.as_raw_fd(), 1) })
                .expect("an eventfd with room takes a write");
        }
    }
}

impl EventFdNotifier {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let fd = checked(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new, and nobody else's.
        let eventfd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        let (is_notified, is_asleep) = (AtomicBool::new(false), AtomicBool::new(false));
        Ok(Self(Arc::new(Flags { eventfd, is_notified, is_asleep })))
    }
}

impl Notifier for EventFdNotifier {
    fn notify(&self) {
        if !self.0.is_notified.swap(true, SeqCst) && self.0.is_asleep.load(SeqCst) {
            UNSIGNALLED.with_borrow_mut(|later| match later {
                Some(later) => later.push(Arc::clone(&self.0)),
                None => self.0.signal(),
            });
        }
    }

    fn listen(self: Arc<Self>) -> Box<dyn NotifierListener> {
        let reactor = current_reactor();
        let watch = Watch::reads(&reactor, &self.0.eventfd);
        let watch = watch.unwrap_or_else(|error| halt(&format!("epoll failed: {error}")));
        let listener =
            Rc::new(Listener { watch, flags: Arc::clone(&self.0), is_awaited: Cell::new(false) });
        reactor.notifications.listeners.borrow_mut().push(Rc::downgrade(&listener));
        Box::new(EventFdListener(listener))
    }
}

struct Listener {
    watch: Watch,
    flags: Arc<Flags>,
    is_awaited: Cell<bool>,
}

struct EventFdListener(Rc<Listener>);

impl NotifierListener for EventFdListener {
    fn poll_notified(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Listener { watch, flags, is_awaited } = &*self.0;
        let is_notified = flags.is_notified.load(SeqCst) && flags.is_notified.swap(false, SeqCst);
        is_awaited.set(!is_notified);
        if is_notified {
            return Poll::Ready(());
        }
        // Only the flag says whether there was a notification. The watch just wakes the task to
        // check it.
        watch.read().clear();
        watch.read().poll(cx)
    }
}

/// A reactor's side of notifications.
#[derive(Default)]
pub(crate) struct Notifications {
    listeners: RefCell<Vec<Weak<Listener>>>,
}

impl Notifications {
    /// While `runs_tasks`, this thread's notifications wait for [`Notifications::signal_others`].
    pub(crate) fn defer(&self, runs_tasks: bool) {
        self.signal_others();
        UNSIGNALLED.set(runs_tasks.then(Vec::new));
    }

    /// Wakes the sleeping threads that this one has notified.
    pub(crate) fn signal_others(&self) {
        UNSIGNALLED.with_borrow_mut(|later| {
            later.iter_mut().flat_map(|it| it.drain(..)).for_each(|flags| flags.signal());
        });
    }

    /// Tells notifiers whether this thread is about to sleep. Wakes the tasks that have been
    /// notified, and says whether there were any.
    pub(crate) fn check(&self, will_sleep: bool) -> bool {
        let mut any = false;
        self.listeners.borrow_mut().retain(|listener| {
            let Some(listener) = listener.upgrade() else { return false };
            let Listener { watch, flags, is_awaited } = &*listener;
            if flags.is_asleep.load(SeqCst) != will_sleep {
                flags.is_asleep.store(will_sleep, SeqCst);
            }
            if flags.is_notified.load(SeqCst) && is_awaited.replace(false) {
                watch.read().set();
                any = true;
            }
            true
        });
        any
    }
}
