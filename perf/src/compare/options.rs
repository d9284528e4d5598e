//! What to compare, and how.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ValueEnum, value_parser};
use skidway_test_kit::system::Cpus;

use super::Workload;
use super::tuning::Tuning;
use crate::load::Limit;
use crate::report::Subject;

/// When a produce is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tier {
    /// Once flushed: Skidway's default against Kafka's flush.messages=1
    Flushed,
    /// Once written: Skidway's write.caching=true against Kafka's default
    Cached,
}

impl Tier {
    /// The topic setting that puts a broker in this tier, unless that is its default.
    pub(super) fn setting(self, subject: Subject) -> Option<(&'static str, &'static str)> {
        match (self, subject) {
            (Self::Flushed, Subject::Kafka) => Some(("flush.messages", "1")),
            (Self::Flushed, _) | (Self::Cached, Subject::Kafka) => None,
            (Self::Cached, _) => Some(("write.caching", "true")),
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// One of the two brokers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Broker {
    /// Skidway
    Skidway,
    /// Apache Kafka
    Kafka,
}

/// What to compare, and how.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// What to measure [default: small to behind, and replicated to startup]
    pub(super) workloads: Vec<Workload>,
    /// Take a few minutes: fewer workloads, shorter runs, and a Kafka that is not fully warm
    #[arg(long)]
    pub(super) quick: bool,
    /// Run this broker alone
    #[arg(long, value_name = "BROKER")]
    pub(super) only: Option<Broker>,
    /// The tiers. Kafka warms sooner if cached comes first
    #[arg(long, value_delimiter = ',', default_value = "cached,flushed")]
    pub(super) tiers: Vec<Tier>,
    /// A directory for the table, the JSON and the plots [default: a new one in --dir]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Use this binary instead of building one
    #[arg(long, value_name = "PATH")]
    pub(super) skidway: Option<PathBuf>,
    /// Measure this other build of Skidway too, in the same run
    #[arg(long, value_name = "PATH")]
    pub(super) baseline: Option<PathBuf>,
    /// Runs for each figure
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub(super) repeats: u32,
    /// The length of a run; one for latency is three times as long
    #[arg(long, default_value = "2", default_value_if("quick", "true", "0.5"))]
    #[arg(value_parser = seconds)]
    pub(super) seconds: Duration,
    /// End a run early once it has written this much; also the size of the backlog
    #[arg(long, default_value = "2000", default_value_if("quick", "true", "500"))]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) megabytes: u32,
    /// The longest wait for Kafka's JIT compilers to settle before a workload; four times as long
    /// for each node after a start
    #[arg(long, default_value = "15", default_value_if("quick", "true", "5"))]
    #[arg(value_parser = seconds, value_name = "SECONDS")]
    pub(super) warm_up: Duration,
    /// Records a second in the latency workloads [default: half of Kafka's top rate]
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub(super) latency_rate: Option<u32>,
    /// MB a second that the backlog is read at [default: as many as the broker gives]
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) backlog_rate: Option<u32>,
    /// The length of the retention workload in each tier
    #[arg(long, default_value = "1200", value_parser = seconds, value_name = "SECONDS")]
    pub(super) retention_seconds: Duration,
    /// MB a second in the retention workload [default: as many as the broker takes]
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) retention_rate: Option<u32>,
    /// The length of the soak
    #[arg(long, default_value = "600", value_parser = seconds, value_name = "SECONDS")]
    pub(super) soak_seconds: Duration,
    /// The keys in the compaction workload
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u32).range(1..))]
    pub(super) keys: u32,
    /// The partitions that the cluster grows to in the metadata workload
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(i32).range(2000..=100_000))]
    pub(super) partitions: i32,
    /// Unanswered requests on each connection in the throughput workloads
    #[arg(long, default_value_t = 5)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    pub(super) in_flight: usize,
    /// The brokers' CPUs; the load comes from the others [default: the last one]
    #[arg(long, value_name = "LIST")]
    pub(super) cpus: Option<Cpus>,
    /// A directory on the disk to measure; the brokers' data is removed from it afterwards
    #[arg(long, default_value = "target/perf")]
    pub(super) dir: PathBuf,
    /// The first of 36 free loopback ports
    #[arg(long, default_value_t = 25000, value_parser = value_parser!(u16).range(1..=65_500))]
    pub(super) port: u16,
    /// One more setting for Skidway
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub(super) skidway_set: Vec<(String, String)>,
    /// One more setting for Kafka
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub(super) kafka_set: Vec<(String, String)>,
    /// Kafka's threads and JVM [default: the best of the last sweep in --dir, or else parallel]
    #[arg(long, value_name = "NAME")]
    pub(super) kafka_tuning: Option<Tuning>,
    /// The options of Kafka's JVM, in place of its tuning's
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub(super) kafka_jvm: Option<String>,
}

/// Parses `KEY=VALUE`.
pub fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// Parses a positive number of seconds.
pub fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.001..1e7).contains(&seconds), "expected 0.001 to 10000000 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

impl Options {
    pub(super) fn limit(&self) -> Limit {
        Limit { duration: self.seconds, bytes: u64::from(self.megabytes) * 1_000_000 }
    }

    /// High percentiles need more samples than rates do.
    pub(super) fn latency_limit(&self) -> Limit {
        Limit::lasting(3 * self.seconds)
    }

    pub(super) fn selected(&self) -> Vec<Workload> {
        let mut selected = match (self.workloads.as_slice(), self.quick) {
            ([], true) => Workload::QUICK.to_vec(),
            ([], false) => Workload::USUAL.to_vec(),
            (named, _) => named.to_vec(),
        };
        selected.sort();
        selected.dedup();
        selected
    }

    /// Where results go. The default is named after the present second.
    pub(super) fn results_directory(&self) -> PathBuf {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.out.clone().unwrap_or(self.dir.join(format!("results-{now}")))
    }
}
