//! The command line of the benchmark.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use skidway_perf::broker::{Cluster, Kafka, Layout};
use skidway_perf::system::{Cpus, interrupt};

/// Measures Skidway beside Apache Kafka.
#[derive(Parser)]
enum Command {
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

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn main() -> Result<()> {
    let command = Command::parse();
    interrupt::catch()?;
    match command {
        Command::Kafka(KafkaCommand::Classpath) => {
            println!("{}", Kafka::fetch()?.classpath().display());
            Ok(())
        }
        Command::Kafka(KafkaCommand::Run(options)) => run_kafka(options),
    }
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
