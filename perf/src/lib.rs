//! Measures Skidway beside Apache Kafka, and runs either one for other crates' tests.
//!
//! Read [`broker::Cluster`] first: it starts brokers as child processes. [`client::Connection`]
//! talks to them.

pub mod broker;
pub mod client;
pub mod system;
