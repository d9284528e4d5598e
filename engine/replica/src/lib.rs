//! A shard's replicas: their logs and roles, the ISR, replication, and reads that wait.
//!
//! Read [`ShardReplicas`] first, then [`Partition`]. [`rules`] holds what does no I/O: the leader's
//! rules for the ISR, the comparison of logs, the messages of replication, and the balancer.

mod activity;
mod alter_partition;
mod append_queue;
mod first_batches;
mod inspection;
mod inspection_queue;
mod lazy_timers;
mod moves;
mod owners;
mod partition;
mod read;
mod replicas;
mod replication;
pub mod rules;
mod stats;
mod stores;
mod topics;
mod traffic;
mod update;

pub use activity::{ReplicaActivity, take_activity};
pub use append_queue::AppendQueue;
pub use first_batches::FirstBatches;
pub use inspection::inspect;
pub use lazy_timers::LazyTimers;
pub use moves::{DirectoryMove, PendingAppend, ReplicaMoves, Roster};
pub use owners::ReplicaOwners;
pub use partition::{
    Acks, AppendInfo, CoordinatorStamp, Leadership, Partition, PendingAck, ProduceBatch,
    ProduceError, TxnMarker, TxnVerifications, VerificationGuard, Watch, append_error, read_error,
};
pub use read::delayed_read::DelayedRead;
pub use read::request::{PartitionRead, ReadLimits};
pub use replicas::{DoubtedLeaderships, ReplicaSize, ShardReplicas};
pub use replication::receiver::receive_replication;
pub use replication::sender::Reachability;
pub use stats::{NodeReplicaStats, ReplicaStats, replica_stats};
pub use stores::Stores;
pub use topics::{LocalTopic, TopicTable};
pub use traffic::Traffic;
pub use update::{MetadataUpdate, PlacedTopic, PlacedTopics, ReplicaPlacement, ReplicaUpdate};
