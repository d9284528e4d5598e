//! Log entries and snapshots.

use std::sync::Arc;

use flatbuffers::{UnionWIPOffset, Vector, WIPOffset};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};

use super::{
    Builder, fb, finish, get_id, get_partition_id, get_profile, get_state, member, put_id,
    put_partition_id, put_profile, put_state, quota, security,
};
use crate::{
    AssignedBy, BrokerEpoch, ClusterId, ConfigResource, DecodeError, FormatVersion, Generation,
    MetadataRecord, Nodes, Partition, PartitionEpoch, flat,
};

pub(super) type Change = (fb::Change, WIPOffset<UnionWIPOffset>);

/// The bytes of a log entry that holds `records`. `format` is that of the image that they lead to.
pub fn encode_entry(records: &[MetadataRecord], format: FormatVersion) -> Vec<u8> {
    let builder = &mut Builder::new();
    let mut tables = Vec::with_capacity(records.len());
    for record in records {
        let (change_type, change) = put_change(builder, record, format);
        let args = fb::RecordArgs { change_type, change: Some(change) };
        tables.push(fb::Record::create(builder, &args));
    }
    let args = fb::RecordsArgs { format: format.0, records: Some(builder.create_vector(&tables)) };
    let root = fb::Records::create(builder, &args);
    finish(builder, root)
}

/// The records of a log entry.
pub fn decode_entry(entry: &[u8]) -> Result<Vec<MetadataRecord>, DecodeError> {
    let root = flat::verify::<fb::Records>(entry)?;
    let format = known_format(root.format())?;
    root.records().iter().map(|record| get_record(record, format)).collect()
}

fn known_format(found: u32) -> Result<FormatVersion, DecodeError> {
    let known = FormatVersion::NEWEST.0;
    if found > known {
        return Err(DecodeError::Newer { found, known });
    }
    Ok(FormatVersion(found))
}

fn put_change(b: &mut Builder, record: &MetadataRecord, format: FormatVersion) -> Change {
    match record {
        MetadataRecord::ClusterSet(id) => {
            member!(b, Change::ClusterSet, fb::ClusterSetArgs { id: Some(&put_id(id.0)) })
        }
        MetadataRecord::FormatSet(version) => {
            member!(b, Change::FormatSet, fb::FormatSetArgs { version: version.0 })
        }
        MetadataRecord::BrokerRegistered { id, epoch, profile } => {
            let args = fb::BrokerRegisteredArgs {
                node: id.0,
                epoch: epoch.0,
                profile: Some(put_profile(b, &profile.clone().at(format))),
            };
            member!(b, Change::BrokerRegistered, args)
        }
        MetadataRecord::BrokerChanged { id, state } => {
            let args = fb::BrokerChangedArgs { node: id.0, state: put_state(*state) };
            member!(b, Change::BrokerChanged, args)
        }
        MetadataRecord::BrokerUnregistered(id) => {
            member!(b, Change::BrokerUnregistered, fb::BrokerUnregisteredArgs { node: id.0 })
        }
        MetadataRecord::TopicCreated { id, name } => {
            let args =
                fb::TopicCreatedArgs { id: Some(&put_id(id.0)), name: Some(b.create_string(name)) };
            member!(b, Change::TopicCreated, args)
        }
        MetadataRecord::TopicChanged { id, grows, has_cached_writes } => {
            let args = fb::TopicChangedArgs {
                id: Some(&put_id(id.0)),
                grows: *grows,
                has_cached_writes: *has_cached_writes,
            };
            member!(b, Change::TopicChanged, args)
        }
        MetadataRecord::TopicDeleted(id) => {
            member!(b, Change::TopicDeleted, fb::TopicDeletedArgs { id: Some(&put_id(id.0)) })
        }
        MetadataRecord::TopicRefusalSet { name, cause } => {
            let args = fb::TopicRefusalSetArgs {
                name: Some(b.create_string(name)),
                cause: cause.as_ref().map(|cause| b.create_string(cause)),
            };
            member!(b, Change::TopicRefusalSet, args)
        }
        MetadataRecord::PartitionSet { id, partition } => put_partition(b, *id, partition),
        MetadataRecord::ConfigSet { resource, name, value } => {
            put_config(b, *resource, name, value.as_deref())
        }
        MetadataRecord::CredentialSet { user, credential } => {
            security::put_credential(b, user, credential)
        }
        MetadataRecord::CredentialDeleted { user, hash } => {
            let args = fb::CredentialDeletedArgs {
                user: Some(b.create_string(user)),
                mechanism: *hash as i8,
            };
            member!(b, Change::CredentialDeleted, args)
        }
        MetadataRecord::AclSet { acl, present } => security::put_acl(b, acl, *present),
        MetadataRecord::QuotaSet { entity, quota } => quota::put_quota(b, entity, *quota),
        MetadataRecord::CountersSet { next_producer_id, next_broker_epoch } => {
            let args = fb::CountersSetArgs {
                next_producer_id: next_producer_id.0,
                next_broker_epoch: next_broker_epoch.0,
            };
            member!(b, Change::CountersSet, args)
        }
        &MetadataRecord::DrainedSet { id, is_drained } => {
            member!(b, Change::DrainedSet, fb::DrainedSetArgs { node: id.0, is_drained })
        }
        MetadataRecord::GenerationSet(node, generation) => {
            let args = fb::GenerationSetArgs { node: node.0, generation: generation.0 };
            member!(b, Change::GenerationSet, args)
        }
    }
}

