//! The rules of consumer groups, in both of Kafka's protocols, of their offsets, and of [`transaction`]s.
//!
//! Read [`Coordinator`] first. It holds the groups of one partition of `__consumer_offsets` and does
//! no I/O: requests and the time go in; replies, and batches in Kafka's record format, come out.
//! Only [`driver`] does I/O: it runs these rules on the shards that lead their partitions.

pub mod classic;
mod config;
pub mod consumer;
mod context;
mod coordinator;
pub mod driver;
mod env;
mod group;
mod lag_history;
mod offsets;
mod output;
mod pattern;
mod pending;
mod permissions;
mod rebalance;
mod record;
mod topic_changes;
pub mod transaction;

pub use config::{Config, MAX_GROUP_BYTES, MAX_NAME_BYTES, partition_for};
pub use context::{Client, Context, Leaving, MemberRef, Text, Topic, Topics};
pub use coordinator::{Coordinator, Loader, Overview, Resuming};
pub use group::{Description, Listing};
pub use lag_history::LagHistory;
pub use offsets::{Commit, Committed, NewOffset, Offsets};
pub use output::{Answer, Counters, GroupResult, Round, Waiter};
pub use pattern::Pattern;
pub use permissions::{Permissions, TopicAcls};
pub use rebalance::{Cause, RebalanceEvent, Rebalances};
pub use record::RecordError;
