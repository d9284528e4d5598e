//! `controller_mutation_rate`: a token bucket for each account, with a token for each partition
//! that is created or deleted.
//!
//! A topic is admitted while the bucket is not overdrawn, however many partitions it has. So a topic
//! that is larger than the bucket can still be created, and the next one waits for longer.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_settings::Settings;

/// The buckets that are surely remembered. Clients choose their ids, so there may be no end of them.
const KEPT: usize = 16_384;

/// The quota that binds the client of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MutationQuota {
    /// The same for all clients that share the quota.
    pub account: u64,
    /// Partitions a second, above 0.
    pub rate: f64,
}

/// The active controller's buckets. Its successor starts with full ones.
///
/// For a request, call [`advance`](Self::advance), take its [`allowance`](Self::allowance), and
/// [`settle`](Self::settle) that once the request is decided.
#[derive(Debug)]
pub(crate) struct MutationQuotas {
    /// How long an empty bucket takes to fill.
    capacity: Duration,
    now: Instant,
    /// When each bucket will be full again.
    full_at: BTreeMap<u64, Instant>,
}

/// What one request may do.
#[derive(Debug, Default)]
pub struct MutationAllowance {
    quota: Option<MutationQuota>,
    /// Whether what exceeds the quota is refused. A client that knows no such error is only delayed.
    is_strict: bool,
    tokens: f64,
    spent: usize,
    has_refused: bool,
}

impl MutationAllowance {
    /// Whether one more topic may change. A no counts as a refusal.
    pub(crate) fn admits(&mut self) -> bool {
        self.has_refused |= self.is_strict && self.spent as f64 > self.tokens;
        !self.has_refused
    }

    /// Counts partitions that were created or deleted.
    pub(crate) fn spend(&mut self, partitions: usize) {
        self.spent += partitions;
    }
}

impl MutationQuotas {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        let seconds = settings.controller_quota_windows * settings.controller_quota_window_seconds;
        Self { capacity: Duration::from_secs(seconds), now, full_at: BTreeMap::new() }
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn allowance(&self, quota: MutationQuota, is_strict: bool) -> MutationAllowance {
        let seconds = self.capacity.as_secs_f64() - self.debt(quota).as_secs_f64();
        let tokens = seconds * quota.rate;
        MutationAllowance { quota: Some(quota), is_strict, tokens, ..MutationAllowance::default() }
    }

    /// Takes what a request has spent out of its bucket, and says how long its client must wait.
    pub(crate) fn settle(&mut self, allowance: &MutationAllowance) -> Duration {
        let Some(quota) = allowance.quota else {
            return Duration::ZERO;
        };
        if allowance.spent > 0 {
            let cost = Duration::try_from_secs_f64(allowance.spent as f64 / quota.rate);
            let full_at = self.now + self.debt(quota) + cost.unwrap_or(Duration::MAX);
            self.full_at.insert(quota.account, full_at);
            self.forget_the_fullest();
        }
        let waits = if allowance.is_strict { allowance.has_refused } else { allowance.spent > 0 };
        if waits { self.debt(quota).saturating_sub(self.capacity) } else { Duration::ZERO }
    }

    fn debt(&self, quota: MutationQuota) -> Duration {
        self.full_at.get(&quota.account).map_or(Duration::ZERO, |&full_at| full_at - self.now)
    }

    fn forget_the_fullest(&mut self) {
        if self.full_at.len() > 2 * KEPT {
            let mut buckets = Vec::from_iter(std::mem::take(&mut self.full_at));
            buckets.sort_unstable_by_key(|&(account, full_at)| (full_at, account));
            self.full_at.extend(buckets.into_iter().rev().take(KEPT));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN_A_SECOND: MutationQuota = MutationQuota { account: 0, rate: 10.0 };

    fn full_buckets() -> MutationQuotas {
        MutationQuotas::new(&Settings::default(), Instant::default())
    }

    /// How many of the topics were admitted, and the wait in milliseconds.
    fn ask(
        all: &mut MutationQuotas,
        quota: MutationQuota,
        is_strict: bool,
        topics: &[usize],
    ) -> (usize, u128) {
        let (mut allowance, mut admitted) = (all.allowance(quota, is_strict), 0);
        for &partitions in topics {
            if allowance.admits() {
                allowance.spend(partitions);
                admitted += 1;
            }
        }
        (admitted, all.settle(&allowance).as_millis())
    }

    #[test]
    fn the_topic_that_overdraws_the_bucket_is_admitted_and_the_next_waits() {
        let all = &mut full_buckets();
        assert_eq!(ask(all, TEN_A_SECOND, true, &[100, 60]), (2, 0));
        assert_eq!(ask(all, TEN_A_SECOND, true, &[1]), (0, 5000));
        all.advance(Instant::default() + Duration::from_secs(5));
        assert_eq!(ask(all, TEN_A_SECOND, true, &[20, 1]), (1, 2000));
        assert_eq!(ask(all, TEN_A_SECOND, false, &[20, 10]), (2, 5000));
        assert_eq!(ask(all, MutationQuota { account: 1, ..TEN_A_SECOND }, true, &[1]), (1, 0));
    }

    #[test]
    fn no_client_gets_further_ahead_than_the_bucket_and_one_topic() {
        for seed in 0..100 {
            let (mut rng, all) = (fastrand::Rng::with_seed(seed), &mut full_buckets());
            let (mut elapsed, mut created) = (Duration::ZERO, 0);
            for _ in 0..200 {
                elapsed += Duration::from_millis(rng.u64(..700));
                all.advance(Instant::default() + elapsed);
                let topics = Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.usize(1..=50)));
                let (admitted, _) = ask(all, TEN_A_SECOND, true, &topics);
                created += topics[..admitted].iter().sum::<usize>();
                let earned = 10.0 * (11.0 + elapsed.as_secs_f64());
                assert!(created as f64 <= earned + 50.001, "seed {seed}");
            }
            assert!(created as f64 >= 10.0 * elapsed.as_secs_f64(), "seed {seed}");
        }
    }

    #[test]
    fn endless_accounts_take_bounded_memory_and_wipe_out_no_larger_debt() {
        let (all, tiny) = (&mut full_buckets(), MutationQuota { account: 0, rate: 1e-300 });
        ask(all, tiny, true, &[1]);
        for account in 1..3 * KEPT as u64 {
            ask(all, MutationQuota { account, rate: 1.0 }, true, &[1]);
            assert!(all.full_at.len() <= 2 * KEPT);
        }
        assert_eq!(ask(all, tiny, true, &[1]).0, 0);
    }
}
