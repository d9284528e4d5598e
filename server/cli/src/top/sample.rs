//! The cluster's load, from the difference between two readings. It is also the JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use skidway_client::admin::Broker;
use skidway_report::clients::ClientOrder;
use skidway_report::groups::GroupSummary;
use skidway_report::node::{DiskLoad, LoadReport, ShardLoad, TopicLoad};

use super::reading::Reading;
use crate::broker_reports::Unanswered;
use crate::clients::merge::{ClusterClient, merge};

#[derive(Default, Serialize)]
pub(super) struct Sample {
    pub(super) brokers: List<BrokerRow>,
    pub(super) shards: List<ShardRow>,
    pub(super) topics: List<TopicRow>,
    pub(super) clients: List<ClusterClient>,
    pub(super) groups: List<GroupRow>,
}

#[derive(Serialize)]
pub(super) struct List<T> {
    pub(super) rows: Vec<T>,
    /// At least this many more exist.
    pub(super) omitted: u64,
    pub(super) unanswered: Vec<Unanswered>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), omitted: 0, unanswered: Vec::new() }
    }
}

impl<T> List<T> {
    fn truncate(&mut self, limit: usize) {
        self.omitted += self.rows.len().saturating_sub(limit) as u64;
        self.rows.truncate(limit);
    }
}

#[derive(Serialize)]
pub(super) struct BrokerRow {
    pub(super) id: i32,
    pub(super) release: String,
    /// Of each shard.
    pub(super) cpu_percents: Vec<u64>,
    #[serde(flatten)]
    pub(super) load: Load,
    pub(super) disks: Vec<DiskLoad>,
}

#[derive(Serialize)]
pub(super) struct ShardRow {
    pub(super) broker: i32,
    pub(super) shard: usize,
    pub(super) cpu_percent: u64,
    #[serde(flatten)]
    pub(super) load: Load,
}

/// What a shard or a broker holds and does.
#[derive(Serialize)]
pub(super) struct Load {
    pub(super) connections: u64,
    pub(super) partitions: u64,
    pub(super) leaders: u64,
    pub(super) under_replicated_partitions: u64,
    pub(super) log_bytes: u64,
    pub(super) request_rate: Option<f64>,
    #[serde(flatten)]
    pub(super) traffic: Traffic,
}

/// A rate is unknown until there are two readings of the same run of a broker.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Traffic {
    pub(super) records_in_rate: Option<f64>,
    pub(super) bytes_in_rate: Option<f64>,
    pub(super) bytes_out_rate: Option<f64>,
}

#[derive(Default, Serialize)]
pub(super) struct TopicRow {
    pub(super) name: String,
    /// In the replicas that lead.
    pub(super) bytes: u64,
    #[serde(flatten)]
    pub(super) traffic: Traffic,
}

#[derive(Serialize)]
pub(super) struct GroupRow {
    #[serde(flatten)]
    pub(super) group: GroupSummary,
    pub(super) coordinator: i32,
    /// By how much its lag grows in a second.
    pub(super) lag_rate: Option<f64>,
}

impl Sample {
    pub(super) fn new(earlier: Option<&Reading>, now: &Reading) -> Self {
        let mut sample = Self::default();
        for Broker { id, .. } in &now.brokers {
            if let Some(report) = now.loads.reports.get(id) {
                sample.add_broker(*id, earlier.and_then(|it| it.loads.reports.get(id)), report);
            }
        }
        sample.brokers.rows.sort_by_key(|it| it.id);
        sample.shards.rows.sort_by_key(|it| (Reverse(it.cpu_percent), it.broker, it.shard));
        sample.brokers.unanswered = now.loads.unanswered();
        sample.shards.unanswered = now.loads.unanswered();
        let (rows, omitted) = merge(&now.clients.reports, ClientOrder::Busiest, false);
        let clients = List { rows, omitted, unanswered: now.clients.unanswered() };
        Self { topics: topics(earlier, now), clients, groups: groups(earlier, now), ..sample }
    }

