//! Kafka's admin requests, as the active controller decides them. The broker that forwards one has
//! authorized it. Each file translates between the wire and the rules in [`admin`](crate::admin).

mod acls;
mod alter_configs;
mod alter_partition_reassignments;
mod client_quotas;
mod config_resource;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod elect_leaders;
mod failure;
mod fields;
mod incremental_alter_configs;
mod origin;
mod request;
mod scram_credentials;
mod unregister_broker;
mod update_features;

use bytes::Bytes;
use skidway_metadata::MetadataDraft;
use skidway_protocol::messages::*;
use skidway_protocol::{ApiKey, Request};

use self::request::decide_as;
use crate::Controller;

pub use self::acls::acl_filter;
pub use self::client_quotas::{CLIENT, IP, USER};
pub use self::config_resource::{Named, TOPIC, resolve};
pub use self::create_topics::topic_configs;
pub use self::failure::Failure;
pub use self::fields::{distinct, repeated, text, topic_name};
pub use self::origin::Origin;
pub use self::request::{AdminRequest, MAX_ITEMS, too_large};
pub use self::scram_credentials::duplicate_credential;
pub use self::update_features::FIXED_FEATURES;
pub use crate::rules::{MutationAllowance, MutationQuota};

/// On the active controller: decides a forwarded request, and gives its reply. A frame that can't
/// be read changes nothing and gets an empty reply.
pub fn decide(controller: &mut Controller, draft: &mut MetadataDraft, frame: Bytes) -> Bytes {
    let reply = Request::parse(frame).ok().and_then(|request| {
        let decide = match request.header().api {
            ApiKey::CreateTopics => decide_as::<CreateTopicsRequest>,
            ApiKey::DeleteTopics => decide_as::<DeleteTopicsRequest>,
            ApiKey::CreatePartitions => decide_as::<CreatePartitionsRequest>,
            ApiKey::AlterConfigs => decide_as::<AlterConfigsRequest>,
            ApiKey::IncrementalAlterConfigs => decide_as::<IncrementalAlterConfigsRequest>,
            ApiKey::ElectLeaders => decide_as::<ElectLeadersRequest>,
            ApiKey::AlterPartitionReassignments => decide_as::<AlterPartitionReassignmentsRequest>,
            ApiKey::UnregisterBroker => decide_as::<UnregisterBrokerRequest>,
            ApiKey::UpdateFeatures => decide_as::<UpdateFeaturesRequest>,
            ApiKey::CreateAcls => decide_as::<CreateAclsRequest>,
            ApiKey::DeleteAcls => decide_as::<DeleteAclsRequest>,
            ApiKey::AlterUserScramCredentials => decide_as::<AlterUserScramCredentialsRequest>,
            ApiKey::AlterClientQuotas => decide_as::<AlterClientQuotasRequest>,
            _ => return None,
        };
        decide(controller, draft, &request)
    });
    reply.unwrap_or_default()
}
