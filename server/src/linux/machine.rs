//! Pinned threads, each with a host of its own.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use skidway_host::{Bell, Machine, ThreadMain, ThreadRole};

use super::bell::EventBell;
use super::checks::{StartError, check_io_uring, explain_ring_error};
use super::executor::Executor;
use super::placement::{CpuList, Placement};
use super::system::boot_id;
use super::usage::ThreadLoad;

/// Unoptimised builds move large futures through the stack. Untouched pages cost nothing.
const STACK_SIZE: usize = 8 << 20;

/// This machine. Make it, start a node on it, and [`LinuxMachine::join`] it once that has stopped.
pub(crate) struct LinuxMachine {
    placement: Placement,
    data_dirs: Vec<PathBuf>,
    zero_copy_from: usize,
    boot_id: u128,
    threads: RefCell<Vec<JoinHandle<()>>>,
    loads: RefCell<Vec<(ThreadRole, Arc<ThreadLoad>)>>,
}

impl LinuxMachine {
    /// Checks that the kernel will do, and confines the calling thread, and so any that it starts
    /// later, to the node's CPUs.
    pub(crate) fn new(placement: Placement) -> Result<Self, StartError> {
        (placement.cpus.confine_this_thread()).map_err(StartError::Thread)?;
        check_io_uring(&placement.cpus)?;
        Ok(Self {
            placement,
            data_dirs: Vec::new(),
            zero_copy_from: 0,
            boot_id: boot_id(),
            threads: RefCell::default(),
            loads: RefCell::default(),
        })
    }

    /// Keeps a disk that hangs under one of these from holding up calls for the others.
    pub(crate) fn with_data_dirs(self, data_dirs: Vec<PathBuf>) -> Self {
        Self { data_dirs, ..self }
    }

    /// Has sends to other machines go without a copy from this many `bytes` up, unless that is 0.
    pub(crate) fn with_zero_copy_from(self, bytes: usize) -> Self {
        Self {
            zero_copy_from: bytes,
            ..self
        }
    }

    /// How busy each thread is that it has started.
    pub(crate) fn loads(&self) -> Vec<(ThreadRole, Arc<ThreadLoad>)> {
        self.loads.borrow().clone()
    }

    /// As [`join`](Self::join), but says whether that took less than `limit`, and waits no longer.
    pub(crate) fn join_within(self, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        while !self.threads.borrow().iter().all(JoinHandle::is_finished) {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.join();
        true
    }

    /// Waits for every thread to end.
    pub(crate) fn join(self) {
        for thread in self.threads.into_inner() {
            if let Err(panic) = thread.join() {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

impl Machine for LinuxMachine {
    fn bell(&self) -> io::Result<Arc<dyn Bell>> {
        Ok(Arc::new(EventBell::new()?))
    }

    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()> {
        let name = match role {
            ThreadRole::Shard(index) => format!("shard-{index}"),
            ThreadRole::Controller => "controller".into(),
        };
        let (own, all) = (self.placement.cpus_of(role), self.placement.cpus.clone());
        let (boot_id, (report, reported)) = (self.boot_id, mpsc::channel());
        let (data_dirs, zero_copy_from) = (self.data_dirs.clone(), self.zero_copy_from);
        let load = Arc::<ThreadLoad>::default();
        self.loads.borrow_mut().push((role, Arc::clone(&load)));
        let builder = thread::Builder::new().name(name).stack_size(STACK_SIZE);
        let thread = builder.spawn(move || match prepare(&own, &all, &data_dirs) {
            Ok(executor) => {
                drop(report.send(Ok(())));
                executor.run(boot_id, zero_copy_from, &load, main);
            }
            Err(error) => drop(report.send(Err(io::Error::other(error)))),
        })?;
        self.threads.borrow_mut().push(thread);
        reported.recv().map_err(io::Error::other)?
    }
}

fn prepare(own: &CpuList, all: &CpuList, data_dirs: &[PathBuf]) -> Result<Executor, StartError> {
    // First, so that all the thread allocates is on its own NUMA node.
    own.confine_this_thread().map_err(StartError::Thread)?;
    Executor::new(all, data_dirs).map_err(explain_ring_error)
}
