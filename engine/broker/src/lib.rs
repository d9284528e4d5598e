//! A Skidway node: its shards, its connections, the Kafka APIs, and replication between brokers.
//!
//! This crate drives the rules of `skidway-cluster` and the logs of `skidway-storage` on whatever
//! [`Machine`](skidway_host::Machine) it is given. Read [`start`] first. Inside, begin with
//! `shard::Shard`, and follow a request from `connection` through `api` to `partition`.

mod api;
mod calls;
mod connection;
mod coordination;
mod groups;
mod mail;
mod metrics;
mod node;
mod partition;
mod quota;
mod replication;
mod shard;
mod supervisor;
mod survey;
mod transactions;
mod wire;

pub use groups::{GroupLag, GroupStats, TopicLag};
pub use metrics::{Metric, MetricKind};
pub use node::{Addresses, Event, Health, Node, NodeError, NotReady, Resources, start};
pub use survey::{DiskStats, ReplicaStats, ShardStats, StatsSnapshot, Traffic};
