//! The contract that every host keeps, and what only this one can get wrong.

mod io;
mod process;
mod threads;

use std::net::Ipv4Addr;

use skidway_host::contract::{Case, Site};
use skidway_host::{BLOCK, Budget, Chunk};
use tempfile::TempDir;

use super::{LinuxMachine, Placement};

/// A directory beside the test binary, since the usual place may be a tmpfs, which hides mistakes.
pub(super) fn scratch_dir() -> TempDir {
    let binary = std::env::current_exe().unwrap();
    tempfile::tempdir_in(binary.parent().unwrap()).unwrap()
}

fn machine() -> LinuxMachine {
    LinuxMachine::new(Placement::detect(None, Some(3)).unwrap()).unwrap()
}

fn run(case: Case) {
    let (machine, scratch) = (machine(), scratch_dir());
    let (dir, ip) = (scratch.path().into(), Ipv4Addr::LOCALHOST.into());
    let verdict = case.start(&machine, Site { dir, ip });
    machine.join();
    verdict.assert_passed();
}

fn blocks(count: usize) -> Chunk {
    let mut chunk = Chunk::new(count * BLOCK, &Budget::new(usize::MAX));
    chunk.extend_from_slice(&vec![7; count * BLOCK]);
    chunk
}

/// Runs a case of one thread.
macro_rules! on_a_shard {
    ($main:expr) => {
        super::run(skidway_host::contract::Case(|trial| trial.thread($main)))
    };
}
use on_a_shard;

mod contract {
    skidway_host::contract_tests!(super::run);
}
