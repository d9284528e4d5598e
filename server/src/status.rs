//! The status page, and the JSON that it polls. `status/page.js` has that JSON's types.
//!
//! Tables are filtered and cut into pages here, so a poll stays small however large the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::{Value, json};
use skidway_broker::StatsSnapshot;
use skidway_host::ThreadRole;
use skidway_linux::ProcessUsage;
use skidway_metadata::{BrokerState, Nodes, Partition};

use crate::monitor::{Monitor, display_name, groups_by_lag, topic_totals};
use crate::viewer::Viewer;

pub(crate) const HTML: &str = include_str!("status/page.html");
pub(crate) const STYLE: &str = include_str!("status/page.css");
pub(crate) const SCRIPT: &str = include_str!("status/page.js");

const ROWS: usize = 15;

pub(crate) fn encode(monitor: &Monitor, viewer: &Viewer, query: &str) -> String {
    let (health, node_info) = (monitor.node.health(), &monitor.node_info);
    let seconds = |at: Instant| (at - monitor.started).as_secs_f64();
    let parameters = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()));
    let text = parameters.get("filter").map(|it| it.to_lowercase());
    let filter = Filter { viewer, text: text.unwrap_or_default() };
    let page = |table: &str| parameters.get(table).and_then(|it| it.parse().ok()).unwrap_or(0);
    let cluster = monitor.stats.as_ref().map(|(asked, stats)| {
        let conditions = || stats.image.partitions().map(|(_, it)| Condition::of(it));
        // Show the disk that will fill first. A sum would be wrong, since several may share a file
        // system.
        let fullest = stats.disks.iter().filter_map(|it| it.space).min_by_key(|it| it.available);
        json!({
            "at": seconds(*asked),
            "id": stats.image.cluster_id().map(|id| id.to_string()),
            "controller": stats.controller.map(|id| id.0),
            "disk": fullest.map(|it| json!({ "size": it.total, "available": it.available })),
            "failedDisks": stats.disks.iter().filter(|it| !it.is_online).count(),
            "partitionCount": stats.image.partition_count(),
            "offline": conditions().filter(|&it| it == Condition::Offline).count(),
            "underReplicated": conditions().filter(|it| it.is_under_replicated()).count(),
            "brokers": brokers(stats),
            "topics": topics(stats, &filter, page("topics")),
            "partitions": partitions(stats, &filter, page("partitions")),
            "groups": groups(stats, &filter, page("groups")),
        })
    });
    let status = json!({
        "at": seconds(Instant::now()),
        "node": node_info.node_id.0,
        "version": env!("CARGO_PKG_VERSION"),
        "live": health.live,
        "waitingFor": health.ready.err().map(|reason| reason.to_string()),
        "residentBytes": ProcessUsage::read().resident_bytes,
        "memoryBudget": node_info.memory,
        "shards": shards(monitor),
        "cluster": cluster,
    });
    status.to_string()
}

/// What a table lists: the names that its viewer may see and that contain a text.
struct Filter<'a> {
    viewer: &'a Viewer,
    /// In lower case.
    text: String,
}

impl Filter<'_> {
    fn admits_topic(&self, name: &str) -> bool {
        self.matches(name) && self.viewer.sees_topic(name)
    }

    fn matches(&self, name: &str) -> bool {
        self.text.is_empty() || display_name(name).to_lowercase().contains(&self.text)
    }
}

/// A partition's health, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
enum Condition {
    Offline,
    BelowMinIsr,
    UnderReplicated,
    Moving,
    Healthy,
}

impl Condition {
    fn of(partition: &Partition) -> Self {
        let is_missed = |node| !partition.isr.contains(node) && !partition.adding.contains(node);
        match partition {
            it if it.leader.is_none() => Self::Offline,
            it if it.is_under_min_isr() => Self::BelowMinIsr,
            it if it.replicas.iter().any(is_missed) => Self::UnderReplicated,
            it if it.is_reassigning() => Self::Moving,
            _ => Self::Healthy,
        }
    }

    fn is_under_replicated(self) -> bool {
        matches!(self, Self::BelowMinIsr | Self::UnderReplicated)
    }
}

/// The page with this number, or the last.
fn paged<T>(all: Vec<T>, page: usize, row: impl FnMut(T) -> Value) -> Value {
    let (total, last) = (all.len(), all.len().saturating_sub(1) / ROWS);
    let page = page.min(last);
    let rows: Vec<_> = all.into_iter().skip(page * ROWS).take(ROWS).map(row).collect();
    json!({ "total": total, "page": page, "last": last, "first": page * ROWS, "rows": rows })
}

/// Each shard's metrics, by their names.
fn shards(monitor: &Monitor) -> Vec<BTreeMap<&'static str, Value>> {
    let threads = monitor.node_info.threads.iter();
    let loads =
        threads.filter(|(role, _)| matches!(role, ThreadRole::Shard(_))).map(|(_, load)| {
            let busy = ("busy_seconds", load.busy().as_secs_f64().into());
            BTreeMap::from([busy, ("stalls", load.stalls().into())])
        });
    let mut shards: Vec<_> = loads.collect();
    for metric in monitor.node.metrics() {
        if let Some(shard) = metric.shard.and_then(|index| shards.get_mut(index)) {
            shard.insert(metric.name, metric.value.into());
        }
    }
    shards
}

