//! Clients' quotas, and which of them binds a client.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;

use crate::FormatVersion;

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaType {
    /// The bytes of Produce requests, each second.
    Produce,
    /// The bytes of records in Fetch replies, each second.
    Fetch,
    /// The time that requests take, as a percentage of one thread.
    Request,
    /// The partitions that are created or deleted, each second.
    Mutation,
    /// The new connections from an IP address, each second.
    Connection,
}

impl QuotaType {
    /// In the order of their keys.
    pub const ALL: [Self; 5] =
        [Self::Connection, Self::Fetch, Self::Mutation, Self::Produce, Self::Request];

    /// Kafka's name for its limit.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }

    /// The first version of the metadata that can hold it.
    pub fn since(self) -> FormatVersion {
        match self {
            Self::Produce | Self::Fetch => FormatVersion::OLDEST,
            Self::Request | Self::Mutation | Self::Connection => FormatVersion::V2,
        }
    }
}

/// A user, a client id or an IP address, in a quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaName {
    /// Each one that has no quota of its own, separately.
    Default,
    /// This one.
    Named(Arc<str>),
}

impl QuotaName {
    /// An address has one name, however it was written.
    pub fn of_ip(ip: IpAddr) -> Self {
        Self::Named(ip.to_canonical().to_string().into())
    }

    /// The name of the address that `text` spells, if it is one.
    pub fn parse_ip(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        bare.parse().ok().map(Self::of_ip)
    }
}

/// Whom a quota binds. Clients that differ only in a part that is `None` share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaEntity {
    /// The user.
    pub user: Option<QuotaName>,
    /// The client id.
    pub client: Option<QuotaName>,
    /// The address. An entity that has one has no other part.
    pub ip: Option<QuotaName>,
}

/// An entity's limit for each [`QuotaType`] that has one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota([f64; QuotaType::ALL.len()]);

/// No limit is NaN.
impl Eq for Quota {}

impl Quota {
    /// Its limit of that type, which is above 0.
    pub fn rate(self, quota_type: QuotaType) -> Option<f64> {
        Some(self.0[quota_type as usize]).filter(|&rate| rate > 0.0)
    }

    /// With another limit of that type, or with none unless `rate` is above 0.
    #[must_use]
    pub fn with(mut self, quota_type: QuotaType, rate: f64) -> Self {
        self.0[quota_type as usize] = if rate > 0.0 { rate } else { 0.0 };
        self
    }
}

/// All quotas of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<QuotaEntity, Quota>);

impl Quotas {
    /// The longest user or client id that can have a quota of its own.
    pub const MAX_NAME_BYTES: usize = 1024;

    /// How many entities have one.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether any is for a user or a client id.
    pub fn limits_requests(&self) -> bool {
        // Those for addresses sort first.
        self.0.get_max().is_some_and(|(entity, _)| entity.ip.is_none())
    }

    /// Every one, by user and then by client id.
    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, Quota)> {
        self.0.iter().map(|(entity, &quota)| (entity, quota))
    }

    /// What is set for exactly this entity.
    pub fn of(&self, entity: &QuotaEntity) -> Quota {
        self.0.get(entity).copied().unwrap_or_default()
    }

    /// Whether they may differ from the `earlier` ones. It takes no time.
    pub fn changed_since(&self, earlier: &Self) -> bool {
        !self.0.ptr_eq(&earlier.0)
    }

    /// The limit on a client, and whose it is. In Kafka's order of precedence, the user
    /// counts for more than the client id, and a name beats the default, which beats neither.
    pub fn binding(
        &self,
        quota_type: QuotaType,
        user: &str,
        client: &str,
    ) -> Option<(QuotaEntity, f64)> {
        let choices =
            |name: &str| [Some(QuotaName::Named(name.into())), Some(QuotaName::Default), None];
        let clients = choices(client);
        choices(user).into_iter().find_map(|user| {
            clients.iter().cloned().find_map(|client| {
                let entity = QuotaEntity { user: user.clone(), client, ip: None };
                self.of(&entity).rate(quota_type).map(|rate| (entity, rate))
            })
        })
    }

    /// The new connections that `ip` may open in a second, if they are limited.
    pub fn connection_rate(&self, ip: IpAddr) -> Option<f64> {
        [QuotaName::of_ip(ip), QuotaName::Default].into_iter().find_map(|name| {
            let entity = QuotaEntity { ip: Some(name), ..QuotaEntity::default() };
            self.of(&entity).rate(QuotaType::Connection)
        })
    }

    pub(super) fn set(&mut self, entity: &QuotaEntity, quota: Quota) {
        if quota == Quota::default() {
            self.0.remove(entity)
        } else {
            self.0.insert(entity.clone(), quota)
        };
    }
}
