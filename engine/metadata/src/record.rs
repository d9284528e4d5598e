//! What the metadata log holds.

use std::sync::Arc;

use skidway_records::{NodeId, PartitionId, ProducerId, TopicId};
use skidway_security::acl::Acl;
use skidway_security::scram::{Credential, Hash};

use crate::{
    BrokerEpoch, BrokerState, ClusterId, ConfigResource, FormatVersion, Generation, Image,
    Partition, Profile, Quota, QuotaEntity, QuotaType,
};

/// One change to the metadata. A log entry holds a list of them, which takes effect as a whole.
///
/// A record states an outcome and never a rule, so that every release replays a log alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MetadataRecord {
    /// The cluster got its id.
    ClusterSet(ClusterId),
    /// The format version was set.
    FormatSet(FormatVersion),
    /// A broker started, and is fenced.
    BrokerRegistered {
        /// The broker.
        id: NodeId,
        /// Its new epoch.
        epoch: BrokerEpoch,
        /// What it said of itself.
        profile: Profile,
    },
    /// A broker's state changed.
    BrokerChanged {
        /// The broker.
        id: NodeId,
        /// Its new state.
        state: BrokerState,
    },
    /// A broker and its configs were forgotten.
    BrokerUnregistered(NodeId),
    /// See [`Image::is_drained`]. From version 2.
    DrainedSet {
        /// The broker.
        id: NodeId,
        /// Whether it is drained from now on.
        is_drained: bool,
    },
    /// A topic was created. Its partitions follow.
    TopicCreated {
        /// Its id.
        id: TopicId,
        /// Its name.
        name: Arc<str>,
    },
    /// A topic's flags were set.
    TopicChanged {
        /// The topic.
        id: TopicId,
        /// See [`Topic::grows`](crate::Topic::grows).
        grows: bool,
        /// See [`Topic::has_cached_writes`](crate::Topic::has_cached_writes).
        has_cached_writes: bool,
    },
    /// A topic was deleted, with its partitions and configs.
    TopicDeleted(TopicId),
    /// A client's request to create a topic was refused, or that no longer counts. From version 2.
    TopicRefusalSet {
        /// The topic's name, which is not auto-created meanwhile.
        name: Arc<str>,
        /// What the client was told, or `None` to end the refusal.
        cause: Option<Arc<str>>,
    },
    /// A partition changed, or was added after its topic's last.
    PartitionSet {
        /// The partition.
        id: PartitionId,
        /// Its whole new state.
        partition: Arc<Partition>,
    },
    /// A dynamic config was set or removed.
    ConfigSet {
        /// Whose it is.
        resource: ConfigResource,
        /// Its name.
        name: String,
        /// Its value, or `None` to remove it.
        value: Option<String>,
    },
    /// A user got a password for one mechanism.
    CredentialSet {
        /// The user's name.
        user: Arc<str>,
        /// What is kept of the password.
        credential: Credential,
    },
    /// A user lost the password for one mechanism.
    CredentialDeleted {
        /// The user's name.
        user: Arc<str>,
        /// The mechanism.
        hash: Hash,
    },
    /// An ACL was created or deleted.
    AclSet {
        /// The ACL.
        acl: Acl,
        /// Whether it is in force from now on.
        present: bool,
    },
    /// The quota of a user, a client id or an address was set or removed.
    QuotaSet {
        /// Whom it binds.
        entity: QuotaEntity,
        /// Its whole new state.
        quota: Quota,
    },
    /// Numbers were given out, never to be used again.
    CountersSet {
        /// The first unused producer id.
        next_producer_id: ProducerId,
        /// The first unused broker epoch.
        next_broker_epoch: BrokerEpoch,
    },
    /// A node's data directory has durably reached a generation.
    GenerationSet(NodeId, Generation),
}

impl MetadataRecord {
    /// The first version whose entries can hold it.
    pub(crate) fn since(&self) -> FormatVersion {
        match self {
            Self::TopicRefusalSet { .. } | Self::DrainedSet { .. } => FormatVersion::V2,
            Self::QuotaSet { entity, .. } if entity.ip.is_some() => FormatVersion::V2,
            Self::QuotaSet { quota, .. } => {
                let set = QuotaType::ALL.into_iter().filter(|&it| quota.rate(it).is_some());
                set.map(QuotaType::since).fold(FormatVersion::OLDEST, Ord::max)
            }
            _ => FormatVersion::OLDEST,
        }
    }
}

/// A log entry in the making: the records decided so far, and the image that they lead to, so that
/// each decision sees the ones before it.
#[derive(Clone, Debug)]
pub struct MetadataDraft {
    image: Image,
    records: Vec<MetadataRecord>,
}

impl MetadataDraft {
    /// Starts the entry that follows `latest`, which has every entry proposed so far applied.
    pub fn new(latest: &Image) -> Self {
        Self { image: latest.clone(), records: Vec::new() }
    }

    /// The metadata as it will be once this entry is committed.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// That image, and the entry's records. With no record there is nothing to propose.
    pub fn finish(self) -> (Image, Vec<MetadataRecord>) {
        (self.image, self.records)
    }

    /// Adds a record.
    pub fn push(&mut self, record: MetadataRecord) {
        self.image.apply(&record);
        self.records.push(record);
    }
}
