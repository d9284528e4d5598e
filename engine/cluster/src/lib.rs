//! The rules of a Skidway cluster: consensus, metadata and replication. None of it does I/O.
//!
//! Read [`Image`] first: the metadata at one point of the log. Then [`Controller`], which turns
//! [`Request`]s and the passing of time into the [`MetadataRecord`]s of a [`Draft`]. The log itself
//! is [`quorum`]'s, and partitions' data is [`replication`]'s.

pub mod admin;
mod codec;
mod controller;
mod flat;
mod ids;
mod image;
pub mod quorum;
mod record;
pub mod replication;
mod request;
mod versions;

pub use codec::{decode_entry, encode_entry};
pub use controller::{Controller, Policy};
pub use flat::DecodeError;
pub use ids::{
    BrokerEpoch, ClusterId, DirectoryId, FormatVersion, Generation, Incarnation, PartitionEpoch,
};
pub use image::{
    Acls, Broker, BrokerState, ConfigResource, Configs, Endpoint, Flow, Image, Load, Nodes,
    Partition, Profile, Quota, QuotaEntity, QuotaName, Quotas, Topic, User,
};
pub use record::{Draft, MetadataRecord};
pub use request::{
    EpochStart, Heartbeat, IsrChange, IsrMember, LogEnd, LogReport, Refusal, Registration, Remains,
    Reply, Request, Resignation, Sender,
};
pub use versions::{FIRST_RELEASE, RELEASE, Versions, VersionsByNode};
