//! What a node needs of the log that its `tracing` events go to.

use std::sync::Arc;

use skidway_report::events::EventReport;

/// The logger whose level holds for every one that has none of its own.
pub const ROOT_LOGGER: &str = "root";

/// The process's log. Any shard may call it, so no call waits for I/O.
pub trait NodeLog: Send + Sync {
    /// Every logger, with the level that is in force for it.
    fn levels(&self) -> Vec<(String, LogLevel)>;

    /// Gives each of these loggers, which [`levels`](Self::levels) lists, a level of its own, or
    /// with `None` takes that away.
    fn set_levels(&self, changes: &[(&str, Option<LogLevel>)]);

    /// The events that it remembers, the newest first.
    fn events(&self) -> Vec<Arc<EventReport>>;
}

/// How much a logger writes. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    /// Only why the process ends.
    Fatal,
    /// Damage and lost data.
    Error,
    /// What may need an operator.
    Warn,
    /// What happens in normal operation.
    Info,
    /// Each connection and each partition.
    Debug,
    /// Each message between replicas.
    Trace,
}

impl LogLevel {
    /// Every one.
    pub const ALL: [Self; 6] =
        [Self::Fatal, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fatal => "FATAL",
            Self::Error => "ERROR",
            Self::Warn => "WARN",
            Self::Info => "INFO",
            Self::Debug => "DEBUG",
            Self::Trace => "TRACE",
        }
    }
}
