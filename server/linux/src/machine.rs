//! Pinned threads, each with a host of its own.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use skidway_host::{Machine, Notifier, ThreadMain, ThreadRole};
use skidway_settings::IoChoice;

use crate::backend::{Backend, NoUring, check_io_uring, explain_ring_error};
use crate::blocking::BlockingPool;
use crate::data_dir::DataDir;
use crate::disk::DiskCalls;
use crate::executor::{Executor, HostParts};
use crate::notifier::EventFdNotifier;
use crate::placement::Placement;
use crate::system::boot_id;
use crate::usage::ThreadLoad;

/// Unoptimised builds move large futures through the stack. Untouched pages cost nothing.
const STACK_SIZE: usize = 8 << 20;

/// Why this machine can't run a node.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// io_uring is required, and not available.
    #[error("--io is uring, but {0}. With --io auto the node runs without it")]
    NoUring(NoUring),
    /// A thread could not be started, or pinned to its CPUs.
    #[error(
        "cannot start a thread: {0}. Check --cpus, and the limits on open files (`ulimit -n`), \
         processes and memory"
    )]
    Thread(#[from] io::Error),
}

/// This machine. Make it, start a node on it, and [`LinuxMachine::join`] it once that has stopped.
pub struct LinuxMachine {
    setup: ThreadSetup,
    /// Why a thread fell back to the portable back end. Those after it do not try io_uring.
    no_uring: OnceCell<NoUring>,
    threads: RefCell<Vec<JoinHandle<()>>>,
    started: RefCell<Vec<(ThreadRole, Backend, Arc<ThreadLoad>)>>,
}

/// What each thread is prepared from.
#[derive(Clone)]
struct ThreadSetup {
    placement: Placement,
    io: IoChoice,
    data_dirs: Vec<DataDir>,
    zero_copy_from: usize,
    boot_id: u128,
}

impl LinuxMachine {
    /// Finds out what the kernel allows, and confines the calling thread, and so any that it starts
    /// later, to the node's CPUs. There is at least one of `data_dirs`.
    pub fn new(
        placement: Placement,
        io: IoChoice,
        data_dirs: Vec<DataDir>,
    ) -> Result<Self, StartError> {
        placement.cpus.confine_this_thread()?;
        let no_uring = match io {
            IoChoice::Auto => check_io_uring(&placement.cpus).err(),
            IoChoice::Uring => {
                check_io_uring(&placement.cpus).map(|()| None).map_err(StartError::NoUring)?
            }
            IoChoice::Portable => None,
        };
        Ok(Self {
            setup: ThreadSetup { placement, io, data_dirs, zero_copy_from: 0, boot_id: boot_id() },
            no_uring: no_uring.map(OnceCell::from).unwrap_or_default(),
            threads: RefCell::default(),
            started: RefCell::default(),
        })
    }

    /// Makes sends of at least `bytes` to other machines use zero copy. 0 turns that off.
    pub fn with_zero_copy_from(mut self, bytes: usize) -> Self {
        self.setup.zero_copy_from = bytes;
        self
    }

    /// How many of the threads that it has started are on `backend`.
    pub fn threads_on(&self, backend: Backend) -> usize {
        self.started.borrow().iter().filter(|(_, its, _)| *its == backend).count()
    }

    /// Why `--io auto` chose the portable back end, if it did.
    pub fn why_portable(&self) -> Option<&NoUring> {
        self.no_uring.get()
    }

    /// The load of each thread that it has started.
    pub fn loads(&self) -> Vec<(ThreadRole, Arc<ThreadLoad>)> {
        self.started.borrow().iter().map(|(role, _, load)| (*role, Arc::clone(load))).collect()
    }

    /// As [`join`](Self::join), but says whether that took less than `limit`, and waits no longer.
    pub fn join_within(self, limit: Duration) -> bool {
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
    pub fn join(self) {
        for thread in self.threads.into_inner() {
            if let Err(panic) = thread.join() {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

impl Machine for LinuxMachine {
    fn notifier(&self) -> io::Result<Arc<dyn Notifier>> {
        Ok(Arc::new(EventFdNotifier::new()?))
    }

    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()> {
        let name = match role {
            ThreadRole::Shard(index) => format!("shard-{index}"),
            ThreadRole::Controller => "controller".into(),
            ThreadRole::Lifecycle => "lifecycle".into(),
        };
        let (mut setup, (report, reported)) = (self.setup.clone(), mpsc::channel());
        if self.no_uring.get().is_some() {
            setup.io = IoChoice::Portable;
        }
        let builder = thread::Builder::new().name(name).stack_size(STACK_SIZE);
        let thread = builder.spawn(move || match setup.prepare(role) {
            Ok((executor, parts, no_uring)) => {
                drop(report.send(Ok((executor.backend(), Arc::clone(&parts.load), no_uring))));
                executor.run(parts, main);
            }
            Err(error) => drop(report.send(Err(io::Error::other(error)))),
        })?;
        self.threads.borrow_mut().push(thread);
        let (backend, load, no_uring) = reported.recv().map_err(io::Error::other)??;
        self.started.borrow_mut().push((role, backend, load));
        if let Some(cause) = no_uring {
            drop(self.no_uring.set(cause));
        }
        Ok(())
    }
}

impl ThreadSetup {
    /// Acquires every resource of the calling thread that the kernel could refuse. Creating a ring
    /// can fail although an earlier one succeeded, since all of a user's rings share one limit.
    fn prepare(
        &self,
        role: ThreadRole,
    ) -> Result<(Executor, HostParts, Option<NoUring>), StartError> {
        let placement = &self.placement;
        // First, so that all the thread allocates is on its own NUMA node.
        placement.cpus_of(role).confine_this_thread()?;
        let uring = || Executor::uring(&placement.cpus).map_err(explain_ring_error);
        let (executor, no_uring) = match self.io {
            IoChoice::Auto => match uring() {
                Ok(executor) => (executor, None),
                Err(cause) => (Executor::portable()?, Some(cause)),
            },
            IoChoice::Uring => (uring().map_err(StartError::NoUring)?, None),
            IoChoice::Portable => (Executor::portable()?, None),
        };
        let disk_calls = DiskCalls::new(executor.backend(), placement, &self.data_dirs)?;
        let parts = HostParts {
            disk_calls: Rc::new(disk_calls),
            lookups: Rc::new(BlockingPool::new("name-lookup", &placement.cpus, 1)?),
            boot_id: self.boot_id,
            zero_copy_from: self.zero_copy_from,
            load: Arc::default(),
        };
        Ok((executor, parts, no_uring))
    }
}
