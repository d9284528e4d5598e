//! The limits on the rate of new connections: from one address, to one listener, and in all.

use std::net::IpAddr;
use std::time::Duration;

use skidway_host::Instant;
use skidway_metadata::Quotas;
use skidway_settings::Settings;

use crate::client::accounts::{Accounts, Windows, digest};

/// A limit of this many a second is none.
const UNLIMITED: u64 = i32::MAX as u64;

/// What a node's listeners have accepted lately.
pub(super) struct CreationRates {
    accounts: Accounts,
    windows: Windows,
}

/// An address that is over its quota.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its address has a connection_creation_rate of {rate}")]
pub(super) struct OverQuota {
    rate: f64,
    /// How soon the address may connect again.
    pub(super) wait: Duration,
}

impl CreationRates {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { accounts: Accounts::default(), windows: Windows::of(settings) }
    }

    /// Counts a connection from `ip`, unless its quota refuses it. So an address that keeps trying
    /// still gets its rate.
    pub(super) fn admit(&self, ip: IpAddr, quotas: &Quotas, now: Instant) -> Result<(), OverQuota> {
        let Some(rate) = quotas.connection_rate(ip) else {
            return Ok(());
        };
        let account = self.accounts.open(digest((ip.to_canonical(), rate.to_bits())), rate);
        // With a single window there is no credit, and still one connection must get in.
        let credit = self.windows.credit.saturating_sub(account.cost(1.0));
        let wait = (account.paid_at() - now).saturating_sub(credit);
        if !wait.is_zero() {
            return Err(OverQuota { rate, wait: wait.min(self.windows.one) });
        }
        account.spend(1.0, now);
        Ok(())
    }

    /// Counts a connection to `listener`, and says how long it must wait before it is served. As in
    /// Kafka that is one window at most, so that no limit locks out the operator who would lift it.
    pub(super) fn delay(&self, listener: &str, settings: &Settings, now: Instant) -> Duration {
        let in_all = (None, settings.max_connection_rate);
        let own = (Some(listener), settings.max_connection_rate_of(listener).unwrap_or(UNLIMITED));
        let limits = [in_all, own].into_iter().filter(|&(_, rate)| rate < UNLIMITED);
        let delays = limits.map(|limit @ (_, rate)| {
            let account = self.accounts.open(digest(limit), rate as f64);
            self.windows.excess(account.spend_until(self.windows.horizon(now), 1.0, now), now)
        });
        delays.max().unwrap_or_default().min(self.windows.one)
    }
}

#[cfg(test)]
mod tests {
    use skidway_metadata::{Image, MetadataRecord, Quota, QuotaEntity, QuotaName, QuotaType};

    use super::*;

    fn at(millis: u64) -> Instant {
        Instant::default() + Duration::from_millis(millis)
    }

    #[test]
    fn each_address_gets_its_burst_and_then_its_rate_however_often_it_tries() {
        let entity = QuotaEntity { ip: Some(QuotaName::Default), ..QuotaEntity::default() };
        let (quota, mut image) =
            (Quota::default().with(QuotaType::Connection, 2.0), Image::default());
        image.apply(&MetadataRecord::QuotaSet { entity, quota });
        for (windows, burst) in [("11", 20), ("1", 1)] {
            let settings = Settings::from_pairs([("quota.window.num", windows)]).unwrap();
            let rates = CreationRates::new(&settings);
            let admit =
                |host, millis| rates.admit([10, 0, 0, host].into(), image.quotas(), at(millis));
            assert_eq!((0..100).filter(|_| admit(1, 0).is_ok()).count(), burst);
            assert_eq!(admit(1, 100).unwrap_err().wait, Duration::from_millis(400));
            assert_eq!(admit(2, 100), Ok(()));
            assert_eq!((100..=10_000).filter(|&millis| admit(1, millis).is_ok()).count(), 20);
        }
    }

    #[test]
    fn the_stricter_of_two_limits_delays_a_connection_by_a_window_at_most() {
        let own = "listener.name.plaintext.max.connection.creation.rate";
        let settings = [("max.connection.creation.rate", "10"), (own, "0")];
        let settings = Settings::from_pairs(settings).unwrap();
        let rates = CreationRates::new(&settings);
        let delay = |listener| rates.delay(listener, &settings, at(0)).as_millis();
        assert_eq!(delay("PLAINTEXT"), 1000);
        assert!((1..100).all(|_| delay("SSL") == 0));
        assert_eq!([delay("SSL"), delay("SSL")], [100, 200]);
    }
}
