//! A request of every API that takes a login, and the permissions that it needs. The comparison
//! with Kafka sends these too.

use std::fmt::Debug;

use skidway_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, StrBytes, Uuid};
use skidway_records::{BatchBuilder, Timestamp};
use skidway_security::Secret;
use skidway_security::acl::Operation::{self, *};
use skidway_security::acl::ResourceType::{self, Cluster, Group, Topic};
use skidway_security::acl::{CLUSTER, PatternType, Permission};
use skidway_security::scram::{Derivation, Hash};

const TRANSACTION: ResourceType = ResourceType::TransactionalId;

/// An operation, on the cluster or on the resource that has the samples' name.
pub type Need = (Operation, ResourceType);

/// Is shown each sample by [`walk`].
pub trait Visitor {
    /// `request` is given the version.
    fn visit<R: ApiRequest<Response: Debug>>(&mut self, needs: &[Need], request: &dyn Fn(i16) -> R);
}

/// A message with these fields set.
macro_rules! new {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::field_reassign_with_default)]
        let mut message = $($kind)::+::default();
        $(message.$field = $value;)*
        message
    }};
}

/// The request that gives `principal` what it `needs` of the resources called `name`.
pub fn grant(principal: &str, name: &str, needs: &[Need]) -> CreateAclsRequest {
    let creations = needs.iter().map(|&(operation, resource)| {
        let name = if resource == Cluster { CLUSTER } else { name };
        new!(create_acls_request::AclCreation {
            resource_type: resource as i8,
            resource_name: name.to_owned().into(),
            resource_pattern_type: PatternType::Literal as i8,
            principal: principal.to_owned().into(),
            host: "*".into(),
            operation: operation as i8,
            permission_type: Permission::Allow as i8,
        })
    });
    new!(CreateAclsRequest { creations: creations.collect() })
}

/// The request that deletes every ACL of `principal`.
pub fn revoke(principal: &str) -> DeleteAclsRequest {
    let filter = new!(delete_acls_request::DeleteAclsFilter {
        resource_type_filter: 1,
        resource_name_filter: None,
        pattern_type_filter: 1,
        principal_filter: Some(principal.to_owned().into()),
        host_filter: None,
        operation: 1,
        permission_type: 1,
    });
    new!(DeleteAclsRequest { filters: vec![filter] })
}

/// Sets a user's password for one SCRAM mechanism.
pub fn upsertion(user: &str, hash: Hash, password: &str) -> ScramCredentialUpsertion {
    let salted = Derivation::new(hash, &Secret::new(password), b"salt", 4096).finish();
    ScramCredentialUpsertion::default()
        .with_name(user.to_owned().into())
        .with_mechanism(hash as i8)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(salted.expose().to_vec().into())
}

/// Deletes a user's password for one SCRAM mechanism.
pub fn deletion(user: &str, hash: Hash) -> ScramCredentialDeletion {
    ScramCredentialDeletion::default().with_name(user.to_owned().into()).with_mechanism(hash as i8)
}

/// `name` is that of a group, of a transactional id and of the topic `id`. If the last sample is
/// allowed, it deletes that topic.
pub fn walk(name: &str, id: Uuid, visitor: &mut impl Visitor) {
    let name = StrBytes::from(name.to_owned());
    records(&name, id, visitor);
    groups(&name, visitor);
    transactions(&name, visitor);
    cluster(&name, visitor);
    topics(&name, visitor);
}

