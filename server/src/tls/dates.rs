//! When a chain of certificates is valid, and whether it may replace another.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::CertificateDer;
use skidway_security::{Validity, validity_of};

/// In seconds of Unix time.
pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn date(seconds: u64) -> impl Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds))
}

/// A certificate is numbered by its place in the file, from 1.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DateError {
    #[error("the dates of its certificate {0} are unreadable")]
    Unreadable(usize),
    #[error("its certificate {} expired at {}", .0, date(*.1))]
    Expired(usize, u64),
    #[error("its certificate {} is not valid until {}", .0, date(*.1))]
    NotYetValid(usize, u64),
}

/// The dates of the node's own certificate, and then of the authorities that follow it.
#[derive(Clone)]
pub(super) struct ChainDates(Vec<Validity>);

impl ChainDates {
    /// `chain` must not be empty.
    pub(super) fn of(chain: &[CertificateDer]) -> Result<Self, DateError> {
        let read = |(number, it): (_, &CertificateDer)| {
            validity_of(it).ok_or(DateError::Unreadable(number))
        };
        (1..).zip(chain).map(read).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn check(&self, now: u64) -> Result<(), DateError> {
        check(&self.0, now)
    }

    pub(super) fn leaf_has_expired(&self, now: u64) -> bool {
        now > self.0[0].not_after
    }

    /// Checks that this chain may replace `current`. Clients often do not need the authorities in a
    /// chain. So if `current` is already invalid, it is enough that the node's own certificate is
    /// valid.
    pub(super) fn check_replaces(&self, current: &Self, now: u64) -> Result<(), DateError> {
        if current.check(now).is_ok() { self.check(now) } else { check(&self.0[..1], now) }
    }

    pub(super) fn expiry(&self) -> impl Display + use<> {
        date(self.not_after())
    }

    pub(super) fn seconds_left(&self, now: u64) -> i64 {
        self.not_after() as i64 - now as i64
    }

    fn not_after(&self) -> u64 {
        self.0.iter().map(|it| it.not_after).min().unwrap_or(0)
    }
}

fn check(chain: &[Validity], now: u64) -> Result<(), DateError> {
    (1..).zip(chain).try_for_each(|(number, dates)| {
        if now > dates.not_after {
            Err(DateError::Expired(number, dates.not_after))
        } else if now < dates.not_before {
            Err(DateError::NotYetValid(number, dates.not_before))
        } else {
            Ok(())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::DateError::{Expired, NotYetValid};
    use super::*;

    fn chain(dates: &[(u64, u64)]) -> ChainDates {
        let validity = |&(not_before, not_after)| Validity { not_before, not_after };
        ChainDates(dates.iter().map(validity).collect())
    }

    #[test]
    fn a_chain_replaces_another_only_while_it_is_valid() {
        let replaces_at = |now| chain(&[(10, 20)]).check_replaces(&chain(&[(0, 15)]), now);
        assert_eq!(replaces_at(9), Err(NotYetValid(1, 10)));
        assert_eq!([replaces_at(10), replaces_at(20)], [Ok(()), Ok(())]);
        assert_eq!(replaces_at(21), Err(Expired(1, 20)));
    }

    #[test]
    fn a_chain_with_an_expired_authority_waits_until_the_current_one_expires() {
        let (current, new) = (chain(&[(0, 15)]), chain(&[(0, 30), (0, 5)]));
        assert_eq!(new.check_replaces(&current, 15), Err(Expired(2, 5)));
        assert_eq!(new.check_replaces(&current, 16), Ok(()));
        assert_eq!(new.seconds_left(16), -11);
    }
}
