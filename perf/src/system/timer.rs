//! A timer for `mio`, whose own timeouts are whole milliseconds: too coarse to pace a load by.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use skidway_test_kit::system::os_result;

pub(crate) struct Timer(OwnedFd);

impl Timer {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let timer = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        registry.register(&mut SourceFd(&fd), token, Interest::READABLE)?;
        Ok(timer)
    }

    /// Replaces any earlier setting.
    pub(crate) fn fire_in(&self, delay: Duration) -> io::Result<()> {
        // Zero would disarm the timer.
        let delay = delay.max(Duration::from_nanos(1));
        // SAFETY: the structure holds only integers.
        let mut setting: libc::itimerspec = unsafe { mem::zeroed() };
        setting.it_value.tv_sec = delay.as_secs() as _;
        setting.it_value.tv_nsec = delay.subsec_nanos().into();
        // SAFETY: `setting` outlives the call, and the old value may be null.
        os_result(unsafe {
            libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut())
        })
    }
}
