//! Clients' quotas, and which of them binds a client.

use std::sync::Arc;

use imbl::OrdMap;

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// The bytes of Produce requests.
    Produce,
    /// The bytes of records in Fetch replies.
    Fetch,
}

impl Flow {
    /// In the order of their keys.
    pub const ALL: [Self; 2] = [Self::Fetch, Self::Produce];

    /// Kafka's name for its limit.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// A user or a client id, in a quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaName {
    /// Each one that has no quota of its own, separately.
    Default,
    /// This one.
    Named(Arc<str>),
}

/// Whom a quota binds. Clients that differ only in a part that is `None` share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaEntity {
    /// The user.
    pub user: Option<QuotaName>,
    /// The client id.
    pub client: Option<QuotaName>,
}

/// Bytes a second on each broker, for each [`Flow`] that is limited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota([Option<u64>; 2]);

impl Quota {
    /// Its limit on `flow`, which is never 0.
    pub fn rate(self, flow: Flow) -> Option<u64> {
        self.0[flow as usize]
    }

    /// With another limit on `flow`, or with none if `rate` is 0.
    #[must_use]
    pub fn with(mut self, flow: Flow, rate: u64) -> Self {
        self.0[flow as usize] = (rate > 0).then_some(rate);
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

    /// The limit on a client's `flow`, and whose it is. In Kafka's order of precedence, the user
    /// counts for more than the client id, and a name beats the default, which beats neither.
    pub fn binding(&self, flow: Flow, user: &str, client: &str) -> Option<(QuotaEntity, u64)> {
        let choices =
            |name: &str| [Some(QuotaName::Named(name.into())), Some(QuotaName::Default), None];
        let clients = choices(client);
        choices(user).into_iter().find_map(|user| {
            clients.iter().cloned().find_map(|client| {
                let entity = QuotaEntity { user: user.clone(), client };
                self.of(&entity).rate(flow).map(|rate| (entity, rate))
            })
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
