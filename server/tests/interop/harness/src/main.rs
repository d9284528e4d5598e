//! The Rust half of the interop tests. `../run` starts it; see `docs/reference/compatibility.md`.
//!
//! The differential test starts in [`differential`]. What it sends is in [`scripts`], one file an
//! API, and what it may find is in [`deliberate`].

mod deliberate;
mod differential;
mod reply;
mod scripts;
mod session;

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use skidway_test_kit::{Cluster, Kafka, Layout, Skidway};

#[derive(Parser)]
#[command(about)]
struct Cli {
    /// The first of the loopback ports to use.
    #[arg(long)]
    port: u16,
    /// An empty directory for the brokers' data and logs.
    #[arg(long)]
    directory: PathBuf,
    /// The skidway binary. Without it, only Kafka runs.
    #[arg(long)]
    skidway: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a cluster, prints its bootstrap servers, and stops when standard input ends. A line of
    /// node ids kills those nodes, and an empty one starts them again; each is answered when done.
    Brokers {
        /// How many nodes.
        nodes: u16,
        /// Broker settings, as KEY=VALUE.
        settings: Vec<String>,
    },
    /// Sends the same requests to Kafka and Skidway and compares the replies. With Kafka alone,
    /// prints its replies.
    Differential(differential::Selection),
    /// Fetches Kafka's jars if need be, and prints their class path.
    Classpath,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    // Whatever the machine, some requests must cross from one shard to another.
    let skidway = cli.skidway.map(|it| Skidway::at(it).with("--shards", 2));
    match cli.command {
        Command::Brokers { nodes, settings } => {
            // It would only slow the suites down. One that wants it sets it again.
            let layout = Layout::new(nodes, cli.port, cli.directory)
                .set("group.initial.rebalance.delay.ms", "0");
            serve(skidway, layout, &settings)
        }
        Command::Differential(selection) => {
            // Kafka moves no replica by itself, and the scripts compare where replicas are.
            let skidway = skidway.map(|it| it.with("--set", "balancer.enable=false"));
            differential::run(skidway.as_ref(), cli.port, &cli.directory, &selection)
        }
        Command::Classpath => {
            println!("{}", Kafka::fetch()?.classpath().display());
            Ok(())
        }
    }
}

fn serve(skidway: Option<Skidway>, mut layout: Layout, settings: &[String]) -> Result<()> {
    for setting in settings {
        let (key, value) =
            setting.split_once('=').with_context(|| format!("{setting:?} is not KEY=VALUE"))?;
        layout = layout.set(key, value);
    }
    let mut cluster = match skidway {
        Some(skidway) => Cluster::start(&skidway, &layout)?,
        None => Cluster::start(&Kafka::fetch()?.for_tests(), &layout)?,
    };
    println!("{}", cluster.bootstrap());
    let mut killed = Vec::new();
    for line in io::stdin().lines() {
        let line = line?;
        for id in line.split_whitespace() {
            let id = id.parse().with_context(|| format!("{id:?} is no node"))?;
            cluster.check()?;
            cluster.try_node(id)?.try_kill()?;
            killed.push(id);
        }
        if line.is_empty() {
            killed.drain(..).try_for_each(|id| cluster.try_node(id)?.try_spawn())?;
            cluster.wait_until_serving()?;
        }
        println!("done");
    }
    cluster.check()
}