#[rustfmt::skip]
fn records(name: &StrBytes, id: Uuid, v: &mut impl Visitor) {
    let topic = || TopicName(name.clone());
    let name_or_id = |version| if version < 13 { (topic(), Uuid::nil()) } else { (<_>::default(), id) };
    v.visit(&[(Write, Topic)], &|version| {
        let mut batch = BatchBuilder::new();
        batch.push(Timestamp(1), None, Some(b"value"), &[]);
        let records = Some(batch.finish().into_bytes());
        let (name, topic_id) = name_or_id(version);
        let partitions = vec![new!(produce_request::PartitionProduceData { records: records })];
        let data = new!(produce_request::TopicProduceData { name: name, topic_id: topic_id, partition_data: partitions });
        new!(ProduceRequest { acks: 1, timeout_ms: 5000, topic_data: vec![data] })
    });
    v.visit(&[(Read, Topic)], &|version| {
        let (name, topic_id) = name_or_id(version);
        let asked = new!(fetch_request::FetchTopic { topic: name, topic_id: topic_id, partitions: vec![<_>::default()] });
        new!(FetchRequest { topics: vec![asked] })
    });
    v.visit(&[(Describe, Topic)], &|_| {
        let asked = new!(list_offsets_request::ListOffsetsTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(ListOffsetsRequest { replica_id: (-1).into(), topics: vec![asked] })
    });
    v.visit(&[(Describe, Topic)], &|_| {
        let asked = new!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: topic(), partitions: vec![<_>::default()] });
        new!(OffsetForLeaderEpochRequest { topics: vec![asked] })
    });
    v.visit(&[(Delete, Topic)], &|_| {
        let asked = new!(delete_records_request::DeleteRecordsTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(DeleteRecordsRequest { topics: vec![asked] })
    });
    v.visit(&[(Read, Topic)], &|_| {
        let asked = new!(describe_producers_request::TopicRequest { name: topic(), partition_indexes: vec![0] });
        new!(DescribeProducersRequest { topics: vec![asked] })
    });
}

#[rustfmt::skip]
fn groups(name: &StrBytes, v: &mut impl Visitor) {
    let (topic, group) = (|| TopicName(name.clone()), || GroupId(name.clone()));
    v.visit(&[(Describe, Group)], &|version| find_coordinator(name, 0, version));
    v.visit(&[(Read, Group)], &|_| new!(JoinGroupRequest { group_id: group() }));
    v.visit(&[(Read, Group)], &|_| {
        new!(SyncGroupRequest { group_id: group(), protocol_type: Some("a".into()), protocol_name: Some("b".into()) })
    });
    v.visit(&[(Read, Group)], &|_| new!(HeartbeatRequest { group_id: group() }));
    v.visit(&[(Read, Group)], &|_| new!(LeaveGroupRequest { group_id: group() }));
    v.visit(&[(Read, Group), (Describe, Topic)], &|_| {
        new!(ConsumerGroupHeartbeatRequest { group_id: group(), subscribed_topic_names: Some(vec![topic()]) })
    });
    v.visit(&[(Read, Group), (Read, Topic)], &|_| {
        let offsets = new!(offset_commit_request::OffsetCommitRequestTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(OffsetCommitRequest { group_id: group(), topics: vec![offsets] })
    });
    v.visit(&[(Describe, Group), (Describe, Topic)], &|version| {
        if version < 8 {
            let asked = new!(offset_fetch_request::OffsetFetchRequestTopic { name: topic(), partition_indexes: vec![0] });
            return new!(OffsetFetchRequest { group_id: group(), topics: Some(vec![asked]) });
        }
        let asked = new!(offset_fetch_request::OffsetFetchRequestTopics { name: topic(), partition_indexes: vec![0] });
        let asked = new!(offset_fetch_request::OffsetFetchRequestGroup { group_id: group(), topics: Some(vec![asked]) });
        new!(OffsetFetchRequest { groups: vec![asked] })
    });
    v.visit(&[(Delete, Group), (Read, Topic)], &|_| {
        let asked = new!(offset_delete_request::OffsetDeleteRequestTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(OffsetDeleteRequest { group_id: group(), topics: vec![asked] })
    });
    v.visit(&[], &|_| ListGroupsRequest::default());
    v.visit(&[(Describe, Group)], &|_| new!(DescribeGroupsRequest { groups: vec![group()] }));
    v.visit(&[(Describe, Group)], &|_| new!(ConsumerGroupDescribeRequest { group_ids: vec![group()] }));
    v.visit(&[(Delete, Group)], &|_| new!(DeleteGroupsRequest { groups_names: vec![group()] }));
}

#[rustfmt::skip]
fn find_coordinator(key: &StrBytes, kind: i8, version: i16) -> FindCoordinatorRequest {
    match version {
        0 => new!(FindCoordinatorRequest { key: key.clone() }),
        1..4 => new!(FindCoordinatorRequest { key: key.clone(), key_type: kind }),
        _ => new!(FindCoordinatorRequest { coordinator_keys: vec![key.clone()], key_type: kind }),
    }
}

#[rustfmt::skip]
fn transactions(name: &StrBytes, v: &mut impl Visitor) {
    let (topic, group) = (|| TopicName(name.clone()), || GroupId(name.clone()));
    let id = || skidway_protocol::messages::TransactionalId(name.clone());
    v.visit(&[(Describe, TRANSACTION)], &|version| find_coordinator(name, 1, version));
    for need in [(IdempotentWrite, Cluster), (Write, Topic)] {
        v.visit(&[need], &|_| new!(InitProducerIdRequest { transactional_id: None }));
    }
    v.visit(&[(Write, TRANSACTION)], &|_| new!(InitProducerIdRequest { transactional_id: Some(id()) }));
    v.visit(&[(Write, TRANSACTION), (Write, Topic)], &|version| {
        let topics = vec![new!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: topic(), partitions: vec![0] })];
        match version {
            ..4 => new!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: id(), v3_and_below_topics: topics }),
            _ => AddPartitionsToTxnRequest::default(),
        }
    });
    v.visit(&[(Write, TRANSACTION), (Read, Group)], &|_| {
        new!(AddOffsetsToTxnRequest { transactional_id: id(), group_id: group() })
    });
    v.visit(&[(Write, TRANSACTION), (Read, Group), (Read, Topic)], &|_| {
        let offsets = new!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(TxnOffsetCommitRequest { transactional_id: id(), group_id: group(), topics: vec![offsets] })
    });
    v.visit(&[(Write, TRANSACTION)], &|_| new!(EndTxnRequest { transactional_id: id() }));
    v.visit(&[(Describe, TRANSACTION)], &|_| new!(DescribeTransactionsRequest { transactional_ids: vec![id()] }));
    v.visit(&[], &|_| ListTransactionsRequest::default());
    for need in [(Alter, Cluster), (ClusterAction, Cluster)] {
        v.visit(&[need], &|_| {
            let asked = new!(write_txn_markers_request::WritableTxnMarkerTopic { name: topic(), partition_indexes: vec![9] });
            let marker = new!(write_txn_markers_request::WritableTxnMarker { topics: vec![asked] });
            new!(WriteTxnMarkersRequest { markers: vec![marker] })
        });
    }
}

