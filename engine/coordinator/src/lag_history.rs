//! A group's lag over the last hour.

use std::collections::VecDeque;
use std::time::Duration;

use skidway_records::Timestamp;

use crate::context::since;

/// How often lag is sampled while nobody asks for it.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

/// Samples are never closer than this, however often someone asks.
const MIN_GAP: Duration = Duration::from_secs(2);
const SPAN: Duration = Duration::from_secs(3600);

/// Enough for the hour at the slow pace, and for its last minutes at the fastest.
const MOST_SAMPLES: usize = 256;

/// Times, and the lag then. The oldest is first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LagHistory(VecDeque<(Timestamp, u64)>);

impl LagHistory {
    /// The samples, the oldest first.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = (Timestamp, u64)> {
        self.0.iter().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether someone has lately asked for the lag, given that a regular sample is due `now`.
    pub(crate) fn is_watched(&self, now: Timestamp) -> bool {
        self.0.back().is_some_and(|&(last, _)| since(last, now) < SAMPLE_INTERVAL / 2)
    }

    pub(crate) fn weight(&self) -> usize {
        self.0.capacity() * size_of::<(Timestamp, u64)>()
    }

    pub(crate) fn add(&mut self, time: Timestamp, lag: u64) {
        // Samples lie ahead if the clock was set back.
        self.0.retain(|&(then, _)| then <= time && since(then, time) <= SPAN);
        if self.0.back().is_some_and(|&(last, _)| since(last, time) < MIN_GAP) {
            return;
        }
        if self.0.len() == MOST_SAMPLES {
            let is_dense =
                |&at: &usize| since(self.0[at - 1].0, self.0[at + 1].0) <= SAMPLE_INTERVAL;
            self.0.remove((1..MOST_SAMPLES - 1).find(is_dense).unwrap_or(0));
        }
        self.0.push_back((time, lag));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_pace_the_whole_hour_is_kept_in_bounded_memory() {
        for seed in 0..20 {
            let (mut rng, mut history) = (fastrand::Rng::with_seed(seed), LagHistory::default());
            let (slowest, mut now) = (rng.i64(1000..=28_000), 0);
            while now < 2 * SPAN.as_millis() as i64 {
                now += rng.i64(0..=slowest);
                history.add(Timestamp(now), now as u64);
            }
            let times = Vec::from_iter(history.samples().map(|(time, _)| time));
            let mut gaps = times.windows(2).map(|pair| since(pair[0], pair[1]));
            assert!(gaps.all(|gap| (MIN_GAP..=SAMPLE_INTERVAL).contains(&gap)), "seed {seed}");
            let age = since(times[0], Timestamp(now));
            assert!((SPAN - SAMPLE_INTERVAL..=SPAN).contains(&age), "seed {seed}: {age:?}");
            assert!(history.weight() <= MOST_SAMPLES * 16, "seed {seed}");
        }
    }

    #[test]
    fn samples_stay_in_order_when_the_clock_is_set_back() {
        let mut history = LagHistory::default();
        for (time, lag) in [(10_000, 1), (40_000, 2), (20_000, 3)] {
            history.add(Timestamp(time), lag);
        }
        assert_eq!(Vec::from_iter(history.samples().map(|(_, lag)| lag)), [1, 3]);
    }
}
