//! Loads a cluster that somebody else runs.

mod security;

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use skidway_test_kit::client::{Admin, Endpoint, Topic};
use skidway_test_kit::system::Cpus;

use self::security::Security;
use crate::compare::{seconds, setting};
use crate::load::{Generator, Limit, Shape, histogram, milliseconds_at};
use crate::report::{Metric, Report, Subject};
use crate::system::usage::CpuMeter;

const BUSY: f64 = 0.85;

/// Which cluster to load, and how.
#[derive(clap::Args)]
pub struct Options {
    /// The brokers to start from
    #[arg(long, value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    bootstrap: Vec<Endpoint>,
    /// Count the CPU time of this broker process
    #[arg(long)]
    pid: Vec<u32>,
    /// Confine the load to these CPUs
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// The topic's partitions; producers take on more each if some would be left out
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(i32).range(1..=100_000))]
    partitions: i32,
    /// The topic's replicas
    #[arg(long, default_value_t = 1)]
    replicas: i16,
    /// A topic setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// The length of a run
    #[arg(long, default_value = "5", value_parser = seconds)]
    seconds: Duration,
    /// How many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Also write the table, JSON and plots to this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    security: Security,
}

/// Writes a new topic, reads it back and deletes it.
pub fn run(options: &Options) -> Result<Report> {
    let admin = Admin::with_access(options.bootstrap.clone(), options.security.access()?);
    if let Some(directory) = &options.out {
        Report::prepare_directory(directory)?;
    }
    if let Some(cpus) = &options.cpus {
        cpus.pin_this_thread().with_context(|| format!("--cpus {cpus}"))?;
    }
    let name = format!("perf-{}", UNIX_EPOCH.elapsed()?.as_millis());
    let mut topic = Topic::new(name, options.partitions, options.replicas);
    topic.settings.clone_from(&options.set);
    let mut shape = options.shape;
    let share = (options.partitions as usize).div_ceil(shape.producers.max(1));
    shape.partitions_per_producer = shape.partitions_per_producer.max(share);
    shape.check(topic.partitions)?;
    admin.check_reachable()?;
    admin.create(&topic)?;

    let mut report = Report::default();
    let measured = Generator::appending(admin.clone(), topic.clone(), shape)
        .and_then(|mut generator| measure(&mut generator, options, &mut report));
    for result in [measured, admin.delete(&topic)] {
        report.failures.extend(result.err().map(|error| format!("{error:#}")));
    }
    if let Some(directory) = &options.out {
        report.save(directory)?;
    }
    Ok(report)
}

fn measure(generator: &mut Generator, options: &Options, report: &mut Report) -> Result<()> {
    let (mut acknowledged, mut consumed) = (histogram(), histogram());
    for _ in 0..options.repeats {
        let meter = CpuMeter::start(&options.pid)?;
        let outcome = generator.run(Limit::lasting(options.seconds))?;
        let cpu = meter.read()?;
        add(report, "produce", "MB/s", outcome.megabytes_a_second());
        add(report, "produce", "requests/s", outcome.requests_a_second());
        add(report, "produce", "batches retried", outcome.retries as f64);
        if !options.pid.is_empty() {
            let efficiency = outcome.bytes as f64 / 1e6 / cpu.brokers().as_secs_f64();
            add(report, "produce", "MB per broker CPU-second", efficiency);
        }
        add_latencies(report, "produce", &outcome.latency);
        if outcome.consumed.bytes > 0 {
            let rate = outcome.consumed.bytes as f64 / 1e6 / outcome.consumed.elapsed.as_secs_f64();
            add(report, "produce to consume", "MB/s", rate);
            add_latencies(report, "produce to consume", &outcome.consumed.latency);
        }
        if cpu.share(cpu.harness) > BUSY {
            report.note("the generator had a CPU busy, so it may have been the limit".into());
        }
        acknowledged += outcome.latency;
        consumed += outcome.consumed.latency;
    }
    if options.shape.rate.is_none() {
        report.note(
            "without --rate the load waits for the cluster, so latencies are of a full queue"
                .into(),
        );
    }
    report.plot_percentiles("produce", Subject::Cluster, &acknowledged);
    report.plot_percentiles("produce to consume", Subject::Cluster, &consumed);
    generator.verify()?;
    report.note("every batch was read back".into());
    Ok(())
}

fn add(report: &mut Report, case: &str, name: &'static str, value: f64) {
    report.add(case, Metric::new(name, &[]), Subject::Cluster, value);
}

fn add_latencies(report: &mut Report, case: &str, latencies: &Histogram<u64>) {
    let percentiles =
        [("p50, ms", 0.5), ("p99, ms", 0.99), ("p99.9, ms", 0.999), ("p99.99, ms", 0.9999)];
    for (name, quantile) in percentiles.into_iter().filter(|_| !latencies.is_empty()) {
        add(report, case, name, milliseconds_at(latencies, quantile));
    }
}
