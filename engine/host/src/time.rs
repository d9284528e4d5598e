//! Time as an integer, so that a simulation can control it.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use crate::LocalFuture;

/// A point on a node's monotonic clock. All of its threads agree on it; other nodes don't.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// Later than any deadline. Sleeping until it never ends.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant `nanos` after the clock's origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

/// Saturates, since clients choose many of the durations.
impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

/// Zero if `earlier` is in fact later.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A thread's clocks and timers.
pub trait Clock {
    /// The monotonic time.
    fn now(&self) -> Instant;

    /// Milliseconds since the Unix epoch. It may jump either way, so never use it for timeouts.
    fn unix_millis(&self) -> i64;

    /// The CPU time that this thread has used. It stays zero where work takes no time.
    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Completes at `deadline` or later, never earlier. Dropping it frees the timer.
    fn sleep_until(&self, deadline: Instant) -> LocalFuture<()>;
}
