//! Starts Skidway and Apache Kafka for tests and benchmarks, and talks to them.
//!
//! Read [`Node`] first: it is one broker process. A [`Cluster`] is several, and [`client`] is a thin
//! blocking client that shares no networking code with `skidway-client`.
//!
//! Tests want a panic where programs want an error. So where both need a method, `try_stop` returns
//! the error and `stop` panics.

mod certificates;
pub mod client;
mod cluster;
pub mod http;
mod kafka;
mod layout;
mod node;
pub mod samples;
mod skidway;
pub mod system;
mod wait;

pub use certificates::CertificateAuthority;
pub use cluster::Cluster;
pub use kafka::Kafka;
pub use layout::{Layout, Product};
pub use node::{Node, files_under};
pub use skidway::Skidway;
pub use wait::{HANG_TIMEOUT, eventually, wait_until};