    /// Keeps every broker, and this many rows of each other list.
    pub(super) fn truncate(&mut self, limit: usize) {
        self.shards.truncate(limit);
        self.topics.truncate(limit);
        self.clients.truncate(limit);
        self.groups.truncate(limit);
    }

    fn add_broker(&mut self, id: i32, earlier: Option<&LoadReport>, report: &LoadReport) {
        let earlier = earlier.filter(|it| it.shards.len() == report.shards.len());
        let load = |shards: std::ops::Range<usize>| {
            let before = earlier.map(|it| (&it.shards[shards.clone()], report.time - it.time));
            Load::new(before, &report.shards[shards])
        };
        for (shard, &ShardLoad { cpu_percent, .. }) in report.shards.iter().enumerate() {
            let load = load(shard..shard + 1);
            self.shards.rows.push(ShardRow { broker: id, shard, cpu_percent, load });
        }
        self.brokers.rows.push(BrokerRow {
            id,
            release: report.release.clone(),
            cpu_percents: report.shards.iter().map(|it| it.cpu_percent).collect(),
            load: load(0..report.shards.len()),
            disks: report.disks.clone(),
        });
    }
}

impl Load {
    /// `earlier` has the same shards, and the milliseconds since.
    fn new(earlier: Option<(&[ShardLoad], i64)>, shards: &[ShardLoad]) -> Self {
        type Field = fn(&ShardLoad) -> u64;
        let sum = |field: Field| shards.iter().map(field).sum();
        let rate_of = |field: Field| {
            let (earlier, millis) = earlier?;
            rate(earlier.iter().map(field).sum(), sum(field), millis)
        };
        Self {
            connections: sum(|it| it.connections),
            partitions: sum(|it| it.partitions),
            leaders: sum(|it| it.leaders),
            under_replicated_partitions: sum(|it| it.under_replicated_partitions),
            log_bytes: sum(|it| it.log_bytes),
            request_rate: rate_of(|it| it.requests),
            traffic: Traffic {
                records_in_rate: rate_of(|it| it.produced_records),
                bytes_in_rate: rate_of(|it| it.produced_bytes),
                bytes_out_rate: rate_of(|it| it.fetched_bytes),
            },
        }
    }
}

impl Traffic {
    /// Adds the rates of `other` that are known.
    pub(super) fn add(&mut self, other: Self) {
        let sum = |a: Option<f64>, b| [a, b].into_iter().flatten().reduce(|a, b| a + b);
        self.records_in_rate = sum(self.records_in_rate, other.records_in_rate);
        self.bytes_in_rate = sum(self.bytes_in_rate, other.bytes_in_rate);
        self.bytes_out_rate = sum(self.bytes_out_rate, other.bytes_out_rate);
    }

    fn byte_rate(self) -> u64 {
        (self.bytes_in_rate.unwrap_or(0.0) + self.bytes_out_rate.unwrap_or(0.0)) as u64
    }
}

/// There is none if the counter has fallen, as it does in a restart, or the clock was set back.
fn rate(before: u64, after: u64, millis: i64) -> Option<f64> {
    let rise = after.checked_sub(before).filter(|_| millis > 0)?;
    Some(rise as f64 * 1000.0 / millis as f64)
}

