//! [`Admin`](crate::Admin) for programs without an executor.

use std::collections::BTreeMap;

use super::{
    Acl, AdminBuilder, Cluster, Config, ConfigChange, Election, Group, GroupListing, LogDir,
    NewTopic, PerPartition, Quorum, Reassignment, Resource, Topic, Versions,
};
use crate::blocking::{block_on, forward};
use crate::{Commit, Executor, Result, TopicPartition};

/// An [`Admin`](crate::Admin) whose calls block. [`AdminBuilder::build_blocking`] makes one.
#[derive(Clone, Debug)]
pub struct Admin(super::Admin);

impl AdminBuilder {
    /// Makes a client that blocks, and owns a thread for its connections.
    pub fn build_blocking(self) -> Result<Admin> {
        self.executor(Executor::thread()).build().map(Admin)
    }
}

impl Admin {
    forward! { Admin, 0, block_on:
        fn cluster() -> Result<Cluster>;
        fn quorum() -> Result<Quorum>;
        fn log_dirs(broker: i32) -> Result<Vec<LogDir>>;
        fn move_to_log_dir(broker: i32, path: &str, partitions: impl IntoIterator<Item = TopicPartition>)
            -> Result<PerPartition<()>>;
        fn unregister_broker(broker: i32) -> Result<()>;
        fn add_voter(voter: &super::NewVoter) -> Result<()>;
        fn remove_voter(id: i32) -> Result<()>;
        fn versions() -> Result<Option<Versions>>;
        fn upgrade(version: i16) -> Result<()>;

        fn topics() -> Result<Vec<Topic>>;
        fn topic(name: &str) -> Result<Topic>;
        fn await_topic(name: &str) -> Result<Topic>;
        fn create_topic(topic: &NewTopic) -> Result<Topic>;
        fn grow_topic(name: &str, total: i32) -> Result<Topic>;
        fn delete_topic(name: &str) -> Result<()>;

        fn configs(resource: &Resource) -> Result<Vec<Config>>;
        fn alter_configs(resource: &Resource, changes: impl IntoIterator<Item = ConfigChange>)
            -> Result<()>;

        fn start_offsets(partitions: impl IntoIterator<Item = TopicPartition>) -> PerPartition<i64>;
        fn end_offsets(partitions: impl IntoIterator<Item = TopicPartition>) -> PerPartition<i64>;
        fn offsets_at(partitions: impl IntoIterator<Item = TopicPartition>, unix_millis: i64)
            -> PerPartition<Option<i64>>;
        fn record_times(offsets: impl IntoIterator<Item = (TopicPartition, i64)>)
            -> PerPartition<Option<i64>>;
        fn delete_records(before: impl IntoIterator<Item = (TopicPartition, i64)>)
            -> PerPartition<i64>;

        fn groups() -> Result<Vec<GroupListing>>;
        fn group(id: &str) -> Result<Group>;
        fn delete_group(id: &str) -> Result<()>;
        fn group_offsets(group: &str) -> Result<BTreeMap<TopicPartition, Commit>>;
        fn set_group_offsets(group: &str, commits: impl IntoIterator<Item = (TopicPartition, Commit)>)
            -> Result<PerPartition<()>>;
        fn delete_group_offsets(group: &str, partitions: impl IntoIterator<Item = TopicPartition>)
            -> Result<PerPartition<()>>;

        fn reassignments() -> Result<Vec<Reassignment>>;
        fn reassign(targets: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>)
            -> Result<PerPartition<()>>;
        fn cancel_reassignments(partitions: impl IntoIterator<Item = TopicPartition>)
            -> Result<PerPartition<()>>;
        fn reassign_planned(targets: impl IntoIterator<Item = (TopicPartition, Option<Vec<i32>>)>)
            -> Result<PerPartition<()>>;
        fn pause_balancer() -> Result<()>;
        fn elect_leaders(election: Election, partitions: impl IntoIterator<Item = TopicPartition>)
            -> Result<PerPartition<()>>;
        fn eligible_replicas(topic: &str)
            -> Result<BTreeMap<TopicPartition, super::EligibleReplicas>>;

        fn transactions() -> Result<Vec<super::TransactionListing>>;
        fn transaction(id: &str) -> Result<super::Transaction>;
        fn fence_producer(id: &str) -> Result<()>;
        fn open_transactions(partitions: impl IntoIterator<Item = TopicPartition>)
            -> Result<Vec<super::OpenTransaction>>;
        fn abort_open_transaction(open: &super::OpenTransaction) -> Result<()>;

        fn quotas() -> Result<Vec<super::Quota>>;
        fn alter_quota(entity: &super::QuotaEntity,
            changes: impl IntoIterator<Item = (super::QuotaKey, Option<f64>)>) -> Result<()>;

        fn acls() -> Result<Vec<Acl>>;
        fn create_acls(acls: impl IntoIterator<Item = Acl>) -> Result<()>;
        fn delete_acls(acls: impl IntoIterator<Item = Acl>) -> Result<Vec<Acl>>;
    }

    #[cfg(feature = "sasl")]
    forward! { Admin, 0, block_on:
        fn users() -> Result<Vec<super::User>>;
        fn set_user(user: &super::NewUser) -> Result<()>;
        fn delete_user(name: &str) -> Result<()>;
    }
}
