//! Measures Skidway beside Apache Kafka.
//!
//! Read [`compare::run`] first. It starts each broker as a cluster of child processes,
//! drives it with a [`load::Generator`], and gathers the figures in a [`report::Report`].

pub mod compare;
pub mod load;
pub mod remote;
pub mod report;
pub mod system;