fn put_partition(b: &mut Builder, id: PartitionId, partition: &Partition) -> Change {
    let mut nodes = |nodes: &Nodes| {
        (!nodes.is_empty()).then(|| b.create_vector_from_iter(nodes.iter().map(|node| node.0)))
    };
    let args = fb::PartitionSetArgs {
        id: Some(&put_partition_id(id)),
        replicas: nodes(&partition.replicas),
        isr: nodes(&partition.isr),
        eligible: nodes(&partition.eligible),
        unconfirmed: nodes(&partition.unconfirmed),
        last_known: nodes(&partition.last_known),
        offline: nodes(&partition.offline),
        adding: nodes(&partition.adding),
        removing: nodes(&partition.removing),
        leader: NodeId::to_wire(partition.leader),
        leader_epoch: partition.leader_epoch.0,
        unclean_epoch: partition.unclean_epoch.0,
        epoch: partition.epoch.0,
        min_isr: partition.min_isr,
        assigned_by: match partition.assigned_by {
            AssignedBy::Unknown => fb::AssignedBy::Unknown,
            AssignedBy::Operator => fb::AssignedBy::Operator,
            AssignedBy::Controller => fb::AssignedBy::Controller,
        },
        is_balancing: partition.is_balancing,
        balanced_from: nodes(&partition.balanced_from),
    };
    member!(b, Change::PartitionSet, args)
}

fn put_config(
    b: &mut Builder,
    resource: ConfigResource,
    name: &str,
    value: Option<&str>,
) -> Change {
    let (topic, broker) = match resource {
        ConfigResource::Topic(id) => (Some(put_id(id.0)), None),
        ConfigResource::Broker(id) => (None, Some(id)),
        ConfigResource::AllBrokers => (None, None),
    };
    let args = fb::ConfigSetArgs {
        topic: topic.as_ref(),
        broker: NodeId::to_wire(broker),
        name: Some(b.create_string(name)),
        value: value.map(|value| b.create_string(value)),
    };
    member!(b, Change::ConfigSet, args)
}

