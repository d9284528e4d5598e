//! Runs workloads on Skidway and on Kafka in turn.
//!
//! A [`Workload`] names the *stage* that it needs: a cluster set up in some way. Workloads on one
//! stage share its cluster, so that Kafka starts and warms only once for them.

mod crowd;
mod faults;
mod fio;
mod footprint;
mod lifecycle;
mod stage;
mod throughput;
mod transactions;
mod trial;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use crate::broker::{Kafka, Skidway};
use crate::load::Limit;
use crate::report::{Report, Subject};
use crate::system::{Cpus, WarmPages, disk, interrupt, usage};
use stage::{Contender, Stage};
use trial::Trial;

/// Something to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// One 200-byte record a request from 64 connections
    Small,
    /// 1 KiB records in 128 KiB batches over 16 partitions, beside fio
    Bulk,
    /// 4 KiB batches over 1,000 partitions
    Wide,
    /// Flushed offset commits from 64 groups
    Commits,
    /// Flushed transactions of two 200-byte records from 64 producers
    Transactions,
    /// Memory and CPU of a node with nothing to do
    Idle,
    /// Memory and open files with 10,000 partitions (Skidway only)
    Partitions,
    /// Memory, and a client that behaves, among 5,000 that idle, stall or flood (Skidway only)
    Crowd,
    /// Time to serve after kill -9, with 1 GB and with 10 GB stored (Skidway only)
    Recovery,
    /// Memory and produce latency while 10 million keys are compacted (Skidway only)
    Compaction,
    /// Produce latency while retention deletes 4 GB (Skidway only)
    Deletion,
    /// Bulk, with three replicas
    Replicated,
    /// The gap that a producer sees when a leader gets kill -9
    Failover,
    /// Time to a new leader when one gets SIGSTOP
    Freeze,
    /// Restarts each of three nodes under load
    Rolling,
    /// CPU of three nodes with 3,000 idle partitions (Skidway only)
    IdleCluster,
    /// Counts false failovers under full load (Skidway only; runs only when named)
    Soak,
}

impl Workload {
    fn stage(self) -> Stage {
        match self {
            Self::Small | Self::Bulk | Self::Wide | Self::Commits | Self::Transactions => {
                Stage::Tuned { nodes: 1 }
            }
            Self::Replicated => Stage::Tuned { nodes: 3 },
            Self::Idle | Self::Recovery => Stage::Stock { nodes: 1 },
            Self::Failover | Self::Freeze | Self::Rolling | Self::IdleCluster => {
                Stage::Stock { nodes: 3 }
            }
            Self::Partitions => Stage::Confined,
            Self::Crowd => Stage::Crowded,
            Self::Compaction | Self::Deletion => Stage::Cleaning,
            Self::Soak => Stage::Trimming,
        }
    }

    fn applies_to(self, subject: Subject) -> bool {
        let is_ours_alone = matches!(
            self,
            Self::Partitions
                | Self::Crowd
                | Self::Recovery
                | Self::Compaction
                | Self::Deletion
                | Self::IdleCluster
                | Self::Soak
        );
        subject == Subject::Skidway || !is_ours_alone
    }

    fn run(self, trial: &mut Trial<'_>) -> Result<()> {
        match self {
            Self::Small => throughput::SMALL.run(trial),
            Self::Bulk => throughput::BULK.run(trial),
            Self::Wide => throughput::WIDE.run(trial),
            Self::Replicated => throughput::REPLICATED.run(trial),
            Self::Commits => lifecycle::commits(trial),
            Self::Transactions => transactions::run(trial),
            Self::Compaction => lifecycle::compaction(trial),
            Self::Deletion => lifecycle::deletion(trial),
            Self::Idle => footprint::idle(trial),
            Self::Partitions => footprint::partitions(trial),
            Self::Crowd => crowd::run(trial),
            Self::Recovery => footprint::recovery(trial),
            Self::IdleCluster => footprint::idle_cluster(trial),
            Self::Failover => faults::failover(trial),
            Self::Freeze => faults::freeze(trial),
            Self::Rolling => faults::rolling_restart(trial),
            Self::Soak => faults::soak(trial),
        }
    }
}

/// When a produce is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tier {
    /// Once flushed: Skidway's default against Kafka's flush.messages=1
    Flushed,
    /// Once written: Skidway's write.caching=true against Kafka's default
    Cached,
}

impl Tier {
    fn case(self, workload: &str) -> String {
        match self {
            Self::Flushed => format!("{workload}, flushed"),
            Self::Cached => format!("{workload}, cached"),
        }
    }

