//! Every command of `skidway` but `serve`: those that are clients of a cluster, and `inspect` and
//! `recover`, which work on a stopped node's files. Read [`Command`] first.
//!
//! Results go to standard output, as tables or as JSON. Progress, hints and errors go to standard
//! error. Whatever a cluster or a file says passes through `skidway_text` on its way to a terminal.

mod access;
mod acl;
mod broker_reports;
mod brokers;
mod clients;
mod cluster;
mod config;
mod consume;
mod deletion;
mod disk;
mod events;
mod failure;
mod figures;
mod format;
mod group;
mod inspect;
mod interrupt;
mod json_record;
mod log_level;
mod moves;
mod output;
mod password;
mod phrases;
mod produce;
mod quota;
mod recover;
mod reports;
mod table;
mod target;
mod top;
mod topic;
mod transaction;
mod user;
mod values;
mod voter;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Subcommand};

pub use self::access::VARIABLES;
use self::failure::{Failure, Result};
use self::output::Output;
use self::target::Target;

/// Every command of `skidway` but `serve` and `completions`.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create, list, describe, alter, trim and delete topics
    Topic(CommandGroup<topic::Command>),
    /// Send lines, or JSON Lines, to a topic
    #[command(after_help = produce::EXAMPLES)]
    Produce(SingleCommand<produce::Arguments>),
    /// Print a topic's records
    #[command(after_help = consume::EXAMPLES)]
    Consume(SingleCommand<consume::Arguments>),
    /// List, describe, reset and delete consumer groups
    Group(CommandGroup<group::Command>),
    /// List, describe and abort transactions, and find those that hang
    #[command(after_help = transaction::EXAMPLES)]
    Transaction(CommandGroup<transaction::Command>),
    /// See how a cluster is, move replicas and leaders, and retire nodes
    Cluster(CommandGroup<cluster::Command>),
    /// See who is connected, and how busy each client is
    #[command(after_help = clients::EXAMPLES)]
    Clients(SingleCommand<clients::Arguments>),
    /// Watch the load of brokers, shards, topics, clients and groups
    #[command(after_help = top::KEYS)]
    Top(SingleCommand<top::Arguments>),
    /// Show what has lately happened in the cluster, and who changed what
    #[command(after_help = events::EXAMPLES)]
    Events(SingleCommand<events::Arguments>),
    /// Show and change how much the brokers log
    #[command(after_help = log_level::EXAMPLES)]
    LogLevel(CommandGroup<log_level::Command>),
    /// Show and change the configs of brokers while they run
    #[command(after_help = config::EXAMPLES)]
    Config(CommandGroup<config::Command>),
    /// List, add and remove the nodes that elect the controller
    Voter(CommandGroup<voter::Command>),
    /// List brokers' data directories, and move replicas between them
    #[command(after_help = disk::EXAMPLES)]
    Disk(CommandGroup<disk::Command>),
    /// List, create and delete users, and change their passwords
    #[command(after_help = user::EXAMPLES)]
    User(CommandGroup<user::Command>),
    /// List, add, remove, export and apply the rules for who may do what
    #[command(after_help = acl::EXAMPLES)]
    Acl(CommandGroup<acl::Command>),
    /// List, set and remove the quotas of users, client ids and IP addresses
    #[command(after_help = quota::EXAMPLES)]
    Quota(CommandGroup<quota::Command>),
    /// Check a stopped node's files, and change none
    Inspect(inspect::Arguments),
    /// Make a stopped node a cluster of one, when most voters are gone for good
    Recover(recover::Arguments),
}

/// A command with commands under it.
#[derive(Debug, Args)]
pub struct CommandGroup<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    flags: GlobalFlags,
}

/// A command with none under it.
#[derive(Debug, Args)]
pub struct SingleCommand<A: Args> {
    #[command(flatten)]
    command: A,
    #[command(flatten)]
    flags: GlobalFlags,
}

/// The flags that every client command takes.
#[derive(Debug, Args)]
struct GlobalFlags {
    /// Use JSON, for scripts
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl GlobalFlags {
    fn run(mut self, command: impl AsyncFnOnce(&Target, &mut Output) -> Result) -> ExitCode {
        run_and_report(self.json, async |out| {
            self.target.access = self.target.flags.resolve()?;
            command(&self.target, out).await
        })
    }
}

impl Command {
    /// Runs the command, and prints its result or its error.
    pub fn main(self) -> ExitCode {
        match self {
            Self::Topic(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Produce(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Consume(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Group(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Transaction(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Cluster(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Clients(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Top(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Events(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::LogLevel(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Config(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Voter(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Disk(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::User(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Acl(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Quota(it) => it.flags.run(async |to, out| it.command.run(to, out).await),
            Self::Inspect(it) => run_and_report(it.json, async |out| inspect::run(&it, out).await),
            Self::Recover(it) => run_and_report(it.json, async |out| it.run(out)),
        }
    }
}

/// Prints a script that completes `command` in `shell`.
pub fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> ExitCode {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "skidway", &mut script);
    run_and_report(false, async |out| out.bytes(&script))
}

/// Runs a command, prints any failure, and returns the exit code.
fn run_and_report(json: bool, command: impl AsyncFnOnce(&mut Output) -> Result) -> ExitCode {
    let mut out = Output::new(json);
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_time().build() {
        Ok(runtime) => runtime.block_on(command(&mut out)),
        Err(error) => Err(Failure::failed(format!("cannot start: {error}"))),
    };
    let flushed = out.flush();
    match outcome.and(flushed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // `eprintln!` would panic if nobody reads it.
            let _ = write!(io::stderr(), "{failure}");
            ExitCode::from(failure.kind as u8)
        }
    }
}
