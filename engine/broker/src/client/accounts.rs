//! What the clients that share a quota have used of it, on all shards together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skidway_host::Instant;

/// The accounts that are kept for clients that have left. Clients choose their ids, so there may be
/// no end of those.
const SPARE: usize = 16_384;

/// One quota's use.
pub(super) struct Account {
    pub(super) bytes_per_second: u64,
    /// When the bytes so far would have been through, at that rate.
    paid_at: AtomicU64,
}

impl Account {
    pub(super) fn paid_at(&self) -> Instant {
        Instant::from_nanos(self.paid_at.load(Relaxed))
    }

    /// Counts `bytes`, and says when they will have been paid for.
    pub(super) fn spend(&self, bytes: usize, now: Instant) -> Instant {
        let cost = Duration::from_secs(bytes as u64).div_f64(self.bytes_per_second as f64);
        let after = |paid_at| now.max(Instant::from_nanos(paid_at)) + cost;
        after(self.paid_at.update(Relaxed, Relaxed, |paid_at| after(paid_at).as_nanos()))
    }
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
    pub(super) fn open(&self, key: u64, bytes_per_second: u64) -> Arc<Account> {
        let mut table = self.0.lock().expect("a panic ends the process");
        if table.accounts.len() >= table.held + 2 * SPARE {
            table.sweep();
        }
        let new = || Account { bytes_per_second, paid_at: AtomicU64::new(0) };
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
        let held = accounts.open(0, 1000);
        assert_eq!(accounts.open(1, 1000).spend(60_000, at(10)), at(70));
        for key in 2..5 * SPARE as u64 {
            accounts.open(key, 1000).spend(2000, at(10));
            assert!(accounts.0.lock().unwrap().accounts.len() <= 2 * SPARE + 1);
        }
        assert!(Arc::ptr_eq(&held, &accounts.open(0, 1000)));
        assert_eq!(accounts.open(1, 1000).paid_at(), at(70));
    }

    #[test]
    fn no_rate_or_size_overflows() {
        let accounts = Accounts::default();
        let (slow, fast) = (accounts.open(0, 1), accounts.open(1, 1 << 63));
        for _ in 0..20 {
            slow.spend(i32::MAX as usize, at(1));
            fast.spend(i32::MAX as usize, at(1));
        }
        assert_eq!(slow.paid_at(), Instant::NEVER);
        assert!(fast.paid_at() < at(2));
    }
}
