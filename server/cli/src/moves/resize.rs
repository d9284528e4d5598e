//! Planning a new replication factor, within what `min.insync.replicas` asks for.

use std::collections::BTreeMap;

use skidway_client::Admin;
use skidway_client::admin::{ConfigSource, Resource};

use super::{Goal, Plan};
use crate::brokers;
use crate::failure::{Failure, Result};
use crate::output::print_notice;
use crate::phrases::count;
use crate::target::Target;

const MIN_ISR: &str = "min.insync.replicas";

/// The configs that the same command sets, and those that it unsets.
type ConfigChanges<'a> = (&'a [(String, String)], &'a [String]);

/// The plan that gives each partition of `topic` this many `replicas`.
pub(crate) async fn plan_resize(
    admin: &Admin,
    target: &Target,
    topic: &str,
    replicas: usize,
    changes: ConfigChanges<'_>,
) -> Result<Plan> {
    let plan = Plan::make(admin, target, Goal::Resize(topic.into(), replicas)).await?;
    let shrinking = Vec::from_iter(plan.moves.iter().filter(|it| it.to.len() < it.from.len()));
    if shrinking.is_empty() {
        return Ok(plan);
    }
    let stated = stated_minimum(admin, topic, changes).await?;
    // Kafka would refuse every `acks=all` write, and Skidway would ask for fewer copies than stated.
    if let Some(minimum) = stated.filter(|&it| it > replicas) {
        let number = count(replicas, "replica");
        return Err(Failure::failed(format!(
            "{MIN_ISR} of {topic} is {minimum}, more than {number}"
        ))
        .hint(format!("lower it too, as with --config {MIN_ISR}=1")));
    }
    let minimum = stated.unwrap_or(if replicas >= 3 { 2 } else { 1 });
    let in_sync =
        BTreeMap::from_iter(plan.layout.partitions.iter().map(|it| (&it.id, &it.in_sync)));
    for it in shrinking {
        let staying = it.to.iter().filter(|id| in_sync[&it.id].contains(id)).count();
        if staying < minimum {
            let (id, staying) = (&it.id, count(staying, "replica"));
            return Err(Failure::failed(format!(
                "{id} would keep {staying} in sync, and needs {minimum}"
            ))
            .hint("wait until its replicas have caught up"));
        }
    }
    if minimum == replicas {
        print_notice(format!(
            "warning: with {}, a partition takes no acks=all writes while one of its brokers is down",
            count(replicas, "replica")
        ));
    } else if stated.is_none() && replicas < 3 {
        print_notice(format!(
            "warning: {MIN_ISR} is not set, so with {replicas} replicas one copy is enough for acks=all"
        ));
    }
    Ok(plan)
}

/// The topic's minimum after `changes`, unless it is left to the default.
async fn stated_minimum(
    admin: &Admin,
    topic: &str,
    (set, unset): ConfigChanges<'_>,
) -> Result<Option<usize>> {
    if let Some((_, value)) = set.iter().find(|(name, _)| name == MIN_ISR) {
        let invalid = || Failure::invalid(format!("{MIN_ISR} is a number from 1, not {value:?}"));
        return value.trim().parse().ok().filter(|&it| it > 0).map(Some).ok_or_else(invalid);
    }
    let mut resource = Resource::Topic(topic.into());
    if unset.iter().any(|name| name == MIN_ISR) {
        let broker = brokers::live(&admin.cluster().await?).next();
        resource = broker.map_or(Resource::AllBrokers, Resource::Broker);
    }
    let configs = admin.configs(&resource).await?;
    let stated =
        configs.into_iter().find(|it| it.name == MIN_ISR && it.source != ConfigSource::Default);
    Ok(stated.and_then(|it| it.value?.parse().ok()))
}
