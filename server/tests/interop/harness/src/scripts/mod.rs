//! What the differential test sends, one file an API.
//!
//! A script runs once a version on each broker, and must not depend on which broker that is. To
//! cover a new API or version, write or extend its script and list it in [`SCRIPTS`].

mod alter_configs;
mod alter_replica_log_dirs;
mod api_versions;
mod client_quotas;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod fetch;
mod groups;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod raft_voters;
mod reassignments;
mod security;
mod setup;
mod throttling;
mod transactions;
mod unregister_broker;
mod update_features;

use std::ops::RangeInclusive;

use anyhow::Result;
use skidway_protocol::ApiKey::{self, *};

pub(crate) use security::secure;
pub(crate) use setup::prepare;

use crate::session::Session;

pub(crate) struct Script {
    pub(crate) name: &'static str,
    apis: &'static [ApiKey],
    pub(crate) versions: RangeInclusive<i16>,
    /// The size of the cluster that it needs: 1 or 3.
    pub(crate) nodes: u16,
    pub(crate) run: fn(&mut Session) -> Result<()>,
}

impl Script {
    pub(crate) fn covers(&self, api: ApiKey, version: i16) -> bool {
        self.apis.contains(&api) && self.versions.contains(&version)
    }

    /// Whether its node has logins and ACLs.
    pub(crate) fn is_secure(&self) -> bool {
        self.name.starts_with("secure-")
    }
}

macro_rules! scripts {
    ($($name:literal: $($api:ident)|+ $first:literal..=$last:literal, $nodes:literal, $run:path;)*) => {
        &[$(Script { name: $name, apis: &[$($api),+], versions: $first..=$last, nodes: $nodes, run: $run }),*]
    };
}

