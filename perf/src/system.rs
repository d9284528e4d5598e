//! What the measurements need from Linux.

pub mod disk;
mod pages;
mod timer;
pub mod usage;

pub(crate) use pages::WarmPages;
pub(crate) use timer::Timer;
