//! Idempotent producers and consumers that cost little CPU, and the check of what was written.
//!
//! A [`Generator`] produces on one thread. Each producer has a *stream* of batches for each of its
//! partitions and a *link* to each leader. A batch is a function of its stream and sequence
//! number, so none is kept for a retry or for the check. Consumers have threads of their own.

mod audit;
mod bare_disk;
mod closed_loop;
mod commits;
mod consumer;
mod content;
mod generator;
mod keys;
mod link;
mod loopback;
mod pace;
mod payload;
mod pipe;
mod read_back;
mod shape;
mod stream;
mod transactions;

use std::time::Duration;

use hdrhistogram::Histogram;

pub use bare_disk::bare_disk_latency;
pub use commits::Committers;
pub use consumer::Consumed;
pub use generator::Generator;
pub use keys::KeyedLog;
pub use loopback::loopback_rate;
pub use shape::{Acks, Compression, Shape};
pub use transactions::Transactors;

/// The Java producer's `request.timeout.ms`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The Java producer's `delivery.timeout.ms`.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The Java producer's `retry.backoff.ms`, though here it does not grow.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

/// A run starts no more batches once it has reached either bound.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// Time since its start.
    pub duration: Duration,
    /// Bytes acknowledged.
    pub bytes: u64,
}

impl Limit {
    /// No bound at all.
    pub const NONE: Self = Self { duration: Duration::MAX, bytes: u64::MAX };

    /// A bound on time alone.
    pub fn lasting(duration: Duration) -> Self {
        Self { duration, ..Self::NONE }
    }

    /// A bound on bytes alone.
    pub fn writing(bytes: u64) -> Self {
        Self { bytes, ..Self::NONE }
    }
}

/// What a run achieved. Every batch that it started was acknowledged.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// From the first batch to the last acknowledgement.
    pub elapsed: Duration,
    /// Requests answered.
    pub requests: u64,
    /// Bytes of values acknowledged.
    pub bytes: u64,
    /// Batches that had to be sent again.
    pub retries: u64,
    /// Microseconds from when a batch was due to its acknowledgement.
    pub latency: Histogram<u64>,
    /// The longest that any partition with a batch waiting went without an acknowledgement.
    pub longest_gap: Duration,
    /// Microseconds from when a batch was due until the generator got to it.
    pub lateness: Histogram<u64>,
    /// Requests that a broker said had crossed shards.
    pub misplaced: u64,
    /// What the load's consumers read.
    pub consumed: Consumed,
}

impl Outcome {
    fn new() -> Self {
        Self {
            elapsed: Duration::ZERO,
            requests: 0,
            bytes: 0,
            retries: 0,
            latency: histogram(),
            longest_gap: Duration::ZERO,
            lateness: histogram(),
            misplaced: 0,
            consumed: Consumed::new(),
        }
    }

    /// MB of values acknowledged in a second.
    pub fn megabytes_a_second(&self) -> f64 {
        self.bytes as f64 / 1e6 / self.elapsed.as_secs_f64()
    }

    /// Requests answered in a second.
    pub fn requests_a_second(&self) -> f64 {
        self.requests as f64 / self.elapsed.as_secs_f64()
    }
}

/// An empty histogram of microseconds.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are valid")
}

/// The milliseconds that this share of a histogram's values stayed within.
pub fn milliseconds_at(histogram: &Histogram<u64>, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / 1e3
}
