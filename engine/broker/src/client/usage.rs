//! What a client has done: in all, and lately.

use std::ops::AddAssign;
use std::time::Duration;

use skidway_host::Instant;
use skidway_report::clients::ClientReport;

/// A rate covers the current window and the one before.
const WINDOW: Duration = Duration::from_secs(5);

/// A new client's first few requests must not look like a storm.
const MIN_SPAN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) requests: u64,
    pub(super) bytes_in: u64,
    pub(super) bytes_out: u64,
    pub(super) errors: u64,
    pub(super) throttled: Duration,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.bytes_in += more.bytes_in;
        self.bytes_out += more.bytes_out;
        self.errors += more.errors;
        self.throttled += more.throttled;
    }
}

#[derive(Clone, Debug)]
pub(super) struct Usage {
    began: Instant,
    /// When it last did something.
    active_at: Instant,
    total: Counts,
    /// What it did in the window before that of `active_at`, and in that one.
    recent: [Counts; 2],
}

fn window_of(time: Instant) -> u64 {
    time.as_nanos() / WINDOW.as_nanos() as u64
}

impl Usage {
    pub(super) fn new(began: Instant) -> Self {
        Self { began, active_at: began, total: Counts::default(), recent: Default::default() }
    }

    pub(super) fn active_at(&self) -> Instant {
        self.active_at
    }

    /// Shards add by themselves, so `time` may be earlier than the last.
    pub(super) fn add(&mut self, counts: Counts, time: Instant) {
        self.total += counts;
        self.recent = self.recent_at(time);
        self.active_at = self.active_at.max(time);
        match window_of(self.active_at) - window_of(time) {
            0 => self.recent[1] += counts,
            1 => self.recent[0] += counts,
            _ => {}
        }
    }

    fn recent_at(&self, now: Instant) -> [Counts; 2] {
        match window_of(now).saturating_sub(window_of(self.active_at)) {
            0 => self.recent,
            1 => [self.recent[1], Counts::default()],
            _ => Default::default(),
        }
    }

    /// The totals and the rates.
    pub(super) fn report(&self, now: Instant) -> ClientReport {
        let now = now.max(self.active_at);
        let [mut recent, latest] = self.recent_at(now);
        recent += latest;
        let start = window_of(now).saturating_sub(1) * WINDOW.as_nanos() as u64;
        let span = (now - self.began.max(Instant::from_nanos(start))).max(MIN_SPAN);
        let rate = |count: u64| count as f64 / span.as_secs_f64();
        ClientReport {
            requests: self.total.requests,
            bytes_in: self.total.bytes_in,
            bytes_out: self.total.bytes_out,
            errors: self.total.errors,
            throttled_ms: self.total.throttled.as_millis() as u64,
            request_rate: rate(recent.requests),
            bytes_in_rate: rate(recent.bytes_in),
            bytes_out_rate: rate(recent.bytes_out),
            error_rate: rate(recent.errors),
            throttled_ms_rate: rate(recent.throttled.as_millis() as u64),
            ..ClientReport::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(millis: u64) -> Instant {
        Instant::from_nanos(millis * 1_000_000)
    }

    fn requests(requests: u64) -> Counts {
        Counts { requests, ..Counts::default() }
    }

    #[test]
    fn a_steady_rate_is_right_from_the_first_second_and_ends_with_the_traffic() {
        let mut usage = Usage::new(at(3000));
        for second in 3..30 {
            usage.add(requests(200), at(second * 1000 + 500));
            assert_eq!(usage.report(at(second * 1000 + 1000)).request_rate, 200.0);
        }
        assert_eq!(usage.report(at(32_500)).request_rate, 1000.0 / 7.5);
        let later = usage.report(at(35_000));
        assert_eq!((later.request_rate, later.requests), (0.0, 27 * 200));
    }

    proptest! {
        #[test]
        fn the_order_of_additions_does_not_matter(
            mut additions in prop::collection::vec((0..30_000u64, 0..100u64), 0..20),
        ) {
            let report = |additions: &[(u64, u64)]| {
                let mut usage = Usage::new(at(0));
                additions.iter().for_each(|&(time, count)| usage.add(requests(count), at(time)));
                usage.report(at(30_000))
            };
            let unordered = report(&additions);
            additions.sort();
            prop_assert_eq!(unordered, report(&additions));
        }
    }
}
