//! How much work a replica causes.

use std::cell::Cell;
use std::time::Duration;

/// An append costs about as much as this many more bytes would.
const APPEND_COST: u64 = 4 << 10;

/// A replica's load, in bytes a second.
#[derive(Default)]
pub(crate) struct LoadMeter {
    since_sample: Cell<u64>,
    rate: Cell<u64>,
    /// Bytes since the last report to the cluster's balancer.
    written: Cell<u64>,
    fetched: Cell<u64>,
}

impl LoadMeter {
    #[inline]
    pub(super) fn count_append(&self, bytes: usize) {
        self.since_sample.set(self.since_sample.get() + bytes as u64 + APPEND_COST);
        self.written.set(self.written.get() + bytes as u64);
    }

    #[inline]
    pub(crate) fn count_fetch(&self, bytes: usize) {
        self.fetched.set(self.fetched.get() + bytes as u64);
    }

    /// The bytes that were appended, and read for consumers, since the last call.
    pub(crate) fn take_traffic(&self) -> (u64, u64) {
        (self.written.take(), self.fetched.take())
    }

    /// Call it after every `interval`, until it gives 0. A load below `least` is forgotten.
    pub(crate) fn sample(&self, interval: Duration, least: u64) -> u64 {
        let latest = (self.since_sample.take() as f64 / interval.as_secs_f64()) as u64;
        let rate = self.rate.get().midpoint(latest);
        self.rate.set(if latest == 0 && rate < least { 0 } else { rate });
        self.rate.get()
    }

    pub(super) fn rate(&self) -> u64 {
        self.rate.get()
    }

    pub(super) fn set_rate(&self, rate: u64) {
        self.rate.set(rate);
    }
}
