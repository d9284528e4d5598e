//! The command line of the benchmark.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use skidway_perf::compare::{self, setting};
use skidway_perf::remote;
use skidway_perf::report::Report;
use skidway_test_kit::system::{Cpus, interrupt};
use skidway_test_kit::{Cluster, Kafka, Layout};

/// Measures Skidway beside Apache Kafka.
#[derive(Parser)]
enum Command {
    /// Run both brokers under the same loads, and print the figures against their targets
    Compare(compare::Options),
    /// Try Kafka's tunings on small and bulk, and have later comparisons use the best
    Sweep(compare::Options),
    /// Load a running cluster through a new topic, read it back and delete it
    Load(remote::Options),
    /// Fetch and run the reference Kafka
    #[command(subcommand)]
    Kafka(KafkaCommand),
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
        Command::Compare(options) => show(compare::run(&options)?),
        Command::Sweep(options) => show(compare::sweep(&options)?),
        Command::Load(options) => show(remote::run(&options)?),
        Command::Kafka(KafkaCommand::Classpath) => {
            println!("{}", Kafka::fetch()?.classpath().display());
            Ok(())
        }
        Command::Kafka(KafkaCommand::Run(options)) => run_kafka(options),
    }
}

fn show(report: Report) -> Result<()> {
    println!("{report}");
    interrupt::check()?;
    ensure!(report.failures.is_empty(), "not everything ran to its end");
    Ok(())
}

fn run_kafka(options: RunKafka) -> Result<()> {
    let mut kafka = Kafka::fetch()?;
    if !options.production_jvm {
        kafka = kafka.for_tests();
    }
    let temporary = tempfile::tempdir()?;
    let directory = options.dir.unwrap_or(temporary.path().into());
    let mut layout = Layout::new(options.nodes, options.port, directory);
    (layout.cpus, layout.settings) = (options.cpus, options.set);
    let mut cluster = Cluster::start(&kafka, &layout)?;
    println!("{}", cluster.bootstrap());
    while interrupt::sleep(Duration::from_millis(500)).is_ok() {
        cluster.check()?;
    }
    Ok(())
}
