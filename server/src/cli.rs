//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::{self, ClientCommand, inspect, recover};
use crate::serve::{self, ServeArguments};

#[derive(Debug, Parser)]
#[command(name = "skidway", version, about, long_about = None)]
pub(crate) struct Cli {
    /// Have `serve` start as Apache Kafka's image does: from KAFKA_* variables, on every address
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
    Client(Box<ClientCommand>),
    /// Check a stopped node's files, and change none
    Inspect(inspect::Arguments),
    /// Make a stopped node a cluster of one, when most voters are gone for good
    Recover(recover::Arguments),
    /// Print a script that lets a shell complete these commands
    #[command(after_help = "For example, in ~/.bashrc: source <(skidway completions bash)")]
    Completions {
        /// Which shell
        shell: Shell,
    },
}

impl Cli {
    pub(crate) fn main(self) -> ExitCode {
        match self.command {
            Command::Serve(mut arguments) => {
                arguments.container = self.container;
                serve::main(&arguments)
            }
            Command::Client(command) => command.main(),
            Command::Inspect(arguments) => arguments.main(),
            Command::Recover(arguments) => arguments.main(),
            Command::Completions { shell } => commands::completions(shell, Self::command()),
        }
    }
}
