//! The command line of the benchmark.

use std::fs::File;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use skidway_perf::broker::{Cluster, Kafka, Layout};
use skidway_perf::client::{Admin, Topic};
use skidway_perf::compare::{self, seconds, setting};
use skidway_perf::load::{Generator, Limit, Shape};
use skidway_perf::system::usage::CpuMeter;
use skidway_perf::system::{Cpus, interrupt};

/// Measures Skidway beside Apache Kafka.
#[derive(Parser)]
enum Command {
    /// Run both brokers under the same loads, and print the figures against their targets
    Compare(Box<Compare>),
    /// Load a running cluster through a new topic, read it back and delete it
    Load(Load),
    /// Fetch and run the reference Kafka
    #[command(subcommand)]
    Kafka(KafkaCommand),
}

#[derive(Args)]
struct Compare {
    #[command(flatten)]
    options: compare::Options,
    /// Also write every run's figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Args)]
struct Load {
    /// The brokers to start from
    #[arg(long, value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    #[arg(value_parser = address)]
    bootstrap: Vec<SocketAddr>,
    /// Count the CPU time of this broker process
    #[arg(long)]
    pid: Vec<u32>,
    /// The topic's partitions
    #[arg(long, default_value_t = 16)]
    partitions: i32,
    /// The topic's replicas
    #[arg(long, default_value_t = 1)]
    replicas: i16,
    /// A topic setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// How long to produce
    #[arg(long, default_value = "5", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    shape: Shape,
}

#[derive(Subcommand)]
enum KafkaCommand {
    /// Print the value of `java -cp` for Kafka and its tools
    Classpath,
    /// Start Kafka on loopback, print its bootstrap servers, and run until SIGINT or SIGTERM
    Run(RunKafka),
}

#[derive(Args)]
struct RunKafka {
    /// How many nodes
    #[arg(long, default_value_t = 1)]
    nodes: u16,
    /// The first node's port; three ports a node must be free from here up
    #[arg(long, default_value_t = 25000)]
    port: u16,
    /// Keep data and logs in this new directory [default: a temporary one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Confine the nodes to these CPUs
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// A broker setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// Use Kafka's production JVM options instead of those that start soonest
    #[arg(long)]
    production_jvm: bool,
}

fn address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs()?.next().context("no such host")
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    interrupt::catch()?;
    match command {
        Command::Compare(options) => run_comparison(&options),
        Command::Load(options) => run_load(options),
        Command::Kafka(KafkaCommand::Classpath) => {
            println!("{}", Kafka::fetch()?.classpath().display());
            Ok(())
        }
        Command::Kafka(KafkaCommand::Run(options)) => run_kafka(options),
    }
}

fn run_comparison(Compare { options, json }: &Compare) -> Result<()> {
    // First, so that a bad path does not cost the whole run.
    let create = |path| File::create(path).with_context(|| format!("creating {path:?}"));
    let json = json.as_ref().map(create).transpose()?;
    let report = compare::run(options)?;
    println!("{report}");
    if let Some(file) = json {
        serde_json::to_writer_pretty(file, &report)?;
    }
    interrupt::check()?;
    ensure!(report.failures.is_empty(), "some workloads failed");
    Ok(())
}

fn run_load(options: Load) -> Result<()> {
    let admin = Admin::new(options.bootstrap);
    let name = format!("perf-{}", UNIX_EPOCH.elapsed()?.as_millis());
    let mut topic = Topic::new(name, options.partitions, options.replicas);
    topic.settings = options.set;
    let mut generator = Generator::new(admin.clone(), topic, options.shape)?;
    let result = measure_load(&mut generator, options.seconds, &options.pid);
    result.and(admin.delete(generator.topic()))
}

fn measure_load(generator: &mut Generator, duration: Duration, brokers: &[u32]) -> Result<()> {
    let meter = CpuMeter::start(brokers)?;
    let outcome = generator.run(Limit {
        duration,
        ..Limit::NONE
    })?;
    let cpu = meter.read()?;
    let (megabytes, elapsed) = (outcome.bytes as f64 / 1e6, outcome.elapsed.as_secs_f64());
    println!(
        "{:.1} MB/s, {:.0} requests/s, {} batches retried",
        megabytes / elapsed,
        outcome.requests as f64 / elapsed,
        outcome.retries
    );
    let [p50, p99, p999, most] = [0.5, 0.99, 0.999, 1.0].map(|at| outcome.latency_at(at));
    println!("latency: p50 {p50:?}, p99 {p99:?}, p99.9 {p999:?}, most {most:?}");
    println!("generator: {:.2} CPUs", cpu.share(cpu.harness));
    if !brokers.is_empty() {
        let efficiency = megabytes / cpu.brokers().as_secs_f64();
        let used = cpu.share(cpu.brokers());
        println!("brokers: {used:.2} CPUs, {efficiency:.0} MB per CPU-second");
    }
    generator.verify()?;
    println!("every batch was read back");
    Ok(())
}

fn run_kafka(options: RunKafka) -> Result<()> {
    let mut kafka = Kafka::fetch()?;
    if !options.production_jvm {
        kafka = kafka.for_tests();
    }
    let temporary = tempfile::tempdir()?;
    let layout = Layout {
        nodes: options.nodes,
        first_port: options.port,
        directory: options.dir.unwrap_or(temporary.path().into()),
        cpus: options.cpus,
        settings: options.set,
    };
    let mut cluster = Cluster::start(&kafka, &layout)?;
    println!("{}", cluster.bootstrap_servers());
    while interrupt::sleep(Duration::from_millis(500)).is_ok() {
        cluster.check()?;
    }
    Ok(())
}
