//! A fast, durable log broker that speaks Kafka's protocol.
//!
//! This binary is everything around the engine: the command line, the Linux host, signals and the
//! HTTP port. Read [`serve::run`] first.

mod cli;
mod config;
mod http;
mod linux;
mod metrics;
mod routes;
mod serve;

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::{env, panic};

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::Command;

#[global_allocator]
static ALLOCATOR: linux::Allocator = linux::Allocator;

fn main() -> ExitCode {
    abort_on_panic();
    let Command::Serve(arguments) = Command::parse();
    start_logging();
    match serve::run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // `eprintln!` would panic if nobody reads the log any more.
            let _ = writeln!(io::stderr(), "error: {error}");
            error.exit_code()
        }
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

fn start_logging() {
    let stated = env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter = stated.and_then(|text| text.parse::<Targets>().ok());
    let usual = || {
        let others = Targets::new().with_default(Level::WARN);
        others.with_target("skidway", Level::INFO)
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter.unwrap_or_else(usual))
        .init();
}