#[rustfmt::skip]
fn cluster(name: &StrBytes, v: &mut impl Visitor) {
    let topic = || TopicName(name.clone());
    let (describe, alter) = (&[(Describe, Cluster)], &[(Alter, Cluster)]);
    v.visit(&[], &|_| new!(DescribeClusterRequest { include_cluster_authorized_operations: true }));
    v.visit(describe, &|_| DescribeLogDirsRequest::default());
    v.visit(describe, &|_| DescribeQuorumRequest::default());
    v.visit(describe, &|_| ListPartitionReassignmentsRequest::default());
    v.visit(alter, &|_| {
        let asked = new!(alter_partition_reassignments_request::ReassignableTopic { name: topic(), partitions: vec![<_>::default()] });
        new!(AlterPartitionReassignmentsRequest { topics: vec![asked] })
    });
    v.visit(alter, &|_| {
        let asked = new!(elect_leaders_request::TopicPartitions { topic: topic(), partitions: vec![0] });
        new!(ElectLeadersRequest { topic_partitions: Some(vec![asked]) })
    });
    v.visit(alter, &|_| {
        let asked = new!(alter_replica_log_dirs_request::AlterReplicaLogDirTopic { name: topic(), partitions: vec![0] });
        let dir = new!(alter_replica_log_dirs_request::AlterReplicaLogDir { path: "/nowhere".into(), topics: vec![asked] });
        new!(AlterReplicaLogDirsRequest { dirs: vec![dir] })
    });
    v.visit(alter, &|_| new!(UnregisterBrokerRequest { broker_id: 99.into() }));
    v.visit(alter, &|_| {
        let update = new!(update_features_request::FeatureUpdateKey { feature: "group.version".into(), max_version_level: 1 });
        new!(UpdateFeaturesRequest { feature_updates: vec![update] })
    });
    v.visit(alter, &|_| new!(AddRaftVoterRequest { voter_id: 99 }));
    v.visit(alter, &|_| new!(RemoveRaftVoterRequest { voter_id: 99 }));
    v.visit(describe, &|_| new!(DescribeAclsRequest { resource_type_filter: 1, operation: 1, permission_type: 1 }));
    v.visit(alter, &|_| grant("User:somebody", name, &[(Read, Topic)]));
    v.visit(alter, &|_| revoke("User:somebody"));
    v.visit(describe, &|_| {
        let user = new!(describe_user_scram_credentials_request::UserName { name: "somebody".into() });
        new!(DescribeUserScramCredentialsRequest { users: Some(vec![user]) })
    });
    v.visit(alter, &|_| {
        let user = new!(alter_user_scram_credentials_request::ScramCredentialDeletion { name: "somebody".into(), mechanism: 1 });
        new!(AlterUserScramCredentialsRequest { deletions: vec![user] })
    });
    v.visit(&[(DescribeConfigs, Cluster)], &|_| DescribeClientQuotasRequest::default());
    v.visit(&[(AlterConfigs, Cluster)], &|_| {
        let user = new!(alter_client_quotas_request::EntityData { entity_type: "user".into(), entity_name: Some("somebody".into()) });
        let rate = new!(alter_client_quotas_request::OpData { key: "producer_byte_rate".into(), value: 1e6 });
        let entry = new!(alter_client_quotas_request::EntryData { entity: vec![user], ops: vec![rate] });
        new!(AlterClientQuotasRequest { entries: vec![entry] })
    });
}

