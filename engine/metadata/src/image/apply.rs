//! From records to an image, and back.

use std::sync::Arc;

use skidway_records::{PartitionId, TopicId};
use skidway_security::scram::{Credential, Hash};

use super::{Broker, BrokerState, ConfigResource, Configs, Image, Partition, Topic};
use crate::{BrokerEpoch, DecodeError, FormatVersion, MetadataRecord, decode_entry, encode_entry};

/// A broker that was away for more deletions than this sets the oldest aside instead.
const REMEMBERED_DELETIONS: usize = 100_000;

impl Image {
    /// Takes in the next record of the log. One that names something unknown changes nothing.
    pub fn apply(&mut self, record: &MetadataRecord) {
        self.journal.push(record, self.totals.partitions);
        match record {
            MetadataRecord::ClusterSet(id) => self.cluster_id = Some(*id),
            MetadataRecord::FormatSet(version) => self.format = *version,
            MetadataRecord::BrokerRegistered { id, epoch, profile } => {
                let (state, profile) = (BrokerState::Fenced, profile.clone());
                let broker = Broker { id: *id, epoch: *epoch, state, profile };
                self.brokers.insert(*id, Arc::new(broker));
                let next = BrokerEpoch(epoch.0.saturating_add(1));
                self.next_broker_epoch = self.next_broker_epoch.max(next);
            }
            MetadataRecord::BrokerChanged { id, state } => {
                if let Some(broker) = self.brokers.get_mut(id) {
                    Arc::make_mut(broker).state = *state;
                }
            }
            MetadataRecord::BrokerUnregistered(id) => {
                self.brokers.remove(id);
                self.broker_configs.remove(&Some(*id));
                self.drained.remove(id);
            }
            &MetadataRecord::DrainedSet { id, is_drained } => {
                if is_drained && self.brokers.contains_key(&id) {
                    self.drained.insert(id);
                } else {
                    self.drained.remove(&id);
                }
            }
            MetadataRecord::TopicCreated { id, name } => self.create_topic(*id, name),
            MetadataRecord::TopicChanged { id, grows, has_cached_writes } => {
                if let Some(topic) = self.topic_mut(*id) {
                    topic.grows = *grows;
                    topic.has_cached_writes = *has_cached_writes;
                }
            }
            MetadataRecord::TopicRefusalSet { name, cause } => {
                match cause {
                    Some(cause) => self.refused_topics.insert(name.clone(), cause.clone()),
                    None => self.refused_topics.remove(name),
                };
            }
            MetadataRecord::TopicDeleted(id) => self.delete_topic(*id),
            MetadataRecord::PartitionSet { id, partition } => self.set_partition(*id, partition),
            MetadataRecord::ConfigSet { resource, name, value } => {
                self.set_config(*resource, name, value.as_deref())
            }
            MetadataRecord::CredentialSet { user, credential } => {
                self.set_credential(user, credential.hash, Some(credential));
            }
            MetadataRecord::CredentialDeleted { user, hash } => {
                self.set_credential(user, *hash, None);
            }
            MetadataRecord::AclSet { acl, present } => self.acls.set(acl, *present),
            MetadataRecord::QuotaSet { entity, quota } => self.quotas.set(entity, *quota),
            MetadataRecord::CountersSet { next_producer_id, next_broker_epoch } => {
                self.next_producer_id = *next_producer_id;
                self.next_broker_epoch = *next_broker_epoch;
            }
            MetadataRecord::GenerationSet(node, generation) => {
                self.generations.insert(*node, *generation);
            }
        }
    }

    /// The first snapshot of a cluster that starts at `format`.
    pub fn first_snapshot(format: FormatVersion) -> Vec<u8> {
        encode_entry(&[MetadataRecord::FormatSet(format)], format)
    }

    /// A snapshot of it.
    pub fn encode(&self) -> Vec<u8> {
        let records = self.records();
        // Whatever a log has put into the image, its snapshot must be readable.
        let format = records.iter().map(MetadataRecord::since).fold(self.format, Ord::max);
        encode_entry(&records, format)
    }

    /// The image that a snapshot holds.
    pub fn decode(snapshot: &[u8]) -> Result<Self, DecodeError> {
        let mut image = Self::default();
        for record in decode_entry(snapshot)? {
            image.apply(&record);
        }
        Ok(image)
    }

