//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::commands::{self, ClientCommand, inspect, recover};
use crate::serve::{self, ServeArguments};

#[derive(Debug, Parser)]
#[command(name = "skidway", version, about, long_about = None)]
pub(crate) enum Command {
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

impl Command {
    pub(crate) fn main(self) -> ExitCode {
        match self {
            Self::Serve(arguments) => serve::main(&arguments),
            Self::Client(command) => command.main(),
            Self::Inspect(arguments) => arguments.main(),
            Self::Recover(arguments) => arguments.main(),
            Self::Completions { shell } => commands::completions(shell, Self::command()),
        }
    }
}
