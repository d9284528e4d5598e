//! Time comes from the driver, so that a simulation can control it.

use std::ops::{Add, Sub};
use std::time::Duration;

/// The client's two clocks.
pub trait Clock: Send + Sync {
    /// The monotonic time since any fixed origin.
    fn now(&self) -> Duration;

    /// Milliseconds since the Unix epoch, for records' timestamps.
    fn unix_millis(&self) -> i64;
}

/// A reading of [`Clock::now`]. Its arithmetic saturates, since users choose the durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(pub(crate) Duration);

impl Instant {
    /// Later than any deadline.
    pub(crate) const NEVER: Self = Self(Duration::MAX);
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A duration as a request states it.
pub(crate) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
