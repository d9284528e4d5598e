//! The engine's host on Linux. Read [`LinuxMachine`] first, then `executor` for a thread's loop.
//!
//! Each thread has one io_uring ring, and sleeps nowhere else. The ring carries file operations,
//! and says which sockets and bells are ready; a ready socket is then read or written directly.
#![allow(unsafe_code)]

mod allocator;
mod bell;
mod blocking;
mod cgroup;
mod checks;
mod clock;
mod disk;
mod disk_calls;
mod executor;
mod file;
mod limits;
mod machine;
mod network;
mod placement;
mod ration;
mod readiness;
mod ring;
mod sharing;
mod socket;
mod system;
#[cfg(test)]
mod tests;
mod usage;
mod zero_copy;

pub(crate) use allocator::{Allocator, refuse_huge_pages};
pub(crate) use checks::{StartError, check_data_dirs};
pub(crate) use limits::{raise_open_files_limit, usable_memory};
pub(crate) use machine::LinuxMachine;
pub(crate) use placement::{CpuList, Placement, PlacementError};
pub(crate) use socket::consume;
pub(crate) use usage::{ProcessUsage, ThreadLoad};

/// The result of a system call that gives -1 and sets `errno` when it fails.
fn checked(result: impl TryInto<usize>) -> std::io::Result<usize> {
    result
        .try_into()
        .map_err(|_| std::io::Error::last_os_error())
}
