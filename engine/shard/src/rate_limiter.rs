//! A limit on bytes a second.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use skidway_host::Instant;

/// Spaces transfers out. It is atomic because Kafka's throttles bind a whole broker, not a shard;
/// only replicas that are catching up ever touch it, and it has its cache line to itself.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct RateLimiter {
    paid_until: AtomicU64,
}

impl RateLimiter {
    /// Counts `bytes` as moved, and says when more may be.
    pub fn spend(&self, now: Instant, bytes: usize, bytes_per_second: u64) -> Instant {
        let cost = Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64);
        let after = |paid_until| now.max(Instant::from_nanos(paid_until)) + cost;
        let update = |paid_until| after(paid_until).as_nanos();
        after(self.paid_until.update(Relaxed, Relaxed, update))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfers_queue_up_and_idle_time_earns_no_credit() {
        let at = |second| Instant::default() + Duration::from_secs(second);
        let pace = RateLimiter::default();
        assert_eq!(pace.spend(at(10), 2000, 1000), at(12));
        assert_eq!(pace.spend(at(10), 1000, 1000), at(13));
        assert_eq!(pace.spend(at(60), 1000, 1000), at(61));
    }
}
