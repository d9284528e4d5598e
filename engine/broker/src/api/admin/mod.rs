//! The APIs that read and change metadata. A read is answered from this node's image; a change is
//! [forwarded](forward) to the active controller.

mod access;
mod acls;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
pub(super) mod broker_loggers;
mod client_quotas;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
pub(super) mod fields;
mod forward;
mod hide_leaders;
mod incremental_alter_configs;
mod list_partition_reassignments;
mod metadata;
mod raft_voters;
mod scram_credentials;
mod topic_metadata;
mod unregister_broker;
mod update_features;

use skidway_protocol::messages;

use super::handler::Route;

pub(super) use self::create_topics::create_implicitly;
pub(crate) use self::describe_quorum::status as quorum_status;

pub(super) const ROUTES: &[Route] = &[
    Route::of::<messages::MetadataRequest>(),
    Route::of::<messages::CreateTopicsRequest>(),
    Route::of::<messages::DeleteTopicsRequest>(),
    Route::of::<messages::CreatePartitionsRequest>(),
    Route::of::<messages::DescribeConfigsRequest>(),
    Route::of::<messages::AlterConfigsRequest>(),
    Route::of::<messages::IncrementalAlterConfigsRequest>(),
    Route::of::<messages::DescribeClusterRequest>(),
    Route::of::<messages::DescribeTopicPartitionsRequest>(),
    Route::of::<messages::DescribeLogDirsRequest>(),
    Route::of::<messages::AlterReplicaLogDirsRequest>(),
    Route::of::<messages::ElectLeadersRequest>(),
    Route::of::<messages::AlterPartitionReassignmentsRequest>(),
    Route::of::<messages::ListPartitionReassignmentsRequest>(),
    Route::of::<messages::UnregisterBrokerRequest>(),
    Route::of::<messages::UpdateFeaturesRequest>(),
    Route::of::<messages::DescribeQuorumRequest>(),
    Route::of::<messages::AddRaftVoterRequest>(),
    Route::of::<messages::RemoveRaftVoterRequest>(),
    Route::of::<messages::DescribeAclsRequest>(),
    Route::of::<messages::CreateAclsRequest>(),
    Route::of::<messages::DeleteAclsRequest>(),
    Route::of::<messages::DescribeUserScramCredentialsRequest>(),
    Route::of::<messages::AlterUserScramCredentialsRequest>(),
    Route::of::<messages::DescribeClientQuotasRequest>(),
    Route::of::<messages::AlterClientQuotasRequest>(),
];