    fn topic_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        self.topics.get_mut(&id).map(Arc::make_mut)
    }

    fn create_topic(&mut self, id: TopicId, name: &Arc<str>) {
        if self.topics.contains_key(&id) || self.names.contains_key(name) {
            return;
        }
        let topic = Topic { id, name: name.clone(), ..Topic::default() };
        if name.contains('.') {
            self.dotted_names.insert(name.replace('.', "_"), id);
        }
        self.names.insert(name.clone(), id);
        self.topics.insert(id, Arc::new(topic));
    }

    fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.names.remove(&topic.name);
            self.topic_config_bytes -= size_of_configs(&topic.configs);
            self.dotted_names.remove(&topic.name.replace('.', "_"));
            for partition in &topic.partitions {
                self.totals.remove(partition);
            }
        }
        if self.deleted.insert(id).is_none() {
            self.deleted_in_order.push_back(id);
        }
        if self.deleted.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deleted_in_order.pop_front()
        {
            self.deleted.remove(&oldest);
        }
    }

    fn set_partition(&mut self, id: PartitionId, partition: &Arc<Partition>) {
        let (Some(topic), Ok(index)) = (self.topic_mut(id.topic), usize::try_from(id.index)) else {
            return;
        };
        let partitions = &mut topic.partitions.0;
        if index == partitions.len() {
            partitions.push_back(partition.clone());
            self.totals.add(partition);
        } else if index < partitions.len() {
            let old = partitions.set(index, partition.clone());
            self.totals.add(partition);
            self.totals.remove(&old);
        }
    }

    fn set_config(&mut self, resource: ConfigResource, name: &str, value: Option<&str>) {
        let set = |configs: &mut Arc<Configs>| match value {
            Some(value) => Arc::make_mut(configs).insert(name.into(), value.into()),
            None => Arc::make_mut(configs).remove(name),
        };
        let broker = match resource {
            ConfigResource::Topic(id) => {
                if let Some(topic) = self.topic_mut(id) {
                    let before = size_of_configs(&topic.configs);
                    set(&mut topic.configs);
                    let after = size_of_configs(&topic.configs);
                    self.topic_config_bytes = self.topic_config_bytes + after - before;
                }
                return;
            }
            ConfigResource::Broker(id) => Some(id),
            ConfigResource::AllBrokers => None,
        };
        let mut configs = self.broker_configs.remove(&broker).unwrap_or_default();
        set(&mut configs);
        if !configs.is_empty() {
            self.broker_configs.insert(broker, configs);
        }
    }

    fn set_credential(&mut self, user: &Arc<str>, hash: Hash, credential: Option<&Credential>) {
        let others = self.credentials(user).iter().filter(|it| it.hash != hash);
        let mut all = Vec::from_iter(others.chain(credential).cloned());
        all.sort_by_key(|it| it.hash);
        // Keeping the name's allocation is what tells a changed user from a new one.
        let name = self.users.get_key_value(user).map_or(user, |it| it.0).clone();
        if all.is_empty() {
            self.users.remove(user)
        } else {
            self.users.insert(name, all.into())
        };
    }

    /// The records that rebuild it from nothing.
    fn records(&self) -> Vec<MetadataRecord> {
        let mut records = vec![MetadataRecord::FormatSet(self.format)];
        records.extend(self.cluster_id.map(MetadataRecord::ClusterSet));
        for broker in self.brokers() {
            let Broker { id, epoch, state, profile } = broker.clone();
            records.push(MetadataRecord::BrokerRegistered { id, epoch, profile });
            records.push(MetadataRecord::BrokerChanged { id, state });
        }
        let drained = |&id| MetadataRecord::DrainedSet { id, is_drained: true };
        records.extend(self.drained.iter().map(drained));
        let generations = self.generations.iter();
        records.extend(generations.map(|(&node, &it)| MetadataRecord::GenerationSet(node, it)));
        for (broker, configs) in &self.broker_configs {
            let resource = broker.map_or(ConfigResource::AllBrokers, ConfigResource::Broker);
            records.extend(config_records(resource, configs));
        }
        for (user, credentials) in &self.users {
            for credential in credentials.iter().cloned() {
                records.push(MetadataRecord::CredentialSet { user: user.clone(), credential });
            }
        }
        let in_force = |acl| MetadataRecord::AclSet { acl, present: true };
        records.extend(self.acls.iter().map(in_force));
        for (entity, quota) in self.quotas.iter() {
            records.push(MetadataRecord::QuotaSet { entity: entity.clone(), quota });
        }
        records.extend(self.refused_topics().map(|(name, cause)| {
            let (name, cause) = (name.clone(), Some(cause.clone()));
            MetadataRecord::TopicRefusalSet { name, cause }
        }));
        records.extend(self.deleted_in_order.iter().copied().map(MetadataRecord::TopicDeleted));
        for topic in self.topics.values() {
            push_topic(topic, &mut records);
        }
        records.push(MetadataRecord::CountersSet {
            next_producer_id: self.next_producer_id,
            next_broker_epoch: self.next_broker_epoch,
        });
        records
    }
}

fn push_topic(topic: &Topic, records: &mut Vec<MetadataRecord>) {
    let Topic { id, grows, has_cached_writes, .. } = *topic;
    records.push(MetadataRecord::TopicCreated { id, name: topic.name.clone() });
    records.push(MetadataRecord::TopicChanged { id, grows, has_cached_writes });
    records.extend(config_records(ConfigResource::Topic(id), &topic.configs));
    for (id, partition) in topic.iter() {
        records.push(MetadataRecord::PartitionSet { id, partition: partition.clone() });
    }
}

/// What `configs` count for against the limit on the size of the metadata.
pub fn size_of_configs(configs: &Configs) -> usize {
    configs.iter().map(|(name, value)| name.len() + value.len()).sum()
}

fn config_records(
    resource: ConfigResource,
    configs: &Configs,
) -> impl Iterator<Item = MetadataRecord> {
    configs.iter().map(move |(name, value)| MetadataRecord::ConfigSet {
        resource,
        name: name.clone(),
        value: Some(value.clone()),
    })
}
