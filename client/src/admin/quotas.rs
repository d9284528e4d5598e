//! The quotas of users, client ids and IP addresses.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use skidway_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use skidway_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, describe_client_quotas_response,
};
use skidway_protocol::{ApiRequest, ResponseError, ThrottleTime};

use super::{Admin, check, only};
use crate::Result;
use crate::types::text;

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum QuotaKey {
    /// The bytes that are written to each broker in a second.
    ProducerByteRate,
    /// The bytes that are read from each broker in a second.
    ConsumerByteRate,
    /// The time that requests take on each broker, as a percentage of one thread.
    RequestPercentage,
    /// The partitions that are created or deleted in a second.
    ControllerMutationRate,
    /// The new connections to each broker in a second. It is the only key of an IP address.
    ConnectionCreationRate,
}

impl QuotaKey {
    /// Every key.
    pub const ALL: &[Self] = &[
        Self::ProducerByteRate,
        Self::ConsumerByteRate,
        Self::RequestPercentage,
        Self::ControllerMutationRate,
        Self::ConnectionCreationRate,
    ];

    /// Kafka's name for it, such as `producer_byte_rate`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
            Self::ControllerMutationRate => "controller_mutation_rate",
            Self::ConnectionCreationRate => "connection_creation_rate",
        }
    }
}

/// A user, a client id or an IP address, in a [`QuotaEntity`]. A string converts to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaName {
    /// Each one that has no quota of its own, separately.
    Default,
    /// This one.
    Named(String),
}

impl QuotaName {
    /// The name, unless it is the default.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name),
        }
    }
}

impl<S: Into<String>> From<S> for QuotaName {
    fn from(name: S) -> Self {
        Self::Named(name.into())
    }
}

/// Whom a quota binds: a user, a client id, both together, or an IP address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct QuotaEntity {
    /// The IP address.
    pub ip: Option<QuotaName>,
    /// The user, without `User:`.
    pub user: Option<QuotaName>,
    /// The client id.
    pub client_id: Option<QuotaName>,
}

impl QuotaEntity {
    /// A user, whatever the client id.
    pub fn user(name: impl Into<QuotaName>) -> Self {
        Self { user: Some(name.into()), ..Self::default() }
    }

    /// A client id, whatever the user.
    pub fn client_id(id: impl Into<QuotaName>) -> Self {
        Self { client_id: Some(id.into()), ..Self::default() }
    }

    /// A user with one client id.
    pub fn user_and_client_id(name: impl Into<QuotaName>, id: impl Into<QuotaName>) -> Self {
        Self { client_id: Some(id.into()), ..Self::user(name) }
    }

    /// An IP address.
    pub fn ip(address: impl Into<QuotaName>) -> Self {
        Self { ip: Some(address.into()), ..Self::default() }
    }

    /// The parts that it has, each with Kafka's name for its type: `user`, `client-id` or `ip`.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &QuotaName)> {
        let parts = [(USER, &self.user), (CLIENT_ID, &self.client_id), (IP, &self.ip)];
        parts.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
    }
}

/// As in `user "billing" with the default client id`.
impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match (kind.replace('-', " "), name) {
            (kind, QuotaName::Default) => format!("the default {kind}"),
            (kind, QuotaName::Named(name)) => format!("{kind} {name:?}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

/// The limits that are set for one entity.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// Whom they bind.
    pub entity: QuotaEntity,
    /// The value of each key that is set.
    pub limits: BTreeMap<QuotaKey, f64>,
}

impl Quota {
    /// None for a type of entity that is newer than this client. Newer keys are left out.
    fn read(entry: &describe_client_quotas_response::EntryData) -> Option<Self> {
        let mut entity = QuotaEntity::default();
        for part in &entry.entity {
            let slot = match part.entity_type.as_str() {
                USER => &mut entity.user,
                CLIENT_ID => &mut entity.client_id,
                IP => &mut entity.ip,
                _ => return None,
            };
            *slot = Some(part.entity_name.as_deref().map_or(QuotaName::Default, Into::into));
        }
        let limits = entry.values.iter().filter_map(|it| {
            Some((*QuotaKey::ALL.iter().find(|key| key.name() == it.key.as_str())?, it.value))
        });
        Some(Self { entity, limits: limits.collect() })
    }
}

impl Admin {
    /// Every quota, in order of entity.
    pub async fn quotas(&self) -> Result<Vec<Quota>> {
        let entries = self.call(0..=1, DescribeClientQuotasRequest::default(), |reply| {
            check(reply.error_code, &reply.error_message).map(|()| reply.entries)
        });
        let entries = entries.await.map_err(|error| error.context("listing quotas"))?;
        let mut quotas = Vec::from_iter(entries.iter().flatten().filter_map(Quota::read));
        quotas.sort_by(|a, b| a.entity.cmp(&b.entity));
        Ok(quotas)
    }

    /// Sets each key in `changes` to its value, or removes it if that is `None`. Other keys stay.
    ///
    /// ```no_run
    /// use skidway_client::admin::{QuotaEntity, QuotaKey};
    ///
    /// # async fn example(admin: skidway_client::Admin) -> skidway_client::Result<()> {
    /// let changes = [(QuotaKey::ProducerByteRate, Some(1e7)), (QuotaKey::RequestPercentage, None)];
    /// admin.alter_quota(&QuotaEntity::user("billing"), changes).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn alter_quota(
        &self,
        entity: &QuotaEntity,
        changes: impl IntoIterator<Item = (QuotaKey, Option<f64>)>,
    ) -> Result<()> {
        let parts = entity.parts().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.into())
                .with_entity_name(name.as_str().map(text))
        });
        let ops = changes.into_iter().map(|(key, value)| {
            let op = OpData::default().with_key(key.name().into());
            op.with_value(value.unwrap_or(0.0)).with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let altered = self.call(0..=1, request, |reply| {
            only(reply.entries).and_then(|it| check(it.error_code, &it.error_message))
        });
        altered.await.map_err(|error| error.context(format_args!("the quota of {entity}")))
    }

    /// As [`call`](Self::call), for a request that `controller_mutation_rate` may refuse. The broker
    /// then reads nothing for the time that it names. A retry that was sent sooner could time out,
    /// and still take effect afterwards.
    pub(super) async fn call_within_quota<R: ApiRequest<Response: ThrottleTime> + Clone>(
        &self,
        versions: RangeInclusive<i16>,
        request: R,
        read: impl Fn(R::Response) -> Result<()>,
    ) -> Result<()> {
        let deadline = self.client.now() + self.timeout;
        loop {
            let refusal = self.call(versions.clone(), request.clone(), |mut reply| {
                let millis = reply.throttle_time_ms().map_or(0, |it| (*it).try_into().unwrap_or(0));
                match read(reply) {
                    Err(error) if error.is(ResponseError::ThrottlingQuotaExceeded) => {
                        Ok(Some((error, Duration::from_millis(millis))))
                    }
                    outcome => outcome.map(|()| None),
                }
            });
            let Some((error, wait)) = refusal.await? else {
                return Ok(());
            };
            let retry_at = self.client.now() + wait.max(self.client.backoff(1));
            if retry_at > deadline {
                let why = format_args!("it must wait {wait:.1?} more, which is past the timeout");
                return Err(error.context(why));
            }
            tracing::debug!(%error, ?wait, "waiting for the quota");
            self.client.sleep_until(retry_at).await;
        }
    }
}
