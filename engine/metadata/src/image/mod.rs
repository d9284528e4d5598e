//! The cluster's metadata at one point of the log.

mod acls;
mod apply;
mod broker;
mod delta;
mod journal;
mod partitions;
mod quotas;
mod topic;
mod totals;
mod user;

use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use skidway_records::{NodeId, PartitionId, ProducerId, TopicId};
use skidway_security::scram::{Credential, Hash};
use skidway_settings::{CordonedDirs, Settings};

pub use acls::Acls;
pub use apply::size_of_configs;
pub use broker::{Broker, BrokerState, Endpoint, MIN_ISR, Profile};
pub use delta::TopicDelta;
pub use partitions::Partitions;
pub use quotas::{Quota, QuotaEntity, QuotaName, QuotaType, Quotas};
pub use topic::{AssignedBy, Configs, Nodes, Partition, Topic};
pub use totals::Load;
pub use user::User;

use self::journal::Journal;
use self::totals::Totals;
use crate::{BrokerEpoch, ClusterId, FormatVersion, Generation};

/// Brokers, topics, partitions, configs, users and ACLs. A clone costs next to nothing and may
/// cross threads; only [`Image::apply`] changes one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    cluster_id: Option<ClusterId>,
    format: FormatVersion,
    brokers: OrdMap<NodeId, Arc<Broker>>,
    drained: OrdSet<NodeId>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    names: OrdMap<Arc<str>, TopicId>,
    /// The names that have a dot, with each dot made an underscore.
    dotted_names: OrdMap<String, TopicId>,
    deleted: OrdSet<TopicId>,
    deleted_in_order: Vector<TopicId>,
    /// The names that must not be auto-created, each with why its creation was refused.
    refused_topics: OrdMap<Arc<str>, Arc<str>>,
    /// Under `None`, those for all brokers.
    broker_configs: OrdMap<Option<NodeId>, Arc<Configs>>,
    /// Each has one or two credentials, in the order of their mechanisms.
    users: OrdMap<Arc<str>, Arc<[Credential]>>,
    acls: Acls,
    quotas: Quotas,
    next_producer_id: ProducerId,
    next_broker_epoch: BrokerEpoch,
    topic_config_bytes: usize,
    totals: Totals,
    generations: OrdMap<NodeId, Generation>,
    journal: Journal,
}

/// What a dynamic config belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigResource {
    /// One topic.
    Topic(TopicId),
    /// One broker.
    Broker(NodeId),
    /// Every broker that has no value of its own.
    AllBrokers,
}

