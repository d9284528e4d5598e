//! What the harness needs from Linux.

mod alarm;
mod child;
mod cpus;
pub mod disk;
pub mod interrupt;
mod pages;
mod seccomp;
pub mod usage;

pub(crate) use alarm::Alarm;
pub use child::{Child, Signal};
pub use cpus::Cpus;
pub(crate) use cpus::give_way;
pub(crate) use pages::WarmPages;
pub use seccomp::{IO_URING_CALLS, refuse_calls};
