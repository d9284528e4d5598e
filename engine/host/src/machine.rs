//! Threads, tasks and the process.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::{Host, LocalFuture};

/// What a thread is for. The machine picks its CPU by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadRole {
    /// The shard with this index.
    Shard(usize),
    /// Raft and the controller's decisions. On a node without a peer port, the lifecycle too.
    Controller,
    /// The node's own work: starting and stopping, informing the shards, and encoding snapshots.
    Lifecycle,
}

/// A thread's first task. When it finishes, the thread drops its other tasks and ends.
pub type ThreadMain = Box<dyn FnOnce(Host) -> LocalFuture<()> + Send>;

/// What a node is started on.
pub trait Machine {
    /// Makes a [`Notifier`].
    fn notifier(&self) -> io::Result<Arc<dyn Notifier>>;

    /// Starts a thread with an executor and a [`Host`] of its own.
    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()>;
}

/// Wakes one thread from any other. Use it instead of a `Waker`, which must never cross threads.
pub trait Notifier: Send + Sync {
    /// Wakes the listener, now or when it next waits. Notifications that it has not seen yet merge.
    fn notify(&self);

    /// Called once, on the thread that is to be woken.
    fn listen(self: Arc<Self>) -> Box<dyn NotifierListener>;
}

/// The receiving end of a [`Notifier`].
pub trait NotifierListener {
    /// Ready if there was a notification since this was last ready.
    fn poll_notified(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// A thread's executor, and the process around it.
pub trait System {
    /// Queues a task on this thread. It is first polled after the caller has yielded.
    fn spawn(&self, task: LocalFuture<()>);

    /// As [`System::spawn`], but the task gives way to ordinary ones. It is never starved.
    fn spawn_background(&self, task: LocalFuture<()>) {
        self.spawn(task);
    }

    /// Completes after other runnable tasks have run, and finished I/O has been handled.
    fn yield_now(&self) -> LocalFuture<()>;

    /// Random bits, fit for identifiers. Outside a simulation nobody can predict them.
    fn random(&self) -> u64;

    /// Identifies this boot. Unflushed writes are not lost while it and the mount stay the same.
    fn boot_id(&self) -> u128;

    /// Ends the node at once, as a crash would, because the machine can't be trusted. In a
    /// simulation the call returns, and nothing that the node does afterwards has any effect.
    fn halt(&self, reason: &str);
}
