//! What the measurements need from Linux.

mod alarm;
pub mod disk;
mod pages;
pub mod usage;

pub(crate) use alarm::Alarm;
pub(crate) use pages::WarmPages;
pub use skidway_test_kit::system::refuse_calls;
