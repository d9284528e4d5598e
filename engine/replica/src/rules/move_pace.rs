//! How fast a leader sends to a replica that the cluster's balancer is building.
//!
//! Only progress through the backlog counts against the rate. What it takes to keep up with
//! producers is free, so a move ends however fast its partition is written.

use std::time::Duration;

use skidway_host::Instant;

/// Time that was not used is made up for up to this much, since timers fire late.
const MOST_CREDIT: Duration = Duration::from_millis(100);
/// A change of the rate shows within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct MovePace {
    /// The offsets by which the follower may be behind. Sending is free while it is further behind.
    allowed_lag: i64,
    /// Bytes that were sent ahead of the rate, as of `at`.
    debt: f64,
    at: Instant,
}

impl MovePace {
    pub(crate) fn new(lag: i64, now: Instant) -> Self {
        Self { allowed_lag: lag, debt: 0.0, at: now }
    }

    /// How long a follower that is `lag` offsets behind must wait before it is asked again, if it
    /// may not be sent anything now.
    pub(crate) fn pause(&mut self, lag: i64, rate: u64, now: Instant) -> Option<Duration> {
        let rate = rate.max(1) as f64;
        let earned = (now - self.at).as_secs_f64() * rate;
        self.debt = (self.debt - earned).max(-MOST_CREDIT.as_secs_f64() * rate);
        self.at = now;
        let pause = || Duration::from_secs_f64(self.debt / rate) + Duration::from_millis(1);
        (self.debt > 0.0 && lag <= self.allowed_lag).then(|| pause().min(LONGEST_PAUSE))
    }

    /// Notes that a follower which was `lag` behind has been sent `offsets` in `bytes`.
    pub(crate) fn on_sent(&mut self, lag: i64, offsets: i64, bytes: usize) {
        if lag <= self.allowed_lag {
            self.allowed_lag = (self.allowed_lag - offsets).max(0);
            self.debt += bytes as f64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that it takes to copy 10,000 records of 100 bytes, at 100,000 bytes a second.
    fn seconds_to_catch_up(records_a_millisecond: i64) -> u64 {
        let (mut lag, mut now) = (10_000, Instant::default());
        let mut pace = MovePace::new(lag, now);
        while lag > 0 && now - Instant::default() < Duration::from_secs(100) {
            now += Duration::from_millis(1);
            lag += records_a_millisecond;
            while lag > 0 && pace.pause(lag, 100_000, now).is_none() {
                let sent = lag.min(64);
                pace.on_sent(lag, sent, sent as usize * 100);
                lag -= sent;
            }
        }
        (now - Instant::default()).as_secs()
    }

    #[test]
    fn the_backlog_is_copied_at_the_rate_however_fast_the_partition_is_written() {
        for records_a_millisecond in [0, 1, 7, 500] {
            assert_eq!(seconds_to_catch_up(records_a_millisecond), 9);
        }
    }
}
