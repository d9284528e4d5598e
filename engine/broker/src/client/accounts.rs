//! What the clients that share a quota have used of it, on all shards together.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skidway_host::Instant;
use skidway_settings::Settings;

/// The accounts that are kept for clients that have left. Clients choose their ids, so there may be
/// no end of those.
const SPARE: usize = 16_384;

/// One quota's use.
pub(crate) struct Account {
    pub(super) key: u64,
    /// How much may be used in a second.
    pub(super) rate: f64,
    /// When all that was used so far would have been through, at that rate.
    paid_at: AtomicU64,
}

impl Account {
    pub(crate) fn paid_at(&self) -> Instant {
        Instant::from_nanos(self.paid_at.load(Relaxed))
    }

    /// Counts `amount`, and says when it will have been paid for.
    pub(crate) fn spend(&self, amount: f64, now: Instant) -> Instant {
        self.spend_until(Instant::NEVER, amount, now)
    }

    /// As [`Account::spend`], but forgets what would not be paid for by `latest`.
    pub(crate) fn spend_until(&self, latest: Instant, amount: f64, now: Instant) -> Instant {
        let cost = self.cost(amount);
        let after = |paid_at| latest.min(now.max(Instant::from_nanos(paid_at)) + cost);
        after(self.paid_at.update(Relaxed, Relaxed, |paid_at| after(paid_at).as_nanos()))
    }

    /// How long `amount` takes to pay for.
    pub(crate) fn cost(&self, amount: f64) -> Duration {
        Duration::try_from_secs_f64(amount / self.rate).unwrap_or(Duration::MAX)
    }
}

/// Kafka measures a rate over a number of windows of time.
#[derive(Clone, Copy)]
pub(crate) struct Windows {
    pub(crate) one: Duration,
    /// How far ahead of its rate a client may be, as when the windows are empty.
    pub(crate) credit: Duration,
}

impl Windows {
    pub(crate) fn of(settings: &Settings) -> Self {
        let seconds = settings.quota_window_seconds;
        let credit = Duration::from_secs((settings.quota_windows - 1) * seconds);
        Self { one: Duration::from_secs(seconds), credit }
    }

    /// By how much an account that is paid for at `paid_at` is over its quota.
    pub(crate) fn excess(self, paid_at: Instant, now: Instant) -> Duration {
        (paid_at - now).saturating_sub(self.credit)
    }

    /// Where each wait is one window at most, a debt could grow without end. But it is forgotten
    /// once all windows have passed, so an account is paid for by this time at the latest.
    pub(crate) fn horizon(self, now: Instant) -> Instant {
        now + self.credit + self.credit + self.one
    }
}

/// SipHash, so that names which differ share an account only by a chance in 2⁶⁴.
pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A node's accounts. A connection holds on to its own, so it takes the lock only when the quotas or
/// its client id change.
#[derive(Default)]
pub(crate) struct Accounts(Mutex<AccountTable>);

#[derive(Default)]
struct AccountTable {
    accounts: BTreeMap<u64, Arc<Account>>,
    /// How many were in use at the last sweep.
    held: usize,
}

impl Accounts {
    /// The account that `key` stands for, which has the same rate every time.
    pub(crate) fn open(&self, key: u64, rate: f64) -> Arc<Account> {
        let mut table = self.0.lock().expect("a panic ends the process");
        if table.accounts.len() >= table.held + 2 * SPARE {
            table.sweep();
        }
        let new = || Account { key, rate, paid_at: AtomicU64::new(0) };
        Arc::clone(table.accounts.entry(key).or_insert_with(|| new().into()))
    }
}

impl AccountTable {
    /// Of the accounts that no connection holds, keeps those that owe the most.
    fn sweep(&mut self) {
        let spare = self.accounts.iter().filter(|(_, account)| Arc::strong_count(account) == 1);
        let mut spare = Vec::from_iter(spare.map(|(&key, account)| (account.paid_at(), key)));
        self.held = self.accounts.len() - spare.len();
        spare.sort_unstable();
        for (_, key) in spare.iter().rev().skip(SPARE) {
            self.accounts.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Instant {
        Instant::default() + Duration::from_secs(second)
    }

    #[test]
    fn endless_client_ids_take_bounded_memory_and_wipe_out_no_larger_debt() {
        let accounts = Accounts::default();
        let held = accounts.open(0, 1000.0);
        assert_eq!(accounts.open(1, 1000.0).spend(60_000.0, at(10)), at(70));
        for key in 2..5 * SPARE as u64 {
            accounts.open(key, 1000.0).spend(2000.0, at(10));
            assert!(accounts.0.lock().unwrap().accounts.len() <= 2 * SPARE + 1);
        }
        assert!(Arc::ptr_eq(&held, &accounts.open(0, 1000.0)));
        assert_eq!(accounts.open(1, 1000.0).paid_at(), at(70));
    }

    #[test]
    fn no_rate_or_size_overflows() {
        let accounts = Accounts::default();
        let (slow, fast) = (accounts.open(0, 1.0), accounts.open(1, 2f64.powi(63)));
        for _ in 0..20 {
            slow.spend(i32::MAX.into(), at(1));
            fast.spend(i32::MAX.into(), at(1));
        }
        assert_eq!(slow.paid_at(), Instant::NEVER);
        assert_eq!(accounts.open(2, 1e-300).spend(1.0, at(1)), Instant::NEVER);
        assert!(fast.paid_at() < at(2));
    }
}
