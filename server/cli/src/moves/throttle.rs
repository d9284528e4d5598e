//! Kafka's replication throttles: a rate on each broker, and on each topic the replicas it is for.

use std::collections::{BTreeMap, BTreeSet};

use skidway_client::admin::{ConfigChange, ConfigSource, Resource};
use skidway_client::{Admin, ErrorKind};

use super::plan::Move;
use crate::failure::Result;

const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// The longest value that a config may have.
const MAX_VALUE: usize = i16::MAX as usize;

/// The leaders' value and the followers', where they are set.
pub(super) type Values = [Option<String>; 2];

/// What has been changed, and what it was before.
#[derive(Default)]
pub(super) struct Throttles(Vec<(Resource, Values)>);

impl Throttles {
    /// Limits the `live` brokers in `moves` to `rate`. Call [`Throttles::restore`] afterwards, even
    /// if this fails.
    pub(super) async fn apply(
        &mut self,
        admin: &Admin,
        moves: &[Move],
        live: &[i32],
        rate: u64,
    ) -> Result {
        for (resource, values) in wanted(moves, live, rate) {
            self.0.push((resource.clone(), read(admin, &resource).await?));
            write(admin, &resource, &values).await?;
        }
        Ok(())
    }

    /// Whether somebody had set any of them before.
    pub(super) fn replaced_any(&self) -> bool {
        self.0.iter().any(|(_, before)| *before != Values::default())
    }

    /// Puts back all that it can, and returns the first failure.
    pub(super) async fn restore(&self, admin: &Admin) -> Result {
        let mut outcome = Ok(());
        for (resource, before) in self.0.iter().rev() {
            match write(admin, resource, before).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    outcome = outcome.and(Err(error.into()))
                }
                _ => {}
            }
        }
        outcome
    }
}

/// Removes the throttles of `resource`, and says whether it had any.
pub(super) async fn clear(admin: &Admin, resource: &Resource) -> Result<bool> {
    let was_set = read(admin, resource).await? != Values::default();
    if was_set {
        write(admin, resource, &Values::default()).await?;
    }
    Ok(was_set)
}

/// The throttles for `moves`. Every old replica is throttled as a leader, since any may become one.
/// Only new replicas are throttled as followers.
fn wanted(moves: &[Move], live: &[i32], rate: u64) -> Vec<(Resource, Values)> {
    let (mut topics, mut brokers) = (BTreeMap::<&str, [Vec<String>; 2]>::new(), BTreeSet::new());
    for it in moves.iter().filter(|it| it.adding().next().is_some()) {
        let [leaders, followers] = topics.entry(it.id.topic()).or_default();
        let entry = |broker| format!("{}:{broker}", it.id.partition());
        leaders.extend(it.from.iter().copied().map(entry));
        followers.extend(it.adding().map(entry));
        brokers.extend(it.from.iter().chain(&it.to).filter(|id| live.contains(id)));
    }
    let join = |entries: Vec<String>| match entries.join(",") {
        list if list.len() <= MAX_VALUE => Some(list),
        _ => Some("*".into()),
    };
    let brokers =
        brokers.into_iter().map(|id| (Resource::Broker(id), RATES.map(|_| Some(rate.to_string()))));
    let topics =
        topics.into_iter().map(|(name, lists)| (Resource::Topic(name.into()), lists.map(join)));
    brokers.chain(topics).collect()
}

fn names(resource: &Resource) -> ([&'static str; 2], ConfigSource) {
    match resource {
        Resource::Topic(_) => (REPLICAS, ConfigSource::Topic),
        Resource::Broker(_) => (RATES, ConfigSource::Broker),
        _ => (RATES, ConfigSource::AllBrokers),
    }
}

pub(super) async fn read(admin: &Admin, resource: &Resource) -> Result<Values> {
    let ((names, source), configs) = (names(resource), admin.configs(resource).await?);
    let own = |name| configs.iter().find(|it| it.name == name && it.source == source);
    Ok(names.map(|name| own(name)?.value.clone()))
}

async fn write(admin: &Admin, resource: &Resource, values: &Values) -> skidway_client::Result<()> {
    let changes = names(resource).0.into_iter().zip(values).map(|(name, value)| match value {
        Some(value) => ConfigChange::set(name, value),
        None => ConfigChange::unset(name),
    });
    admin.alter_configs(resource, changes).await
}
