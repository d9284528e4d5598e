//! A fast, durable log broker that speaks Kafka's protocol.
//!
//! This binary runs a node: it has the flags, the settings, TLS, signals and the HTTP port. Read
//! [`serve::main`] first. The host is in `skidway_linux`, and the other commands are in `skidway_cli`.

mod config;
mod console;
mod http;
mod logging;
mod metrics;
mod monitor;
mod secrets;
mod serve;
mod tls;
mod viewer;

use std::panic;
use std::process::{self, ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::ServeArguments;

#[global_allocator]
static ALLOCATOR: skidway_linux::Allocator = skidway_linux::Allocator;

#[derive(Debug, Parser)]
#[command(name = "skidway", version, about, long_about = None)]
struct Cli {
    /// Make `serve` behave like Apache Kafka's image: read KAFKA_* variables, and listen on every address
    #[arg(long)]
    container: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a node
    Serve(Box<ServeArguments>),
    #[command(flatten)]
    Client(Box<skidway_cli::Command>),
    /// Print a script that lets a shell complete these commands
    #[command(after_help = "For example, in ~/.bashrc: source <(skidway completions bash)")]
    Completions {
        /// Which shell
        shell: Shell,
    },
}

fn main() -> ExitCode {
    abort_on_panic();
    let Cli { container, command } = Cli::parse();
    match command {
        Command::Serve(mut arguments) => {
            arguments.container = container;
            serve::main(&arguments)
        }
        Command::Client(command) => command.main(),
        Command::Completions { shell } => skidway_cli::completions(shell, Cli::command()),
    }
}

/// A node that lost one thread would keep its leaderships and serve none of them.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}