fn topics(earlier: Option<&Reading>, now: &Reading) -> List<TopicRow> {
    let (mut by_name, mut total) = (BTreeMap::<&str, TopicRow>::new(), 0);
    let unused = TopicLoad::default();
    for (broker, report) in &now.topics.reports {
        let earlier = earlier.and_then(|it| it.topics.reports.get(broker));
        let known = earlier.iter().flat_map(|it| &it.topics).map(|it| (&it.name, it));
        let known = BTreeMap::from_iter(known);
        for topic in &report.topics {
            let rate_of = |field: fn(&TopicLoad) -> u64| {
                let earlier = earlier?;
                // What a whole list lacked is new.
                let new = (earlier.omitted == 0).then_some(&unused);
                let before = known.get(&topic.name).copied().or(new)?;
                rate(field(before), field(topic), report.time - earlier.time)
            };
            let first = || TopicRow { name: topic.name.clone(), ..TopicRow::default() };
            let row = by_name.entry(&topic.name).or_insert_with(first);
            row.bytes += topic.leader_bytes;
            row.traffic.add(Traffic {
                records_in_rate: rate_of(|it| it.produced_records),
                bytes_in_rate: rate_of(|it| it.produced_bytes),
                bytes_out_rate: rate_of(|it| it.fetched_bytes),
            });
        }
        total = total.max(report.topics.len() as u64 + report.omitted);
    }
    let mut rows = Vec::from_iter(by_name.into_values());
    rows.sort_by_key(|it| Reverse((it.traffic.byte_rate(), it.bytes)));
    let omitted = total.saturating_sub(rows.len() as u64);
    List { rows, omitted, unanswered: now.topics.unanswered() }
}

fn groups(earlier: Option<&Reading>, now: &Reading) -> List<GroupRow> {
    let known = earlier.iter().flat_map(|it| it.groups.reports.values()).flat_map(|it| &it.groups);
    let lags = BTreeMap::from_iter(known.filter(|it| it.unseen == 0).map(|it| (&it.id, it.lag)));
    let seconds = earlier.map(|it| (now.taken_at - it.taken_at).as_secs_f64());
    let mut list = List { unanswered: now.groups.unanswered(), ..List::default() };
    for (&coordinator, report) in &now.groups.reports {
        for group in &report.groups {
            let before = lags.get(&group.id).filter(|_| group.unseen == 0).zip(seconds);
            let lag_rate = before.map(|(&lag, seconds)| (group.lag as f64 - lag as f64) / seconds);
            list.rows.push(GroupRow { group: group.clone(), coordinator, lag_rate });
        }
        list.omitted += report.omitted;
    }
    list.rows.sort_by(|a, b| b.group.lag.cmp(&a.group.lag).then(a.group.id.cmp(&b.group.id)));
    list
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use skidway_report::node::TopicsReport;

    use super::*;
    use crate::broker_reports::BrokerReports;

    /// For each broker: how many topics it left out, and the bytes produced to the others.
    fn reading(time: i64, brokers: &[(u64, &[(&str, u64)])]) -> Reading {
        fn of<R>(reports: impl IntoIterator<Item = R>) -> BrokerReports<R> {
            BrokerReports { reports: (1..).zip(reports).collect(), failures: BTreeMap::new() }
        }
        let topic = |&(name, produced_bytes): &(&str, u64)| TopicLoad {
            name: name.into(),
            produced_bytes,
            ..TopicLoad::default()
        };
        let topics = brokers.iter().map(|&(omitted, topics)| TopicsReport {
            time,
            topics: topics.iter().map(topic).collect(),
            omitted,
        });
        let (loads, clients, groups) = (of([]), of([]), of([]));
        let (taken_at, topics) = (Instant::now(), of(topics));
        Reading { taken_at, brokers: Vec::new(), loads, topics, clients, groups }
    }

    #[test]
    fn a_topic_has_a_rate_only_from_brokers_whose_earlier_count_is_known() {
        let earlier = reading(0, &[(0, &[("both", 100), ("reset", 900)]), (7, &[("both", 0)])]);
        let first = [("both", 300), ("new", 20), ("reset", 5)];
        let now = reading(2000, &[(0, &first), (7, &[("both", 50), ("unlisted", 1 << 40)])]);
        let list = topics(Some(&earlier), &now);
        let rates =
            Vec::from_iter(list.rows.iter().map(|it| (&*it.name, it.traffic.bytes_in_rate)));
        let expected =
            [("both", Some(125.0)), ("new", Some(10.0)), ("reset", None), ("unlisted", None)];
        assert_eq!((&rates[..], list.omitted), (&expected[..], 5));
    }
}
