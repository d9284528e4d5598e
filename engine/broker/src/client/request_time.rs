//! Measuring the thread time that a client's requests take, for `request_percentage`.
//!
//! Each turn of the connection's task counts: reading, decoding, handling, encoding and sending.
//! While a request waits, the task does not run, so waits do not count.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::{Host, Instant};

use super::accounts::{Account, Windows};

/// Each request also counts this much, for its part in the work that clients have in common: waking
/// the thread, mail, the disk and replication.
const OVERHEAD: Duration = Duration::from_micros(2);

/// An account whose rate is a percentage of one thread.
#[derive(Clone)]
pub(crate) struct TimeAccount {
    pub(super) account: Arc<Account>,
    pub(super) windows: Windows,
}

impl TimeAccount {
    fn spend(&self, time: Duration, now: Instant) -> Instant {
        self.account.spend_until(self.windows.horizon(now), time.as_secs_f64() * 100.0, now)
    }

    /// Counts a request, and says how long its client must wait. As in Kafka that is one window at
    /// most, so that a pause of the node can't keep a client out for long.
    pub(super) fn count_request(&self, now: Instant) -> Duration {
        self.windows.excess(self.spend(OVERHEAD, now), now).min(self.windows.one)
    }

    /// Counts the time of `work`, which another task does for the client.
    pub(crate) async fn time<F: Future>(self, host: Host, work: F) -> F::Output {
        let mut work = pin!(work);
        let timed = poll_fn(|cx| {
            let started = host.now();
            let polled = work.as_mut().poll(cx);
            let now = host.now();
            self.spend(now - started, now);
            polled
        });
        timed.await
    }
}

/// Decides which turns of a connection count, and against which account.
#[derive(Default)]
pub(super) struct TurnTimer {
    /// That of the latest request, unless it is exempt or no quota binds it.
    current: RefCell<Option<TimeAccount>>,
    /// That of a request which began in this turn. An exempt one after it does not free the turn.
    begun: Cell<Option<TimeAccount>>,
}

impl TurnTimer {
    #[inline]
    pub(super) fn account(&self) -> Option<TimeAccount> {
        self.current.borrow().clone()
    }

    pub(super) fn is_running(&self) -> bool {
        self.current.borrow().is_some()
    }

    pub(super) fn begin_request(&self, account: Option<TimeAccount>) {
        if account.is_some() {
            self.begun.set(account.clone());
        }
        self.current.replace(account);
    }

    pub(super) fn end_turn(&self, started: Instant, now: Instant) {
        if let Some(account) = self.begun.take().or_else(|| self.account()) {
            account.spend(now - started, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use skidway_settings::Settings;

    use super::*;
    use crate::client::accounts::Accounts;

    fn at(millis: u64) -> Instant {
        Instant::default() + Duration::from_millis(millis)
    }

    fn one_percent() -> TimeAccount {
        let windows = Windows::of(&Settings::default());
        TimeAccount { account: Accounts::default().open(0, 1.0), windows }
    }

    #[test]
    fn turns_count_unless_they_hold_only_exempt_requests() {
        let (timer, account) = (TurnTimer::default(), one_percent());
        timer.begin_request(Some(account.clone()));
        timer.end_turn(at(0), at(2));
        timer.end_turn(at(100), at(101));
        assert_eq!(account.account.paid_at(), at(302));

        timer.begin_request(Some(account.clone()));
        timer.begin_request(None);
        timer.end_turn(at(101), at(102));
        timer.end_turn(at(102), at(150));
        assert_eq!(account.account.paid_at(), at(402));
    }

    #[test]
    fn a_long_pause_delays_each_request_by_one_window_until_all_windows_have_passed() {
        let account = one_percent();
        account.spend(Duration::from_secs(60), at(0));
        assert_eq!(account.count_request(at(0)), Duration::from_secs(1));
        assert_eq!(account.count_request(at(9000)), Duration::from_secs(1));
        assert_eq!(account.count_request(at(11_001)), Duration::ZERO);
    }
}
