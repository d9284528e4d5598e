//! Measures Skidway beside Apache Kafka, and runs either one for other crates' tests.
//!
//! Read [`compare::run`] first. It starts each broker as a [`broker::Cluster`] of child processes,
//! drives it with a [`load::Generator`], and gathers the figures in a [`report::Report`].

pub mod broker;
pub mod client;
pub mod compare;
pub mod load;
pub mod remote;
pub mod report;
pub mod system;
