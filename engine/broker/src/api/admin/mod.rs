//! The APIs that read and change metadata. A read is answered from this node's image; a change is
//! [forwarded](forward) to the active controller.

mod access;
mod acls;
mod alter_configs;
mod alter_partition_reassignments;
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
mod unregister_broker;
mod update_features;

use self::acls::{CreateAcls, DeleteAcls};
use self::alter_configs::AlterConfigs;
use self::alter_partition_reassignments::AlterPartitionReassignments;
use self::client_quotas::AlterClientQuotas;
use self::create_partitions::CreatePartitions;
use self::create_topics::CreateTopics;
use self::delete_topics::DeleteTopics;
use self::elect_leaders::ElectLeaders;
use self::incremental_alter_configs::IncrementalAlterConfigs;
use self::scram_credentials::AlterUserScramCredentials;
use self::unregister_broker::UnregisterBroker;
use self::update_features::UpdateFeatures;
use super::handler::Route;

pub(super) use self::create_topics::create_implicitly;

pub(super) const ROUTES: &[Route] = &[
    Route::of::<metadata::Metadata>(),
    Route::of::<CreateTopics>(),
    Route::of::<DeleteTopics>(),
    Route::of::<CreatePartitions>(),
    Route::of::<describe_configs::DescribeConfigs>(),
    Route::of::<AlterConfigs>(),
    Route::of::<IncrementalAlterConfigs>(),
    Route::of::<describe_cluster::DescribeCluster>(),
    Route::of::<describe_topic_partitions::DescribeTopicPartitions>(),
    Route::of::<describe_log_dirs::DescribeLogDirs>(),
    Route::of::<ElectLeaders>(),
    Route::of::<AlterPartitionReassignments>(),
    Route::of::<list_partition_reassignments::ListPartitionReassignments>(),
    Route::of::<UnregisterBroker>(),
    Route::of::<UpdateFeatures>(),
    Route::of::<describe_quorum::DescribeQuorum>(),
    Route::of::<raft_voters::AddRaftVoter>(),
    Route::of::<raft_voters::RemoveRaftVoter>(),
    Route::of::<acls::DescribeAcls>(),
    Route::of::<CreateAcls>(),
    Route::of::<DeleteAcls>(),
    Route::of::<scram_credentials::DescribeUserScramCredentials>(),
    Route::of::<AlterUserScramCredentials>(),
    Route::of::<client_quotas::DescribeClientQuotas>(),
    Route::of::<AlterClientQuotas>(),
];
