//! Checks for Kafka settings that Skidway does not read. Each accepts only the values that match
//! what Skidway does anyway.

use crate::value::{FromValue, Value};

pub(crate) const NO_TIERED_STORAGE: &str = "there is no tiered storage";
pub(crate) const COMPACTION_IS_ON: &str =
    "compaction cannot be turned off, except by a topic's cleanup.policy";

/// `log.cleaner.threads`. In Kafka, 0 turns compaction off.
pub(crate) fn cleaner_threads(value: Value<'_>) -> Result<(), String> {
    if i64::read(value)? == 0 {
        return Err(format!("Value must be at least 1: {COMPACTION_IS_ON}"));
    }
    Ok(())
}

/// `log.flush.scheduler.interval.ms`, which Kafka uses for `log.flush.interval.ms` if that is
/// unset.
pub(crate) fn flush_scheduler_interval(value: Value<'_>) -> Result<(), String> {
    if i64::read(value)? < 1000 {
        return Err(
            "To flush more often than once a second, set log.flush.interval.ms instead".into()
        );
    }
    Ok(())
}

/// `group.coordinator.rebalance.protocols`. In Kafka, a protocol that is not listed is turned off.
pub(crate) fn rebalance_protocols(value: Value<'_>) -> Result<(), String> {
    for protocol in ["classic", "consumer"] {
        if !value.items()?.any(|it| it.eq_ignore_ascii_case(protocol)) {
            return Err(format!("It must list {protocol}: that protocol cannot be turned off"));
        }
    }
    Ok(())
}

/// `message.format.version`, as in `0.10.2`, `2.8.1` or `3.0-IV1`.
pub(crate) fn kafka_release(value: Value<'_>) -> Result<(), String> {
    let text = value.text()?;
    let (release, revision) = text.split_once("-IV").unwrap_or((text, "0"));
    let mut numbers = release.split('.').chain([revision]);
    if release.contains('.') && numbers.all(|number| number.parse::<u8>().is_ok()) {
        Ok(())
    } else {
        Err("Expected a release of Kafka, such as 2.8 or 3.0-IV1".into())
    }
}
