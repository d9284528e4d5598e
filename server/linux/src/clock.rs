//! The clock, and a thread's timers in order of deadline. glommio's own timers are not used, since
//! it scans all of them at every turn.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use skidway_host::{Clock, Instant, LocalFuture};

/// A deadline, and a serial number to tell equal ones apart.
type Key = (Instant, u64);

/// A tree rather than a binary heap, since most timers are dropped before they are due.
type Deadlines = Rc<RefCell<BTreeMap<Key, Waker>>>;

#[derive(Default)]
pub(crate) struct LinuxClock {
    deadlines: Deadlines,
    serial: Cell<u64>,
}

impl LinuxClock {
    /// How long the thread may sleep; `None` for as long as it likes.
    pub(crate) fn time_to_next_deadline(&self) -> Option<Duration> {
        let deadlines = self.deadlines.borrow();
        let (&(deadline, _), _) = deadlines.first_key_value()?;
        Some(deadline - now())
    }

    /// Wakes the tasks whose deadlines have passed, and returns the current time.
    pub(crate) fn wake_due(&self) -> Instant {
        let (mut deadlines, now) = (self.deadlines.borrow_mut(), now());
        while let Some(due) = deadlines.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
        now
    }
}

impl Clock for LinuxClock {
    fn now(&self) -> Instant {
        now()
    }

    fn unix_millis(&self) -> i64 {
        let time = read(libc::CLOCK_REALTIME);
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }

    fn cpu_time(&self) -> Duration {
        let time = read(libc::CLOCK_THREAD_CPUTIME_ID);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn sleep_until(&self, deadline: Instant) -> LocalFuture<()> {
        if deadline == Instant::NEVER {
            return Box::pin(std::future::pending());
        }
        Box::pin(Sleep {
            deadlines: Rc::clone(&self.deadlines),
            key: (deadline, self.serial.replace(self.serial.get() + 1)),
            registered: false,
        })
    }
}

struct Sleep {
    deadlines: Deadlines,
    key: Key,
    registered: bool,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.registered = true;
        let mut deadlines = self.deadlines.borrow_mut();
        let entry = deadlines.entry(self.key);
        entry
            .and_modify(|waker| waker.clone_from(cx.waker()))
            .or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.registered {
            self.deadlines.borrow_mut().remove(&self.key);
        }
    }
}

pub(crate) fn now() -> Instant {
    let time = read(libc::CLOCK_MONOTONIC);
    Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub(crate) fn read(clock: libc::clockid_t) -> libc::timespec {
    let mut time = libc::timespec::default();
    // SAFETY: it writes one `timespec`. It can't fail for a clock that every kernel has.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_four_billion_apart_are_not_confused() {
        let clock = LinuxClock::default();
        let deadline = now() + Duration::from_secs(3600);
        let [first, second] = [7, 7 + (1 << 32)].map(|serial| {
            clock.serial.set(serial);
            let mut sleep = clock.sleep_until(deadline);
            let mut cx = Context::from_waker(Waker::noop());
            assert!(sleep.as_mut().poll(&mut cx).is_pending());
            sleep
        });
        drop(first);
        assert!(clock.time_to_next_deadline().is_some());
        drop(second);
        assert_eq!(clock.time_to_next_deadline(), None);
    }
}
