//! Managing topics, settings, offsets, groups, replicas, users and ACLs. Start with [`Admin`].
//!
//! Calls return plain structs with public fields. Brokers are identified by their node ids.

mod acls;
mod cluster;
mod configs;
mod directories;
mod group_offsets;
mod groups;
mod offsets;
mod open_transactions;
mod quotas;
mod record_times;
mod replicas;
mod reports;
mod topics;
mod transactions;
#[cfg(feature = "sasl")]
mod users;
mod versions;
mod voters;

#[cfg(feature = "tokio")]
pub(crate) mod blocking;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use skidway_protocol::messages::{BrokerId, TopicName};
use skidway_protocol::{ApiRequest, StrBytes};

pub use self::acls::{Acl, Operation, ResourceType};
pub use self::cluster::{Broker, Cluster, IncomingReplica, LogDir, Quorum, QuorumMember};
pub use self::configs::{Config, ConfigChange, ConfigSource, Resource};
pub use self::groups::{Group, GroupListing, Member};
pub use self::open_transactions::OpenTransaction;
pub use self::quotas::{Quota, QuotaEntity, QuotaKey, QuotaName};
pub use self::replicas::{Election, EligibleReplicas, Reassignment};
pub use self::topics::{NewTopic, Partition, Topic};
pub use self::transactions::{Transaction, TransactionListing};
#[cfg(feature = "sasl")]
pub use self::users::{Credential, NewUser, User};
pub use self::versions::Versions;
pub use self::voters::NewVoter;
use crate::client::{Client, StopOnDrop};
use crate::config::Settings;
use crate::types::{by_topic, text};
use crate::{Error, ErrorKind, Result, TopicPartition};

/// The outcome for each partition of a call in which some may fail and others succeed.
pub type PerPartition<T> = BTreeMap<TopicPartition, Result<T>>;

/// Manages a cluster of Skidway, or of Apache Kafka in KRaft mode. Clones share their connections.
///
/// A call is retried after retriable errors, until [`AdminBuilder::timeout`]. A change that timed
/// out may still take effect. If a change succeeds but its reply is lost, the retry may report
/// [`ErrorKind::AlreadyExists`] or [`ErrorKind::NotFound`].
///
/// ```no_run
/// use skidway_client::Admin;
/// use skidway_client::admin::NewTopic;
///
/// # async fn example() -> skidway_client::Result<()> {
/// let admin = Admin::builder("127.0.0.1:9092").connect().await?;
/// let orders = NewTopic::new("orders").partitions(6).config("retention.ms", "86400000");
/// for partition in admin.create_topic(&orders).await?.partitions {
///     println!("{} is on brokers {:?}", partition.id, partition.replicas);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Admin {
    client: Client,
    timeout: Duration,
    _stop_on_drop: Arc<StopOnDrop>,
}

/// Sets up an [`Admin`].
#[derive(Clone, Debug)]
pub struct AdminBuilder {
    settings: Settings,
    timeout: Duration,
}

impl AdminBuilder {
    crate::config::shared_settings!();

    /// How long a call is retried. The default is 30 seconds.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Makes the client, which connects when it is first used.
    pub fn build(self) -> Result<Admin> {
        let client = Client::start(self.settings)?;
        let _stop_on_drop = Arc::new(StopOnDrop(client.clone()));
        Ok(Admin { client, timeout: self.timeout, _stop_on_drop })
    }

    /// Makes the client, and checks that the cluster can be reached.
    pub async fn connect(self) -> Result<Admin> {
        let admin = self.build()?;
        admin.client.verify().await?;
        Ok(admin)
    }
}

impl Admin {
    /// Returns a builder. `bootstrap` is a comma-separated list of `host:port`.
    pub fn builder(bootstrap: &str) -> AdminBuilder {
        AdminBuilder { settings: Settings::new(bootstrap), timeout: Duration::from_secs(30) }
    }

    /// Retries `attempt` while it fails with a retriable error, until the timeout.
    async fn with_retries<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = self.client.retry(self.timeout).fail_if_unreachable();
        loop {
            match attempt().await {
                // Producers and consumers wait for a missing topic, but here it is likely a typo.
                Err(error) if error.kind() != ErrorKind::NotFound => retry.after(error).await?,
                outcome => return outcome,
            }
        }
    }

    /// Sends `request` to any broker, and retries while it or `read` fails with a retriable error.
    async fn call<R: ApiRequest + Clone, T>(
        &self,
        versions: RangeInclusive<i16>,
        request: R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let send = || self.client.call_any(versions.clone(), |_| request.clone());
        self.with_retries(|| async { read(send().await?) }).await
    }

    /// How long a broker may work on a request: short enough for its own timeout error to arrive.
    fn broker_timeout_ms(&self) -> i32 {
        let limit = self.timeout.min(self.client.settings().request_timeout);
        crate::time::millis(limit / 4 * 3)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

/// The entry in a reply to a request that named one thing.
fn only<T>(entries: Vec<T>) -> Result<T> {
    entries.into_iter().next().ok_or_else(missing_entry)
}

fn missing_entry() -> Error {
    let message = "the broker's reply lacks an entry that was requested";
    Error::new(ErrorKind::Protocol, message)
}

fn check(code: i16, message: &Option<StrBytes>) -> Result<()> {
    Error::check(code, message.as_deref())
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}
