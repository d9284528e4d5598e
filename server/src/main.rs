//! A fast, durable log broker that speaks Kafka's protocol.
//!
//! This binary runs a node: it has the flags, the settings, TLS, signals and the HTTP port. Read
//! [`serve::main`] first. The host is in `skidway_linux`, and the other commands are in `skidway_cli`.

mod cli;
mod config;
mod http;
mod logging;
mod metrics;
mod monitor;
mod secrets;
mod serve;
mod status;
mod tls;
mod viewer;

use std::panic;
use std::process::{self, ExitCode};

use clap::Parser;

use crate::cli::Cli;

#[global_allocator]
static ALLOCATOR: skidway_linux::Allocator = skidway_linux::Allocator;

fn main() -> ExitCode {
    abort_on_panic();
    Cli::parse().main()
}

/// A node that lost one thread would keep its leaderships and serve none of them.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}
