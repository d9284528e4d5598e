//! Which events are written: the loggers, and their levels.
//!
//! A logger is a prefix of `tracing` targets, as in `RUST_LOG`, and the longest one that has a level
//! decides. Two have other names: `root` is all of Skidway, and `libraries` is everything else.

use std::collections::{BTreeMap, BTreeSet};

use skidway_broker::{AUDIT_TARGET, LogLevel, ROOT_LOGGER};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

/// How all of our own targets start.
const OURS: &str = "skidway";
const LIBRARIES: &str = "libraries";
/// The crates that have something to say below `INFO`, or much at it.
const CRATES: [&str; 6] = [
    "skidway_broker",
    "skidway_controller",
    "skidway_coordinator",
    "skidway_replica",
    "skidway_shard",
    "skidway_storage",
];

const LEVELS: [(LogLevel, LevelFilter); 6] = [
    (LogLevel::Fatal, LevelFilter::OFF),
    (LogLevel::Error, LevelFilter::ERROR),
    (LogLevel::Warn, LevelFilter::WARN),
    (LogLevel::Info, LevelFilter::INFO),
    (LogLevel::Debug, LevelFilter::DEBUG),
    (LogLevel::Trace, LevelFilter::TRACE),
];

pub(super) struct Levels {
    /// The levels that are set, by prefix. It always has the empty one and [`OURS`].
    own: BTreeMap<String, LevelFilter>,
    /// The loggers other than `root` and `libraries`.
    loggers: BTreeSet<String>,
    /// Only `skidway_audit=off` in `RUST_LOG` clears it.
    pub(super) has_audit_trail: bool,
}

impl Levels {
    /// `stated` is what `RUST_LOG` says.
    pub(super) fn new(stated: Option<Targets>) -> Self {
        let usual =
            || Targets::new().with_default(LevelFilter::WARN).with_target(OURS, LevelFilter::INFO);
        let stated = stated.unwrap_or_else(usual);
        let mut own = BTreeMap::<String, _>::from_iter(
            stated.iter().map(|(name, level)| (name.into(), level)),
        );
        let has_audit_trail = own.remove(AUDIT_TARGET) != Some(LevelFilter::OFF);
        let named =
            own.keys().filter(|&name| !["", OURS, ROOT_LOGGER, LIBRARIES].contains(&&**name));
        let loggers = named.cloned().chain(CRATES.map(String::from)).collect();
        own.entry(String::new()).or_insert(stated.default_level().unwrap_or(LevelFilter::OFF));
        let mut levels = Self { own, loggers, has_audit_trail };
        levels.own.insert(OURS.into(), levels.of(OURS));
        levels
    }

    /// The level up to which the events of `target` are written.
    pub(super) fn of(&self, target: &str) -> LevelFilter {
        if target == AUDIT_TARGET {
            return if self.has_audit_trail { LevelFilter::INFO } else { LevelFilter::OFF };
        }
        // Among the prefixes of one string, the last in order is the longest.
        let found = self.own.iter().rfind(|(prefix, _)| target.starts_with(*prefix));
        found.map_or(LevelFilter::OFF, |(_, &level)| level)
    }

    /// The events to make at all. Ours are remembered from `INFO` on, even if they are not written.
    pub(super) fn filter(&self) -> Targets {
        let targets = self.own.iter().map(|(prefix, &level): (&String, _)| {
            let least = if prefix.starts_with(OURS) { LevelFilter::INFO } else { LevelFilter::OFF };
            (prefix.as_str(), level.max(least))
        });
        Targets::new().with_targets(targets).with_target(AUDIT_TARGET, self.of(AUDIT_TARGET))
    }

    /// Every logger, with the level that is in force for it.
    pub(super) fn all(&self) -> Vec<(String, LogLevel)> {
        let names = [ROOT_LOGGER, LIBRARIES].into_iter().chain(self.loggers.iter().map(|it| &**it));
        let described = names.filter_map(|name| {
            let filter = self.of(prefix(name));
            Some((name.into(), LEVELS.iter().find(|it| it.1 == filter)?.0))
        });
        described.collect()
    }

    /// Gives `logger` a level of its own, or takes that away.
    pub(super) fn set(&mut self, logger: &str, level: Option<LogLevel>) {
        let filter = LEVELS.iter().find(|it| Some(it.0) == level).map(|it| it.1);
        match filter.or((logger == LIBRARIES).then_some(LevelFilter::WARN)) {
            Some(filter) => self.own.insert(prefix(logger).into(), filter),
            None => self.own.remove(logger),
        };
    }
}

fn prefix(logger: &str) -> &str {
    match logger {
        ROOT_LOGGER => OURS,
        LIBRARIES => "",
        _ => logger,
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    const TARGETS: [&str; 4] =
        ["skidway::serve", "skidway_replica::moves", "skidway_storage::scan", "glommio"];

    #[test]
    fn rust_log_means_what_it_does_elsewhere_but_leaves_the_audit_trail_on() {
        for text in ["off", "warn", "skidway=debug", "info,skidway_replica::moves=trace", "s=warn"]
        {
            let stated: Targets = text.parse().unwrap();
            let levels = Levels::new(Some(stated.clone()));
            for level in [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE] {
                for target in TARGETS {
                    let is_written = stated.would_enable(target, &level);
                    assert_eq!(level <= levels.of(target), is_written, "{text} {target} {level}");
                    let is_made = is_written || target.starts_with(OURS) && level <= Level::INFO;
                    assert_eq!(levels.filter().would_enable(target, &level), is_made);
                }
            }
            assert_eq!(levels.of(AUDIT_TARGET), LevelFilter::INFO);
        }
        let without = Levels::new("info,skidway_audit=off".parse().ok());
        assert!(!without.filter().would_enable(AUDIT_TARGET, &Level::WARN));
    }

    #[test]
    fn a_logger_follows_the_root_unless_it_has_a_level_of_its_own() {
        use LevelFilter as Filter;
        let mut levels = Levels::new(None);
        levels.set("skidway_replica", Some(LogLevel::Trace));
        levels.set(ROOT_LOGGER, Some(LogLevel::Fatal));
        let expected = [Filter::OFF, Filter::TRACE, Filter::OFF, Filter::WARN];
        assert_eq!(TARGETS.map(|it| levels.of(it)), expected);
        levels.set("skidway_replica", None);
        assert!(levels.all().contains(&("skidway_replica".into(), LogLevel::Fatal)));
        assert_eq!(levels.of(AUDIT_TARGET), Filter::INFO);
    }
}