#[rustfmt::skip]
fn topics(name: &StrBytes, v: &mut impl Visitor) {
    let topic = || TopicName(name.clone());
    for (kind, name, resource) in [(2, name.clone(), Topic), (4, StrBytes::default(), Cluster)] {
        v.visit(&[(DescribeConfigs, resource)], &|_| {
            let asked = new!(describe_configs_request::DescribeConfigsResource { resource_type: kind, resource_name: name.clone() });
            new!(DescribeConfigsRequest { resources: vec![asked] })
        });
        v.visit(&[(AlterConfigs, resource)], &|_| {
            let asked = new!(alter_configs_request::AlterConfigsResource { resource_type: kind, resource_name: name.clone() });
            new!(AlterConfigsRequest { resources: vec![asked] })
        });
        v.visit(&[(AlterConfigs, resource)], &|_| {
            let asked = new!(incremental_alter_configs_request::AlterConfigsResource { resource_type: kind, resource_name: name.clone() });
            new!(IncrementalAlterConfigsRequest { resources: vec![asked] })
        });
    }
    v.visit(&[(Describe, Topic)], &|version| {
        let asked = new!(metadata_request::MetadataRequestTopic { name: Some(topic()) });
        new!(MetadataRequest { topics: Some(vec![asked]), include_topic_authorized_operations: version >= 8 })
    });
    v.visit(&[(Describe, Topic)], &|_| {
        let asked = new!(describe_topic_partitions_request::TopicRequest { name: topic() });
        new!(DescribeTopicPartitionsRequest { topics: vec![asked] })
    });
    for resource in [Topic, Cluster] {
        v.visit(&[(Create, resource)], &|_| {
            let asked = new!(create_topics_request::CreatableTopic { name: topic(), num_partitions: 1, replication_factor: 1 });
            new!(CreateTopicsRequest { topics: vec![asked] })
        });
    }
    v.visit(&[(Alter, Topic)], &|_| {
        let asked = new!(create_partitions_request::CreatePartitionsTopic { name: topic() });
        new!(CreatePartitionsRequest { timeout_ms: 5000, topics: vec![asked] })
    });
    v.visit(&[(Delete, Topic)], &|version| match version {
        ..6 => new!(DeleteTopicsRequest { timeout_ms: 5000, topic_names: vec![topic()] }),
        _ => new!(DeleteTopicsRequest { timeout_ms: 5000, topics: vec![new!(delete_topics_request::DeleteTopicState { name: Some(topic()) })] }),
    });
}