/// Each line gives a name, one or more APIs with their versions, a number of nodes and a function.
pub(crate) const SCRIPTS: &[Script] = scripts! {
    "api-versions": ApiVersions 0..=4, 1, api_versions::run;
    "bad-frames": ApiVersions 3..=3, 1, api_versions::bad_frames;
    "metadata": Metadata 0..=13, 1, metadata::run;
    "produce-retired": Produce 0..=2, 1, produce::retired;
    "produce": Produce 3..=13, 1, produce::run;
    "fetch": Fetch 4..=18, 1, fetch::run;
    "fetch-sessions": Fetch 7..=18, 1, fetch::sessions;
    "list-offsets": ListOffsets 1..=10, 1, list_offsets::run;
    "epoch-offsets": OffsetForLeaderEpoch 2..=4, 1, offset_for_leader_epoch::run;
    "init-producer-id": InitProducerId 0..=5, 1, init_producer_id::run;
    "delete-records": DeleteRecords 0..=2, 1, delete_records::run;
    "create-topics": CreateTopics 2..=7, 1, create_topics::run;
    "delete-topics": DeleteTopics 1..=6, 1, delete_topics::run;
    "create-partitions": CreatePartitions 0..=3, 1, create_partitions::run;
    "describe-configs": DescribeConfigs 1..=4, 1, describe_configs::run;
    "alter-configs": AlterConfigs 0..=2, 1, alter_configs::whole;
    "incremental-configs": IncrementalAlterConfigs 0..=1, 1, alter_configs::incremental;
    "describe-partitions": DescribeTopicPartitions 0..=0, 1, describe_topic_partitions::run;
    "describe-log-dirs": DescribeLogDirs 1..=4, 1, describe_log_dirs::run;
    "alter-log-dirs": AlterReplicaLogDirs 1..=2, 1, alter_replica_log_dirs::run;
    "client-quotas": AlterClientQuotas | DescribeClientQuotas 0..=1, 1, client_quotas::run;
    "throttled-time": ListGroups 4..=4, 1, throttling::time;
    "throttled-creations": CreateTopics 5..=6, 1, throttling::creations;
    "throttled-growth": CreatePartitions 2..=3, 1, throttling::growth;
    "throttled-deletions": DeleteTopics 4..=5, 1, throttling::deletions;

    "find-coordinator": FindCoordinator 0..=6, 1, groups::tools::find_coordinator;
    "join-group": JoinGroup 0..=9, 1, groups::classic::joins;
    "sync-group": SyncGroup 0..=5, 1, groups::classic::syncs;
    "heartbeat": Heartbeat 0..=4, 1, groups::classic::heartbeats;
    "leave-group": LeaveGroup 0..=5, 1, groups::classic::leaves;
    "consumer-heartbeat": ConsumerGroupHeartbeat 0..=1, 1, groups::consumer::heartbeats;
    "offset-commit": OffsetCommit 2..=9, 1, groups::offsets::commits;
    "offset-fetch": OffsetFetch 1..=9, 1, groups::offsets::fetches;
    "offset-delete": OffsetDelete 0..=0, 1, groups::offsets::deletes;
    "list-groups": ListGroups 0..=5, 1, groups::tools::list;
    "describe-groups": DescribeGroups 0..=6, 1, groups::tools::describe_classic;
    "consumer-describe": ConsumerGroupDescribe 0..=1, 1, groups::tools::describe_consumer;
    "delete-groups": DeleteGroups 0..=2, 1, groups::tools::delete;

    "txn-find": FindCoordinator 1..=6, 1, transactions::coordinator::finds;
    "txn-init": InitProducerId 0..=5, 1, transactions::coordinator::inits;
    "txn-add-partitions": AddPartitionsToTxn 0..=5, 1, transactions::coordinator::adds_partitions;
    "txn-add-offsets": AddOffsetsToTxn 0..=4, 1, transactions::coordinator::adds_offsets;
    "txn-end": EndTxn 0..=5, 1, transactions::coordinator::ends;
    "txn-produce": Produce 3..=13, 1, transactions::records::produces;
    "txn-fetch": Fetch 4..=18, 1, transactions::records::fetches;
    "txn-list-offsets": ListOffsets 2..=10, 1, transactions::records::lists_offsets;
    "txn-offset-commit": TxnOffsetCommit 0..=5, 1, transactions::offsets::commits;
    "txn-offset-fetch": OffsetFetch 7..=9, 1, transactions::offsets::fetches;
    "txn-describe": DescribeTransactions 0..=0, 1, transactions::tools::describes;
    "txn-list": ListTransactions 0..=2, 1, transactions::tools::lists;
    "txn-producers": DescribeProducers 0..=0, 1, transactions::tools::describes_producers;
    "txn-markers": WriteTxnMarkers 1..=1, 1, transactions::tools::writes_markers;
    "update-features": UpdateFeatures 0..=2, 1, update_features::run;

    "secure-handshake": SaslHandshake 0..=1, 1, security::logins::handshakes;
    "secure-authenticate": SaslAuthenticate 0..=2, 1, security::logins::authentications;
    "secure-credentials": AlterUserScramCredentials | DescribeUserScramCredentials 0..=0, 1, security::logins::credentials;
    "secure-acls": CreateAcls | DescribeAcls | DeleteAcls 1..=3, 1, security::acls::run;
    "secure-refusals": ApiVersions 0..=0, 1, security::refusals::run;

    "describe-cluster": DescribeCluster 0..=2, 3, describe_cluster::run;
    "describe-quorum": DescribeQuorum 0..=2, 3, describe_quorum::run;
    "cluster-metadata": Metadata 0..=13, 3, metadata::cluster;
    "cluster-produce": Produce 3..=13, 3, produce::cluster;
    "cluster-fetch": Fetch 4..=18, 3, fetch::cluster;
    "cluster-list-offsets": ListOffsets 1..=10, 3, list_offsets::cluster;
    "cluster-epoch-offsets": OffsetForLeaderEpoch 2..=4, 3, offset_for_leader_epoch::cluster;
    "txn-cluster": EndTxn 4..=5, 3, transactions::coordinator::cluster;
    "elect-leaders": ElectLeaders 0..=2, 3, elect_leaders::run;
    "alter-reassignments": AlterPartitionReassignments 0..=1, 3, reassignments::alter;
    "list-reassignments": ListPartitionReassignments 0..=0, 3, reassignments::list;
    "remove-voter": RemoveRaftVoter 0..=0, 3, raft_voters::remove;
    "add-voter": AddRaftVoter 0..=0, 3, raft_voters::add;
    "unregister-broker": UnregisterBroker 0..=0, 3, unregister_broker::run;
};
