//! A Skidway node: its client connections, the Kafka APIs, and its life from start to stop.
//!
//! This is the top layer of the engine. It runs on whatever [`Machine`](skidway_host::Machine) it is
//! given. Read [`start`] first. Then follow a request from `connection` to its file in `api`, and on
//! to `skidway-replica`, `skidway-coordinator` or `skidway-controller`.

mod api;
mod client;
mod connection;
mod error;
mod node;
mod report;
mod shard;

pub use api::audit::AUDIT_TARGET;
pub use error::NodeError;
pub use node::log::{LogLevel, NodeLog, ROOT_LOGGER};
pub use node::stats::{DiskStats, ShardStats, StatsSnapshot};
pub use node::status::{Addresses, Event, Health, NotReady};
pub use node::{Node, start};
pub use report::configs::access_report;
pub use skidway_coordinator::driver::{GroupLag, GroupStats, TopicLag};
pub use skidway_replica::{ReplicaStats, Traffic};
pub use skidway_shard::{Metric, MetricKind, Resources};
pub use skidway_storage::StoreConfig;
