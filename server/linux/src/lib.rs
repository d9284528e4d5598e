//! The engine's host on Linux: the real counterpart of the simulator. Read [`LinuxMachine`] first,
//! then `executor` for a thread's loop.
//!
//! Each thread has one reactor, and sleeps only there. A *turn* of the reactor finds out which
//! sockets and notifiers are ready; a ready socket is then read or written directly. With io_uring
//! the reactor is a ring, which also does file operations. On the portable back end it is epoll,
//! and helper threads do file operations.
#![allow(unsafe_code)]

mod allocator;
mod backend;
mod background;
mod bind;
mod blocking;
mod buffers;
mod cgroup;
mod clock;
mod data_dir;
mod disk;
mod epoll;
mod executor;
mod file;
mod halt;
mod io_budget;
mod limits;
mod machine;
mod network;
mod notifier;
mod paths;
mod placement;
mod pool_file;
mod reactor;
mod readiness;
mod ring;
mod ring_file;
mod sharing;
mod socket;
mod system;
mod tasks;
#[cfg(test)]
mod tests;
mod usage;
mod zero_copy;

pub use allocator::{Allocator, disable_huge_pages};
pub use backend::{Backend, NoUring};
pub use bind::{bind_all, resolve};
pub use buffers::consume;
pub use data_dir::{DataDir, DataDirError};
pub use halt::flush_log_with;
pub use limits::{raise_open_files_limit, usable_memory};
pub use machine::{LinuxMachine, StartError};
pub use paths::{list_dir, read_small_file};
pub use placement::{CpuList, Placement, PlacementError};
pub use usage::{ProcessUsage, ThreadLoad};

/// The result of a system call that gives -1 and sets `errno` when it fails.
fn checked(result: impl TryInto<usize>) -> std::io::Result<usize> {
    result.try_into().map_err(|_| std::io::Error::last_os_error())
}
