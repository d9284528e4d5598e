//! Idempotent producers at `acks=all` that cost little CPU, and the check of what they wrote.
//!
//! A [`Generator`] is one thread. Each producer has a *stream* of batches for each of its
//! partitions and a *link* to each leader. A batch is a function of its stream and sequence
//! number, so none is kept for a retry or for the check.

mod closed_loop;
mod commits;
mod generator;
mod keys;
mod link;
mod payload;
mod pipe;
mod read_back;
mod stream;
mod transactions;

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

pub use commits::Committers;
pub use generator::Generator;
pub use keys::KeyedLog;
pub use transactions::Transactors;

/// The Java producer's `request.timeout.ms`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The Java producer's `delivery.timeout.ms`.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The Java producer's `retry.backoff.ms`, though here it does not grow.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

/// What the producers send.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Shape {
    /// Producers, each with its own id and connections
    #[arg(long, default_value_t = 16)]
    pub producers: usize,
    /// How many partitions each producer writes to, in turn
    #[arg(long, default_value_t = 1)]
    pub partitions_per_producer: usize,
    /// Bytes in a record's value; they are random, so do not compress
    #[arg(long, default_value_t = 1024)]
    pub record_size: usize,
    /// Records in a batch
    #[arg(long, default_value_t = 128)]
    pub records_per_batch: usize,
    /// The most batches in a request, each for another partition
    #[arg(long, default_value_t = 1)]
    pub batches_per_request: usize,
    /// The most unanswered requests on a connection
    #[arg(long, default_value_t = 5)]
    pub in_flight: usize,
    /// Batches a second, due whatever the broker does [default: as many as it takes]
    #[arg(long)]
    pub rate: Option<u32>,
}

impl Shape {
    /// The bytes of values in a batch. Throughput counts only these.
    pub fn batch_bytes(&self) -> u64 {
        (self.record_size as u64).saturating_mul(self.records_per_batch as u64)
    }

    fn check(&self, partitions: i32) -> Result<()> {
        for (name, value, most) in [
            ("producers", self.producers, 10_000),
            (
                "partitions per producer",
                self.partitions_per_producer,
                partitions.max(0) as usize,
            ),
            ("record size", self.record_size, 16 << 20),
            ("records per batch", self.records_per_batch, 1 << 20),
            ("bytes in a batch", self.batch_bytes() as usize, 16 << 20),
            ("batches per request", self.batches_per_request, 100),
            ("requests in flight", self.in_flight, 1000),
            ("rate", self.rate.unwrap_or(1) as usize, 10_000_000),
        ] {
            ensure!(
                (1..=most).contains(&value),
                "{name} must be from 1 to {most}, not {value}"
            );
        }
        Ok(())
    }
}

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
    pub const NONE: Self = Self {
        duration: Duration::MAX,
        bytes: u64::MAX,
    };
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
}

impl Outcome {
    fn new() -> Self {
        Self {
            elapsed: Duration::ZERO,
            requests: 0,
            bytes: 0,
            retries: 0,
            latency: Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are valid"),
            longest_gap: Duration::ZERO,
        }
    }

    /// The latency that this share of batches stayed within.
    pub fn latency_at(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.latency.value_at_quantile(quantile))
    }
}
