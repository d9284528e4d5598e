//! Runs the rules of groups and of transactions on the shards that lead their partitions.
//!
//! Each kind keeps its state in an internal topic. A key, which is a group or a transactional id,
//! belongs to one of its partitions. The shard that leads that partition coordinates the key, for as
//! it leads. Read [`ShardCoordinators`] first.

mod active;
mod context;
mod errors;
mod groups;
mod load;
mod routing;
mod rpc;
mod shard;
mod transactions;
mod watermarks;
mod writer;

pub use self::active::{RequestKind, StateMachine};
pub use self::groups::coordinator::GroupRules;
pub use self::groups::lag::detail::{GroupDetail, MemberLag, PartitionDetail, group_detail};
pub use self::groups::lag::totals::{
    GroupFilter, GroupLag, GroupPartitionLag, GroupStats, Selection, TopicLag, group_stats,
    selected_stats,
};
pub use self::groups::transactions::{Transaction, ask_group_in_transaction};
pub use self::groups::{ask_and_wait, ask_group, list_groups};
pub use self::routing::{coordinator_of, list_all, partition_of};
pub use self::rpc::serve_call;
pub use self::shard::ShardCoordinators;
pub use self::transactions::add_partitions::add_partitions_to_txn;
pub use self::transactions::coordinator::TransactionRules;
pub use self::transactions::write_markers::write_markers;
pub use self::transactions::{TxnAttempt, ask_transaction, producer_id, transaction_config};
