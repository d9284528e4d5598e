//! Child processes, CPUs, signals and system call filters.

mod child;
mod cpus;
pub mod interrupt;
mod seccomp;

pub use child::{Child, Signal};
pub use cpus::{Cpus, run_only_when_idle};
pub use seccomp::{IO_URING_CALLS, refuse_calls};