fn get_record(record: fb::Record, format: FormatVersion) -> Result<MetadataRecord, DecodeError> {
    Ok(if let Some(change) = record.change_as_partition_set() {
        get_partition(change)
    } else if let Some(change) = record.change_as_cluster_set() {
        MetadataRecord::ClusterSet(ClusterId(get_id(change.id())))
    } else if let Some(change) = record.change_as_format_set() {
        MetadataRecord::FormatSet(known_format(change.version())?)
    } else if let Some(change) = record.change_as_broker_registered() {
        MetadataRecord::BrokerRegistered {
            id: NodeId(change.node()),
            epoch: BrokerEpoch(change.epoch()),
            profile: get_profile(change.profile()).at(format),
        }
    } else if let Some(change) = record.change_as_broker_changed() {
        MetadataRecord::BrokerChanged {
            id: NodeId(change.node()),
            state: get_state(change.state())?,
        }
    } else if let Some(change) = record.change_as_broker_unregistered() {
        MetadataRecord::BrokerUnregistered(NodeId(change.node()))
    } else if let Some(change) = record.change_as_topic_created() {
        MetadataRecord::TopicCreated {
            id: TopicId(get_id(change.id())),
            name: change.name().into(),
        }
    } else if let Some(change) = record.change_as_topic_changed() {
        MetadataRecord::TopicChanged {
            id: TopicId(get_id(change.id())),
            grows: change.grows(),
            has_cached_writes: change.has_cached_writes(),
        }
    } else if let Some(change) = record.change_as_topic_deleted() {
        MetadataRecord::TopicDeleted(TopicId(get_id(change.id())))
    } else if let Some(change) = record.change_as_topic_refusal_set()
        && format >= FormatVersion::V2
    {
        MetadataRecord::TopicRefusalSet {
            name: change.name().into(),
            cause: change.cause().map(Into::into),
        }
    } else if let Some(change) = record.change_as_drained_set()
        && format >= FormatVersion::V2
    {
        MetadataRecord::DrainedSet { id: NodeId(change.node()), is_drained: change.is_drained() }
    } else if let Some(change) = record.change_as_config_set() {
        get_config(change)
    } else if let Some(change) = record.change_as_counters_set() {
        MetadataRecord::CountersSet {
            next_producer_id: ProducerId(change.next_producer_id()),
            next_broker_epoch: BrokerEpoch(change.next_broker_epoch()),
        }
    } else if let Some(change) = record.change_as_credential_set() {
        security::get_credential(change)?
    } else if let Some(change) = record.change_as_credential_deleted() {
        MetadataRecord::CredentialDeleted {
            user: change.user().into(),
            hash: security::get_hash(change.mechanism())?,
        }
    } else if let Some(change) = record.change_as_acl_set() {
        security::get_acl(change).ok_or(DecodeError::Invalid("ACL"))?
    } else if let Some(change) = record.change_as_quota_set() {
        quota::get_quota(change, format)?
    } else if let Some(change) = record.change_as_generation_set() {
        MetadataRecord::GenerationSet(NodeId(change.node()), Generation(change.generation()))
    } else {
        return Err(DecodeError::Invalid("kind of metadata record"));
    })
}

fn get_partition(change: fb::PartitionSet) -> MetadataRecord {
    let nodes = |nodes: Option<Vector<i32>>| nodes.into_iter().flatten().map(NodeId).collect();
    MetadataRecord::PartitionSet {
        id: get_partition_id(change.id()),
        partition: Arc::new(Partition {
            replicas: nodes(change.replicas()),
            isr: nodes(change.isr()),
            eligible: nodes(change.eligible()),
            unconfirmed: nodes(change.unconfirmed()),
            last_known: nodes(change.last_known()),
            offline: nodes(change.offline()),
            adding: nodes(change.adding()),
            removing: nodes(change.removing()),
            leader: NodeId::from_wire(change.leader()),
            leader_epoch: LeaderEpoch(change.leader_epoch()),
            unclean_epoch: LeaderEpoch(change.unclean_epoch()),
            epoch: PartitionEpoch(change.epoch()),
            min_isr: change.min_isr(),
            assigned_by: match change.assigned_by() {
                fb::AssignedBy::Operator => AssignedBy::Operator,
                fb::AssignedBy::Controller => AssignedBy::Controller,
                _ => AssignedBy::Unknown,
            },
            is_balancing: change.is_balancing(),
            balanced_from: nodes(change.balanced_from()),
        }),
    }
}

fn get_config(change: fb::ConfigSet) -> MetadataRecord {
    MetadataRecord::ConfigSet {
        resource: match (change.topic(), NodeId::from_wire(change.broker())) {
            (Some(topic), _) => ConfigResource::Topic(TopicId(get_id(topic))),
            (None, Some(broker)) => ConfigResource::Broker(broker),
            (None, None) => ConfigResource::AllBrokers,
        },
        name: change.name().into(),
        value: change.value().map(Into::into),
    }
}
