//! Child processes, CPUs, signals and system call filters.

mod child;
mod cpus;
pub mod interrupt;
mod seccomp;

pub use child::{Child, Signal};
pub use cpus::{Cpus, run_only_when_idle};
pub use seccomp::{IO_URING_CALLS, refuse_calls};

/// The outcome of a system call that returns 0 or sets `errno`. It allocates nothing.
pub fn os_result(returned: libc::c_int) -> std::io::Result<()> {
    if returned == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
