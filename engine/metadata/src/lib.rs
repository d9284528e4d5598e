//! A cluster's metadata, and the requests by which brokers change it. None of it does I/O.
//!
//! Read [`Image`] first: the metadata at one point of the log. The controller turns [`Request`]s
//! into the [`MetadataRecord`]s of a [`MetadataDraft`], and every node applies those to its image.

mod codec;
pub mod flat;
mod ids;
mod image;
mod record;
mod request;
mod usage;
mod versions;

pub use codec::{decode_entry, encode_entry};
pub use flat::DecodeError;
pub use ids::{
    BrokerEpoch, ClusterId, DirectoryId, FormatVersion, Generation, Incarnation, PartitionEpoch,
};
pub use image::{
    Acls, AssignedBy, Broker, BrokerState, ConfigResource, Configs, Endpoint, Image, Load, MIN_ISR,
    Nodes, Partition, Partitions, Profile, Quota, QuotaEntity, QuotaName, QuotaType, Quotas, Topic,
    TopicDelta, User, size_of_configs,
};
pub use record::{MetadataDraft, MetadataRecord};
pub use request::{
    EpochStart, Heartbeat, IsrChange, IsrMember, LogEnd, LogReport, Registration,
    RegistrationError, RemainingLog, Reply, Request, Resignation, Sender,
};
pub use usage::{BrokerUsage, DiskUsage, ReplicaUsage, Usage};
pub use versions::{FIRST_RELEASE, RELEASE, Versions, VersionsByNode};
