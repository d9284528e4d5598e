//! What the harness needs from Linux.

mod child;
mod cpus;
pub mod interrupt;

pub use child::{Child, Signal};
pub use cpus::Cpus;