/// A row for each broker, and for each voter that is not a broker.
fn brokers(stats: &StatsSnapshot) -> Vec<Value> {
    let image = &stats.image;
    let mut leaders = BTreeMap::<_, usize>::new();
    for leader in image.partitions().filter_map(|(_, it)| it.leader) {
        *leaders.entry(leader).or_default() += 1;
    }
    let ids =
        BTreeSet::from_iter(image.brokers().map(|it| it.id).chain(stats.voters.iter().copied()));
    let addresses = |broker: &skidway_metadata::Broker| {
        let endpoints = broker.profile.listeners.values();
        Vec::from_iter(endpoints.map(ToString::to_string)).join(", ")
    };
    let row = |id| {
        let broker = image.broker(id);
        json!({
            "id": id.0,
            "address": broker.map(addresses),
            "rack": broker.and_then(|it| it.profile.rack.as_deref()).map(display_name),
            "state": broker.map(|it| match it.state {
                BrokerState::Active => "active",
                BrokerState::Fenced => "fenced",
                BrokerState::ShuttingDown => "stopping",
            }),
            "votes": stats.voters.contains(&id),
            "replicas": image.load(id).replicas,
            "leaders": leaders.get(&id).copied().unwrap_or(0),
        })
    };
    ids.into_iter().map(row).collect()
}

fn topics(stats: &StatsSnapshot, filter: &Filter, page: usize) -> Value {
    let totals = topic_totals(stats);
    let topics = stats.image.topics().filter(|topic| filter.admits_topic(&topic.name));
    let judged = topics.map(|topic| {
        let worst = topic.partitions.iter().map(|it| Condition::of(it)).min();
        (worst.unwrap_or(Condition::Healthy), topic)
    });
    let mut all: Vec<_> = judged.collect();
    all.sort_by_key(|(condition, topic)| (*condition, topic.is_internal()));
    paged(all, page, |(condition, topic)| {
        let totals = totals.get(&topic.id).copied().unwrap_or_default();
        json!({
            "name": &*topic.name,
            "condition": condition,
            "affected": topic.partitions.iter().filter(|it| Condition::of(it) == condition).count(),
            "partitions": topic.partitions.len(),
            "replicas": topic.partitions.first().map_or(0, |it| it.target().len()),
            "bytes": totals.bytes,
            "producedRecords": totals.traffic.produced_records,
            "producedBytes": totals.traffic.produced_bytes,
            "fetchedBytes": totals.traffic.fetched_bytes,
        })
    })
}

fn partitions(stats: &StatsSnapshot, filter: &Filter, page: usize) -> Value {
    let topics = stats.image.topics().filter(|topic| filter.admits_topic(&topic.name));
    let judged = topics.flat_map(|topic| {
        topic.iter().map(move |(id, partition)| (Condition::of(partition), topic, id, partition))
    });
    let mut all: Vec<_> = judged.collect();
    all.sort_by_key(|(condition, topic, ..)| (*condition, topic.is_internal()));
    let ids = |nodes: &Nodes| Vec::from_iter(nodes.iter().map(|node| node.0));
    paged(all, page, |(condition, topic, id, partition)| {
        let here = stats.replica(id).map(|it| {
            json!({ "shard": it.shard, "start": it.start.0, "highWatermark": it.high_watermark.0, "bytes": it.bytes })
        });
        json!({
            "topic": &*topic.name,
            "index": id.index,
            "condition": condition,
            "leader": partition.leader.map(|node| node.0),
            "replicas": ids(&partition.replicas),
            "isr": ids(&partition.isr),
            "here": here,
        })
    })
}

/// A row for each topic of a group, and one for a group with none.
fn groups(stats: &StatsSnapshot, filter: &Filter, page: usize) -> Value {
    let mut all = Vec::new();
    for group in groups_by_lag(stats) {
        if !filter.viewer.sees_group(&group.id) {
            continue;
        }
        let is_named = filter.matches(&group.id);
        let seen = group.topics.iter().filter(|it| filter.viewer.sees_topic(&it.topic));
        let seen = Vec::from_iter(seen);
        all.extend((is_named && seen.is_empty()).then_some((group, None)));
        let topics = seen.into_iter().filter(|it| is_named || filter.matches(&it.topic));
        all.extend(topics.map(|topic| (group, Some(topic))));
    }
    paged(all, page, |(group, topic)| {
        json!({
            "id": display_name(&group.id),
            "protocol": group.kind,
            "state": group.state,
            "members": group.members,
            "offsets": topic.map(|it| json!({ "topic": &*it.topic, "lag": it.lag, "unseen": it.unseen })),
        })
    })
}
