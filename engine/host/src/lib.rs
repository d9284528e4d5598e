//! What the engine needs from a machine: disk, network, clock, tasks and mail between threads.
//!
//! The engine makes no system call of its own. It holds these traits as objects, so the same code
//! runs on Linux and, from a seed, in the simulator. Read [`Host`] first, then [`Machine`].

mod chunk;
#[cfg(feature = "contract")]
pub mod contract;
mod copy;
mod disk;
pub mod document;
mod histogram;
mod machine;
pub mod mail;
mod memory;
mod network;
mod pool;
mod signal;
mod time;

use std::future::Future;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, select};

pub use chunk::Chunk;
pub use disk::{BLOCK, DirEntry, Disk, File, FileLock, OpenMode, Space, WriteMode, reserve};
pub use histogram::Histogram;
pub use machine::{Machine, Notifier, NotifierListener, System, ThreadMain, ThreadRole};
pub use memory::{Budget, Charge, NodeBudget};
pub use network::{DetachedSocket, Listener, Network, Secured, Socket, TlsEnd};
pub use pool::HUGE_PAGE;
pub use signal::Signal;
pub use time::{Clock, Instant};

/// A future that stays on its thread.
pub type LocalFuture<T> = futures::future::LocalBoxFuture<'static, T>;

/// An operation that has already been submitted. Dropping it cancels nothing.
pub type IoFuture<T> = LocalFuture<std::io::Result<T>>;

/// One thread's view of its machine.
#[derive(Clone)]
pub struct Host {
    /// Time and timers.
    pub clock: Rc<dyn Clock>,
    /// Files and directories.
    pub disk: Rc<dyn Disk>,
    /// TCP.
    pub network: Rc<dyn Network>,
    /// Tasks, randomness and the life of the process.
    pub system: Rc<dyn System>,
}

impl Host {
    /// Runs `task` on this thread until it finishes or the thread ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.system.spawn(Box::pin(task));
    }

    /// As [`Host::spawn`], for work that no produce or tail read waits for. It gets a small share of
    /// a busy thread, if it yields often.
    pub fn spawn_background(&self, task: impl Future<Output = ()> + 'static) {
        self.system.spawn_background(Box::pin(task));
    }

    /// The monotonic time.
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// Completes once `duration` has passed.
    pub fn sleep(&self, duration: Duration) -> LocalFuture<()> {
        self.clock.sleep_until(self.now() + duration)
    }

    /// The output of `future`, or `None` if `deadline` comes first.
    pub async fn before<F: Future>(&self, deadline: Instant, future: F) -> Option<F::Output> {
        match select(std::pin::pin!(future), self.clock.sleep_until(deadline)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// The output of `future`, or `None` if it takes longer than `limit`.
    pub async fn within<F: Future>(&self, limit: Duration, future: F) -> Option<F::Output> {
        self.before(self.now() + limit, future).await
    }
}
