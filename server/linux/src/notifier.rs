//! Waking a thread from another, through an eventfd.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::{Context, Poll};

use skidway_host::{Notifier, NotifierListener};

use crate::checked;
use crate::halt::halt;
use crate::reactor::{Watch, current_reactor};

/// The eventfd is never read. That is safe because its poll reports every write, and its 64-bit
/// counter cannot overflow.
pub(crate) struct EventFdNotifier {
    eventfd: OwnedFd,
    is_notified: AtomicBool,
}

impl EventFdNotifier {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let fd = checked(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new, and nobody else's.
        let eventfd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        Ok(Self { eventfd, is_notified: AtomicBool::new(false) })
    }
}

impl Notifier for EventFdNotifier {
    fn notify(&self) {
        if !self.is_notified.swap(true, AcqRel) {
            // SAFETY: it takes no pointer.
            checked(unsafe { libc::eventfd_write(self.eventfd.as_raw_fd(), 1) })
                .expect("an eventfd with room takes a write");
        }
    }

    fn listen(self: Arc<Self>) -> Box<dyn NotifierListener> {
        let watch = Watch::reads(&current_reactor(), &self.eventfd);
        let watch = watch.unwrap_or_else(|error| halt(&format!("epoll failed: {error}")));
        Box::new(EventFdListener { watch, notifier: self })
    }
}

struct EventFdListener {
    watch: Watch,
    notifier: Arc<EventFdNotifier>,
}

impl NotifierListener for EventFdListener {
    fn poll_notified(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.notifier.is_notified.swap(false, AcqRel) {
            return Poll::Ready(());
        }
        // Only the flag says whether there was a notification. The watch just wakes the task to
        // check it.
        self.watch.read().clear();
        self.watch.read().poll(cx)
    }
}