impl Image {
    /// The cluster's id, once it has had a controller.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster_id
    }

    /// The format version in force.
    pub fn format(&self) -> FormatVersion {
        self.format
    }

    /// The broker with this id, fenced or not.
    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    /// Every registered broker, by id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    /// Whether the broker may be elected and join ISRs.
    pub fn is_active(&self, id: NodeId) -> bool {
        self.state_of(id) == BrokerState::Active
    }

    /// Whether all of the broker's data directories are cordoned, so that it gets no new replica.
    pub fn is_cordoned(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|Broker { profile, .. }| {
            match self.configs(ConfigResource::Broker(id)).get(CordonedDirs::NAME) {
                Some(dynamic) => CordonedDirs::parse(dynamic).covers(&profile.log_dirs),
                None => profile.cordoned_dirs.covers(&profile.log_dirs),
            }
        })
    }

    /// Whether the broker was unregistered while it was cordoned. Its cordon then stays, and keeps
    /// it from registering again.
    pub fn is_decommissioned(&self, id: NodeId) -> bool {
        self.broker(id).is_none()
            && self.configs(ConfigResource::Broker(id)).contains_key(CordonedDirs::NAME)
    }

    /// Whether an operator took all of the broker's replicas away, so that the balancer gives it
    /// none.
    pub fn is_drained(&self, id: NodeId) -> bool {
        self.drained.contains(&id)
    }

    /// The brokers that may be given new replicas, fenced or not, by id.
    pub fn uncordoned_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers().filter(|broker| !self.is_cordoned(broker.id))
    }

    /// Whether a replica's log can be read: its broker is active, and its disk has not failed.
    pub fn has_usable_replica(&self, partition: &Partition, node: NodeId) -> bool {
        self.is_active(node) && !partition.offline.contains(&node)
    }

    /// The broker's state. One that isn't registered is as good as fenced.
    pub fn state_of(&self, id: NodeId) -> BrokerState {
        self.broker(id).map_or(BrokerState::Fenced, |b| b.state)
    }

    /// The latest generation that the node's data directory is known to have reached.
    pub fn generation(&self, id: NodeId) -> Generation {
        self.generations.get(&id).copied().unwrap_or_default()
    }

    /// How much is assigned to the broker.
    pub fn load(&self, id: NodeId) -> Load {
        self.totals.loads.get(&id).copied().unwrap_or_default()
    }

    /// The topic with this id. One that didn't change between two images is the same allocation.
    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// The topic with this name.
    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.names.get(name)?)
    }

    /// A topic whose name is this one but for dots and underscores, which metrics confuse.
    pub fn topic_named_like(&self, name: &str) -> Option<&Arc<Topic>> {
        let plain = name.replace('.', "_");
        let dotted = || self.topic(*self.dotted_names.get(&plain)?);
        self.topic_named(&plain).or_else(dotted)
    }

    /// Every topic, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.names.values().filter_map(|id| self.topic(*id))
    }

    /// The topics whose names are `first` or come after it, by name.
    pub fn topics_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        let names = self.names.range::<_, str>((Bound::Included(first), Bound::Unbounded));
        names.filter_map(|(_, id)| self.topic(*id))
    }

    /// Why a client's request to create this topic was refused, while that counts.
    pub fn topic_refusal(&self, name: &str) -> Option<&Arc<str>> {
        self.refused_topics.get(name)
    }

    /// Every such name, with its cause.
    pub fn refused_topics(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        self.refused_topics.iter()
    }

    /// The partition with this id.
    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.topic(id.topic)?.partition(id.index)
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.topics.values().flat_map(|topic| topic.iter())
    }

    /// How many partitions there are.
    pub fn partition_count(&self) -> usize {
        self.totals.partitions
    }

    /// How many partitions have no leader.
    pub fn leaderless_partitions(&self) -> usize {
        self.totals.leaderless
    }

    /// How many partitions are being reassigned.
    pub fn reassigning_partitions(&self) -> usize {
        self.totals.reassigning
    }

    /// The size of all topics' own configs.
    pub fn topic_config_bytes(&self) -> usize {
        self.topic_config_bytes
    }

    /// Whether the metadata remembers deleting this topic. Only then may its files be deleted: a
    /// topic that is merely unknown may be missing from damaged metadata.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }

    /// The dynamic configs of a topic or of brokers.
    pub fn configs(&self, resource: ConfigResource) -> &Configs {
        static NONE: Configs = Configs::new();
        let configs = match resource {
            ConfigResource::Topic(id) => self.topic(id).map(|topic| &topic.configs),
            ConfigResource::Broker(id) => self.broker_configs.get(&Some(id)),
            ConfigResource::AllBrokers => self.broker_configs.get(&None),
        };
        configs.map_or(&NONE, Arc::as_ref)
    }

    /// The settings in force on a node that started with `settings`. A topic's configs are then
    /// `.topic(&*topic.configs)`.
    pub fn settings(&self, settings: &Settings) -> Settings {
        let own = self.configs(ConfigResource::Broker(settings.node_id));
        settings.with_dynamic(self.configs(ConfigResource::AllBrokers), own)
    }

    /// Whether a dynamic broker config, and so perhaps every topic's, changed since `earlier`.
    pub fn broker_configs_changed_since(&self, earlier: &Self) -> bool {
        !self.broker_configs.iter().eq(&earlier.broker_configs)
    }

    /// The names of all users, in order.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.users.keys().map(Arc::as_ref)
    }

    /// How many users there are.
    pub fn user_count(&self) -> usize {
        self.users.len()
    }

    /// The user with this name.
    pub fn user(&self, name: &str) -> Option<User> {
        let (name, credentials) = self.users.get_key_value(name)?;
        Some(User { name: Arc::clone(name), credentials: Arc::clone(credentials) })
    }

    /// Whether a user may have been created, changed or deleted since `earlier`.
    pub fn users_changed_since(&self, earlier: &Self) -> bool {
        !self.users.ptr_eq(&earlier.users)
    }

    /// A user's credentials. With none, there is no such user.
    pub fn credentials(&self, user: &str) -> &[Credential] {
        self.users.get(user).map_or(&[], |all| all)
    }

    /// A user's credential for one mechanism.
    pub fn credential(&self, user: &str, hash: Hash) -> Option<&Credential> {
        self.credentials(user).iter().find(|it| it.hash == hash)
    }

    /// Who may do what.
    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    /// How fast clients may write and read.
    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// The first producer id that was never given out.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// The first broker epoch that was never given out.
    pub fn next_broker_epoch(&self) -> BrokerEpoch {
        self.next_broker_epoch
    }
}
