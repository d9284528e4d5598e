//! `/api/topics` and `/api/topic`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::join4;
use serde_json::{Value, json};
use skidway_metadata::Topic;
use skidway_records::NodeId;
use skidway_report::configs::ConfigsQuery;
use skidway_report::node::{ReplicasQuery, TopicLoad, TopicsQuery, TopicsReport};
use skidway_security::acl::Operation::{Describe, DescribeConfigs};
use skidway_security::acl::ResourceType;

use super::condition::{Condition, partition_row};
use super::error::part;
use super::parameters::Parameters;
use super::reports::{rate, sum_of};
use super::{Answers, ApiCall, ApiError, groups};

/// How many of its busiest topics each broker is asked for.
const BUSIEST: usize = 100;

/// The most groups that a topic's page names.
const READERS: usize = 100;

/// A topic's figures, summed over the brokers.
#[derive(Clone, Copy, Default, serde::Serialize)]
struct Totals {
    /// Of one replica of each partition.
    bytes: u64,
    disk_bytes: u64,
    records_in_rate: Option<f64>,
    bytes_in_rate: Option<f64>,
    bytes_out_rate: Option<f64>,
}

fn totals(loads: &Answers<TopicsReport>) -> HashMap<&str, Totals> {
    let mut totals = HashMap::<_, Totals>::new();
    for answer in loads.given.values() {
        let earlier = answer.earlier.iter();
        let earlier =
            earlier.flat_map(|it| it.topics.iter().map(|load| (&load.name, (it.time, load))));
        let earlier: HashMap<_, _> = earlier.collect();
        for load in &answer.report.topics {
            let add = |sum: &mut Option<f64>, counter: fn(&TopicLoad) -> u64| {
                let later = (answer.report.time, counter(load));
                let before = earlier.get(&load.name).map(|&(time, it)| (time, counter(it)));
                *sum = sum_of([*sum, before.and_then(|before| rate(before, later))]);
            };
            let sum = totals.entry(load.name.as_str()).or_default();
            sum.bytes += load.leader_bytes;
            sum.disk_bytes += load.bytes;
            add(&mut sum.records_in_rate, |it| it.produced_records);
            add(&mut sum.bytes_in_rate, |it| it.produced_bytes);
            add(&mut sum.bytes_out_rate, |it| it.fetched_bytes);
        }
    }
    totals
}

fn topic_row(topic: &Topic, totals: &HashMap<&str, Totals>) -> Value {
    let condition = Condition::of_topic(topic);
    json!({
        "name": &*topic.name,
        "is_internal": topic.is_internal(),
        "condition": condition,
        "affected": topic.partitions.iter().filter(|it| Condition::of(it) == condition).count(),
        "partition_count": topic.partitions.len(),
        "replication_factor": topic.partitions.first().map_or(0, |it| it.target().len()),
        "load": totals.get(&*topic.name),
    })
}

fn holders<'a>(topics: impl IntoIterator<Item = &'a Arc<Topic>>) -> BTreeSet<NodeId> {
    let mut holders = BTreeSet::new();
    for partition in topics.into_iter().flat_map(|it| &it.partitions) {
        holders.extend(&partition.replicas);
    }
    holders
}

pub(super) async fn list(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    let (filter, paging) = (parameters.filter()?.to_ascii_lowercase(), parameters.paging()?);
    let is_listed = |topic: &&Arc<Topic>| {
        (filter.is_empty() || topic.name.to_ascii_lowercase().contains(&filter))
            && call.user.viewer.sees_topic(&topic.name)
    };
    let (topics, loads) = match parameters.text("order") {
        None | Some("name") => {
            let mut topics = Vec::from_iter(call.image.topics().filter(is_listed));
            topics.sort_by_cached_key(|it| (Condition::of_topic(it), it.is_internal()));
            let shown = &topics[paging.range(topics.len())];
            let names = Vec::from_iter(shown.iter().map(|it| it.name.to_string()));
            let query = TopicsQuery { limit: names.len(), names };
            let loads = call.ask(holders(shown.iter().copied()), query).await;
            (topics, loads)
        }
        Some("traffic") => {
            let query = TopicsQuery { names: Vec::new(), limit: BUSIEST };
            let loads = call.ask(call.all_brokers(), query).await;
            let weight = |it: Totals| {
                (sum_of([it.bytes_in_rate, it.bytes_out_rate]).unwrap_or(0.0) as u64, it.bytes)
            };
            let mut ranked = Vec::from_iter(totals(&loads));
            ranked.sort_by(|a, b| weight(b.1).cmp(&weight(a.1)).then(a.0.cmp(b.0)));
            let topics = ranked.iter().filter_map(|(name, _)| call.image.topic_named(name));
            (topics.filter(is_listed).collect(), loads)
        }
        Some(_) => return Err(ApiError::Invalid("order must be name or traffic".into())),
    };
    let totals = totals(&loads);
    let page = paging.of(&topics, |topic| topic_row(topic, &totals));
    Ok(json!({ "topics": page, "silent": loads.silent() }))
}

/// The topic of this name. A user who may not describe it does not learn whether it exists.
pub(super) fn find<'a>(call: &'a ApiCall<'_>, name: &str) -> Result<&'a Arc<Topic>, ApiError> {
    call.require(Describe, ResourceType::Topic, name)?;
    call.image.topic_named(name).ok_or_else(|| ApiError::NotFound("there is no such topic".into()))
}

pub(super) async fn one(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    let (name, paging) = (parameters.required("name")?, parameters.paging()?);
    let topic = find(call, name)?;
    let only_affected = parameters.flag("affected")?;
    let listed =
        topic.iter().filter(|(_, it)| !only_affected || Condition::of(it) != Condition::Healthy);
    let partitions = Vec::from_iter(listed);
    let shown = &partitions[paging.range(partitions.len())];
    let leaders = shown.iter().filter_map(|(_, it)| it.leader);
    let [first, last] = [shown.first(), shown.last()].map(|it| it.map_or(0, |(id, _)| id.index));
    let replicas = ReplicasQuery { topic: name.into(), first, count: (last - first + 1) as usize };
    let configs = async {
        call.require_admission()?;
        call.require(DescribeConfigs, ResourceType::Topic, name)?;
        let query = ConfigsQuery { topic: Some(name.into()) };
        Ok(json!(*call.ask(call.any_broker(), query).await.only()?))
    };
    let (mut loads, replicas, readers, configs) = join4(
        call.ask(holders([topic]), TopicsQuery { names: vec![name.into()], limit: 1 }),
        call.ask(BTreeSet::from_iter(leaders), replicas),
        groups::gather(call, String::new(), Some(name.into()), READERS),
        configs,
    )
    .await;

    let held = replicas.reports().flat_map(|(_, replicas)| replicas);
    let logs = BTreeMap::from_iter(held.filter(|it| it.is_leader).map(|it| (it.partition, it)));
    let mut row = topic_row(topic, &totals(&loads));
    row["id"] = topic.id.to_string().into();
    row["partitions"] = paging.of(&partitions, |(id, partition)| {
        let mut row = partition_row(topic, id.index, partition);
        row["log"] = json!(logs.get(&id.index));
        row
    });
    row["groups"] = groups::by_lag(&readers).iter().take(READERS).map(groups::group_row).collect();
    row["configs"] = part(configs);
    loads.missing.extend(replicas.missing.into_iter().chain(readers.missing));
    row["silent"] = loads.silent();
    Ok(row)
}
