//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::ServeArguments;
use crate::serve;

#[derive(Debug, Parser)]
#[command(name = "skidway", version, about, long_about = None)]
pub(crate) struct Cli {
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
    HttpClient(Box<skidway_cli::Command>),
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
            Command::HttpClient(command) => command.main(),
            Command::Completions { shell } => skidway_cli::completions(shell, Self::command()),
        }
    }
}
