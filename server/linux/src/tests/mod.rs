//! The contract that every host keeps, and what only this one can get wrong.

mod io;
mod process;
mod threads;

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::rc::Rc;

use skidway_host::contract::{Case, TestSite};
use skidway_host::{BLOCK, Budget, Chunk, File, Host, OpenMode};
use skidway_settings::IoChoice;
use tempfile::TempDir;

use crate::backend::check_io_uring;
use crate::{CpuList, DataDir, LinuxMachine, Placement};

/// As in the binary, so that chunks come from the same kind of memory.
#[global_allocator]
static ALLOCATOR: crate::Allocator = crate::Allocator;

/// A directory beside the test binary, since the usual place may be a tmpfs, which hides mistakes.
pub(super) fn scratch_dir() -> TempDir {
    let binary = std::env::current_exe().unwrap();
    tempfile::tempdir_in(binary.parent().unwrap()).unwrap()
}

/// Whether this process may have io_uring. If not, it says that the test is skipped, past the
/// harness, which would hide that.
pub(super) fn has_io_uring() -> bool {
    let Err(cause) = check_io_uring(&CpuList::of_this_thread().unwrap()) else {
        return true;
    };
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "skipped for io_uring: {test}, since {cause}");
    false
}

/// Both, or only the portable one. A thread may yet fall back from `Auto`, when other tests have
/// taken the locked memory.
fn backends() -> impl Iterator<Item = IoChoice> {
    let uring = has_io_uring().then_some(IoChoice::Auto);
    uring.into_iter().chain([IoChoice::Portable])
}

fn machine(io: IoChoice, dirs: &[&Path]) -> LinuxMachine {
    let dirs = dirs.iter().map(|dir| DataDir::existing(dir).unwrap());
    machine_with(io, dirs.collect())
}

fn machine_with(io: IoChoice, dirs: Vec<DataDir>) -> LinuxMachine {
    LinuxMachine::new(Placement::detect(None, Some(3)).unwrap(), io, dirs).unwrap()
}

fn run_on(io: IoChoice, is_buffered: bool, case: Case) {
    let scratch = scratch_dir();
    let mut dir = DataDir::existing(scratch.path()).unwrap();
    dir.missing_feature = dir.missing_feature.or(is_buffered.then_some("direct I/O"));
    run_in(io, dir, case);
}

fn run_in(io: IoChoice, dir: DataDir, case: Case) {
    let (machine, ip) = (machine_with(io, vec![dir.clone()]), Ipv4Addr::LOCALHOST.into());
    let verdict = case.start(&machine, TestSite { dir: dir.path, ip });
    machine.join();
    verdict.assert_passed();
}

/// Opens the file `name` in the test's directory, and creates it if need be.
async fn create(host: &Host, site: &TestSite, name: &str) -> Rc<dyn File> {
    host.disk.open(&site.dir.join(name), OpenMode::Create).await.unwrap()
}

fn run(case: Case) {
    backends().for_each(|io| run_on(io, false, case));
}

/// Makes a system call fail on this thread and those that it starts, as a seccomp profile does.
pub(super) fn forbid(call: libc::c_long, errno: i32) {
    skidway_test_kit::system::refuse_calls(&[call], errno).unwrap();
}

fn blocks(count: usize) -> Chunk {
    let mut chunk = Chunk::new(count * BLOCK, &Budget::new(usize::MAX));
    chunk.extend_from_slice(&vec![7; count * BLOCK]);
    chunk
}

/// Runs a case of one thread, on each back end.
macro_rules! on_a_shard {
    ($main:expr) => {
        super::run(skidway_host::contract::Case(|trial| trial.thread($main)))
    };
}
use on_a_shard;

mod contract_with_uring {
    fn run(case: super::Case) {
        if super::has_io_uring() {
            super::run_on(super::IoChoice::Auto, false, case);
        }
    }
    skidway_host::contract_tests!(run);
}

mod contract_portable {
    fn run(case: super::Case) {
        super::run_on(super::IoChoice::Portable, false, case);
    }
    skidway_host::contract_tests!(run);
}

mod contract_with_buffered_files {
    fn run(case: super::Case) {
        super::run_on(super::IoChoice::Auto, true, case);
    }
    skidway_host::contract_tests!(run);
}
