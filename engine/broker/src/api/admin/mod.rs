//! The APIs that read and change metadata. A read is answered from this node's image; a change is
//! [forwarded](forward) to the active controller.

mod access;
mod acls;
mod alter_configs;
mod alter_partition_reassignments;
mod client_quotas;
mod config_resource;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod disclaim;
mod elect_leaders;
mod failure;
pub(super) mod fields;
mod forward;
mod incremental_alter_configs;
mod list_partition_reassignments;
mod metadata;
mod raft_voters;
mod scram_credentials;
mod unregister_broker;
mod update_features;

use bytes::Bytes;
use skidway_controller::Controller;
use skidway_metadata::Draft;
use skidway_protocol::{ApiKey, Request};

use self::acls::{CreateAcls, DeleteAcls};
use self::alter_configs::AlterConfigs;
use self::alter_partition_reassignments::AlterPartitionReassignments;
use self::client_quotas::AlterClientQuotas;
use self::create_partitions::CreatePartitions;
use self::create_topics::CreateTopics;
use self::delete_topics::DeleteTopics;
use self::elect_leaders::ElectLeaders;
use self::forward::decide_as;
use self::incremental_alter_configs::IncrementalAlterConfigs;
use self::scram_credentials::AlterUserScramCredentials;
use self::unregister_broker::UnregisterBroker;
use self::update_features::UpdateFeatures;
use super::Route;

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

/// On the active controller: decides a forwarded request, and gives its reply. A frame that can't
/// be read changes nothing and gets an empty reply.
pub(crate) fn decide(controller: &mut Controller, draft: &mut Draft, frame: Bytes) -> Bytes {
    let reply = Request::parse(frame).ok().and_then(|request| {
        let decide = match request.header().api {
            ApiKey::CreateTopics => decide_as::<CreateTopics>,
            ApiKey::DeleteTopics => decide_as::<DeleteTopics>,
            ApiKey::CreatePartitions => decide_as::<CreatePartitions>,
            ApiKey::AlterConfigs => decide_as::<AlterConfigs>,
            ApiKey::IncrementalAlterConfigs => decide_as::<IncrementalAlterConfigs>,
            ApiKey::ElectLeaders => decide_as::<ElectLeaders>,
            ApiKey::AlterPartitionReassignments => decide_as::<AlterPartitionReassignments>,
            ApiKey::UnregisterBroker => decide_as::<UnregisterBroker>,
            ApiKey::UpdateFeatures => decide_as::<UpdateFeatures>,
            ApiKey::CreateAcls => decide_as::<CreateAcls>,
            ApiKey::DeleteAcls => decide_as::<DeleteAcls>,
            ApiKey::AlterUserScramCredentials => decide_as::<AlterUserScramCredentials>,
            ApiKey::AlterClientQuotas => decide_as::<AlterClientQuotas>,
            _ => return None,
        };
        decide(controller, draft, &request)
    });
    reply.unwrap_or_default()
}
