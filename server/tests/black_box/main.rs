//! The real binary, seen only through its ports, its log, its files and its exit status.
//!
//! [`node::Node`] runs a process, [`client::Client`] talks to it, and [`load::Load`] writes records
//! that it can later account for.

mod addresses;
mod backends;
mod bad_input;
mod client;
mod cluster;
mod commands;
mod container;
mod crash;
mod damage;
mod disks;
mod docs;
mod ephemeral;
mod files;
mod footprint;
mod http;
mod load;
mod logging;
mod migration;
mod node;
mod routing;
mod security;
mod settings;
mod start_up;

use std::thread;
use std::time::{Duration, Instant};

/// Far longer than anything takes on a busy machine: reaching it means that something hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// The first success of `attempt`.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < PATIENCE, "gave up: {error:#}"),
        }
        thread::sleep(Duration::from_millis(20));
    }
}
