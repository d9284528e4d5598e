//! Counting how long things take.

use std::ops::AddAssign;
use std::time::Duration;

const FIRST_BOUND_NANOS: u64 = 25_000;
const BOUNDS: usize = 20;

/// Durations, in buckets whose bounds double from 25 µs to 13 s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BOUNDS + 1],
    sum: Duration,
}

impl Histogram {
    /// Counts one.
    #[inline]
    pub fn record(&mut self, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let steps = nanos.saturating_sub(1) / FIRST_BOUND_NANOS;
        let bucket = (u64::BITS - steps.leading_zeros()) as usize;
        self.counts[bucket.min(BOUNDS)] += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    /// Each bucket's inclusive upper bound (`None` for the last), and its own, non-cumulative count.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> + use<> {
        let bound = |at| (at < BOUNDS).then(|| Duration::from_nanos(FIRST_BOUND_NANOS << at));
        (0..).map(bound).zip(self.counts)
    }

    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the durations.
    pub fn sum(&self) -> Duration {
        self.sum
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(ours, theirs)| *ours += theirs);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_falls_in_the_first_bucket_that_reaches_it() {
        let mut histogram = Histogram::default();
        for bound in Histogram::default().buckets().filter_map(|(it, _)| it) {
            histogram.record(bound);
            histogram.record(bound + Duration::from_nanos(1));
        }
        histogram.record(Duration::ZERO);
        histogram.record(Duration::MAX);
        assert!(histogram.buckets().all(|(_, count)| count == 2));
    }
}
