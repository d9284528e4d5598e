//! What every part of a shard uses: its host, mail, metrics and view of the metadata.
//!
//! A shard is one thread that alone owns some partitions and some connections.
//! Read [`ShardEnv`] first. Replicas, coordinators and the front end each keep a state of their own
//! on every shard, and reach their counterparts on other shards with [`PerShard::on`].

mod brokers;
mod contact;
mod controller_client;
mod env;
mod log_rate_limit;
mod mail;
mod memory;
mod metrics;
mod node;
mod rate_limiter;
mod reply_memory;
mod view;

pub use brokers::{RpcClients, attach_broker, dial_broker, until_outdated};
pub use contact::{ClusterContact, ContactStatus};
pub use controller_client::ControllerClient;
pub use env::{PerShard, ShardEnv};
pub use log_rate_limit::LogRateLimit;
pub use mail::{CallResult, MailMessage, Recipients, ShardMail};
pub use memory::NodeMemory;
pub use metrics::{Metric, MetricCell, MetricKind, NodeMetrics, ShardMetrics};
pub use node::{NodeState, Resources, ShardStatus};
pub use rate_limiter::RateLimiter;
pub use reply_memory::ReplyMemory;
pub use view::MetadataView;