    fn setting(self, subject: Subject) -> Option<(&'static str, &'static str)> {
        match (self, subject) {
            (Self::Flushed, Subject::Kafka) => Some(("flush.messages", "1")),
            (Self::Cached, Subject::Skidway) => Some(("write.caching", "true")),
            _ => None,
        }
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
    /// What to measure [default: all but soak]
    workloads: Vec<Workload>,
    /// Run this broker alone
    #[arg(long, value_name = "BROKER")]
    only: Option<Broker>,
    /// The tiers of the throughput workloads
    #[arg(long, value_delimiter = ',', default_value = "flushed,cached")]
    tiers: Vec<Tier>,
    /// Use this binary instead of building one
    #[arg(long, value_name = "PATH")]
    skidway: Option<PathBuf>,
    /// Runs for each figure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// The length of a run
    #[arg(long, default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// End a run early once it has written this much
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    megabytes: u32,
    /// The longest wait for Kafka's JIT compilers to settle, before each workload
    #[arg(long, default_value = "60", value_parser = seconds, value_name = "SECONDS")]
    warm_up: Duration,
    /// The length of the soak
    #[arg(long, default_value = "600", value_parser = seconds)]
    soak_seconds: Duration,
    /// Unanswered requests on each connection in the throughput workloads
    #[arg(long, default_value_t = 5)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    in_flight: usize,
    /// The brokers' CPUs; the load comes from the others [default: the last one]
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// A directory on the disk to measure; what is written there is removed
    #[arg(long, default_value = "target/perf")]
    dir: PathBuf,
    /// The first of nine free loopback ports
    #[arg(long, default_value_t = 25000)]
    port: u16,
    /// One more setting for Skidway
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    skidway_set: Vec<(String, String)>,
    /// One more setting for Kafka
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    kafka_set: Vec<(String, String)>,
    /// The options of Kafka's JVM in the throughput workloads
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    #[arg(default_value = "-Xms1G -Xmx1G -XX:+UseParallelGC")]
    kafka_jvm: String,
}

/// Parses `KEY=VALUE`.
pub fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// Parses a positive number of seconds.
pub fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(
        (0.001..1e7).contains(&seconds),
        "expected 0.001 to 10000000 seconds"
    );
    Ok(Duration::from_secs_f64(seconds))
}

impl Options {
    fn limit(&self) -> Limit {
        Limit {
            duration: self.seconds,
            bytes: u64::from(self.megabytes) * 1_000_000,
        }
    }

    fn selected(&self) -> Vec<Workload> {
        let all = Workload::value_variants().iter().copied();
        all.filter(|workload| match self.workloads.as_slice() {
            [] => *workload != Workload::Soak,
            named => named.contains(workload),
        })
        .collect()
    }

    fn contenders(&self) -> Result<Vec<Contender>> {
        let mut contenders = Vec::new();
        if self.only != Some(Broker::Kafka) {
            let named = self.skidway.as_ref().map(Skidway::at);
            contenders.push(Contender::Skidway(named.map_or_else(Skidway::build, Ok)?));
        }
        let is_compared = |workload: &Workload| workload.applies_to(Subject::Kafka);
        if self.only != Some(Broker::Skidway) && self.selected().iter().any(is_compared) {
            contenders.push(Contender::Kafka(Kafka::fetch()?));
        }
        ensure!(
            !contenders.is_empty(),
            "these workloads are for Skidway only"
        );
        Ok(contenders)
    }
}

/// Who runs where.
struct Placement {
    all: Cpus,
    brokers: Cpus,
    load: Cpus,
}

impl Placement {
    fn choose(brokers: Option<Cpus>) -> Result<Self> {
        let all = Cpus::allowed()?;
        let brokers = brokers.unwrap_or_else(|| all.last());
        ensure!(
            brokers.without(&all).is_none(),
            "--cpus {brokers} is not within the CPUs of this process, {all}"
        );
        let load = all.without(&brokers);
        let load = load.context("the load needs a CPU that the brokers do not use")?;
        Ok(Self { all, brokers, load })
    }
}

/// Runs the comparison, showing its progress on standard error. A workload that fails is listed in
/// the report, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let placement = Placement::choose(options.cpus.clone())?;
    let contenders = options.contenders()?;
    let directory = &options.dir;
    fs::create_dir_all(directory).with_context(|| format!("creating {directory:?}"))?;
    placement.load.pin_this_thread()?;
    let mut report = Report::default();
    report.conditions = describe(options, &placement, &contenders)?;

    let mut waiting = options.selected();
    let _pages = warm_pages(options)?;
    while let Some(stage) = waiting.first().map(|first| first.stage()) {
        let workloads: Vec<_> = waiting.extract_if(.., |w| w.stage() == stage).collect();
        for contender in &contenders {
            stage::play(contender, &workloads, options, &placement, &mut report);
        }
        if workloads.contains(&Workload::Bulk)
            && let Err(error) = fio::measure(options, &placement.brokers, &mut report)
        {
            report.failures.push(format!("fio: {error:#}"));
        }
        if interrupt::check().is_err() {
            break;
        }
    }
    Ok(report)
}

/// Enough for one run's writes and a JVM's heap.
fn warm_pages(options: &Options) -> Result<Option<WarmPages>> {
    let is_timed = |workload: &Workload| matches!(workload.stage(), Stage::Tuned { .. });
    if options.only == Some(Broker::Skidway) || !options.selected().iter().any(is_timed) {
        return Ok(None);
    }
    let bytes = (options.limit().bytes + (1536 << 20)).min(usage::machine_memory()? / 4);
    Ok(Some(
        WarmPages::new(bytes as usize).context("warming memory")?,
    ))
}

fn describe(
    options: &Options,
    placement: &Placement,
    contenders: &[Contender],
) -> Result<Vec<String>> {
    let Placement { all, brokers, load } = placement;
    let mut lines = vec![
        format!(
            "{} CPUs ({}), {:.0} GB, Linux {}, {}",
            all.numbers().len(),
            usage::field("/proc/cpuinfo", "model name").unwrap_or("unknown model".into()),
            usage::machine_memory()? as f64 / 1e9,
            fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
            disk::file_system(&options.dir).unwrap_or("unknown file system".into()),
        ),
        format!("Throughput: brokers on CPU {brokers}, load on CPU {load}"),
        format!(
            "{} runs of {:?} or {} MB, {} requests in flight",
            options.repeats, options.seconds, options.megabytes, options.in_flight
        ),
    ];
    lines.extend(contenders.iter().map(|one| one.describe(options, brokers)));
    Ok(lines)
}
