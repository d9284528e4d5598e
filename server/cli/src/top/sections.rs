//! A sample's lists as tables.

use std::cmp::Reverse;

use skidway_report::node::DiskLoad;

use super::sample::{BrokerRow, List, Sample, Traffic};
use crate::broker_reports::{Unanswered, explain};
use crate::figures::{amount, bytes, percent};
use crate::phrases::count;
use crate::table::{Cell, Table, row};

/// A shard that is this busy is shown in red.
const BUSY_PERCENT: u64 = 90;
const FULL_PERCENT: f64 = 90.0;

/// One table, and what it lacks.
pub(super) struct Section {
    pub(super) table: Table,
    pub(super) omitted: u64,
    pub(super) unanswered: Vec<Unanswered>,
    /// Those, for a person.
    pub(super) problems: Vec<String>,
}

impl Section {
    fn new<T>(what: &str, list: &List<T>, table: Table) -> Self {
        let (omitted, unanswered) = (list.omitted, list.unanswered.clone());
        Self { table, omitted, problems: explain(what, &unanswered), unanswered }
    }
}

/// The cluster in one line.
pub(super) fn summary(sample: &Sample) -> String {
    let (brokers, mut traffic) = (&sample.brokers, Traffic::default());
    brokers.rows.iter().for_each(|it| traffic.add(it.load.traffic));
    let all = count(brokers.rows.len() + brokers.unanswered.len(), "broker");
    if brokers.rows.is_empty() {
        return all;
    }
    let mut line = match brokers.unanswered.len() {
        0 => all,
        _ => format!("{} of {all}", brokers.rows.len()),
    };
    let connections: u64 = brokers.rows.iter().map(|it| it.load.connections).sum();
    line += &format!(", {}", count(connections, "connection"));
    if let (Some(written), Some(read)) = (traffic.bytes_in_rate, traffic.bytes_out_rate) {
        line += &format!(", {}/s in, {}/s out", bytes(written).text(), bytes(read).text());
    }
    line
}

/// By id, or with those that need a look first.
pub(super) fn brokers(sample: &Sample, worst_first: bool) -> Section {
    let mut table = Table::new(&[
        "BROKER",
        "CPU",
        "CONNS",
        "REQ/S",
        "IN/S",
        "OUT/S",
        "LEADS",
        "UNDER",
        "DISK",
        "SHARD-CPU",
    ]);
    let mut rows = Vec::from_iter(&sample.brokers.rows);
    if worst_first {
        let busiest = |it: &BrokerRow| it.cpu_percents.iter().max().copied();
        rows.sort_by_key(|it| Reverse((it.load.under_replicated_partitions, busiest(it))));
    }
    for BrokerRow { id, cpu_percents, load, disks, .. } in rows {
        let mean = cpu_percents.iter().sum::<u64>() as f64 / cpu_percents.len().max(1) as f64;
        let is_busy = cpu_percents.iter().any(|&it| it >= BUSY_PERCENT);
        row!(
            table,
            *id,
            percent(mean),
            load.connections,
            load.request_rate.map(amount),
            load.traffic.bytes_in_rate.map(bytes),
            load.traffic.bytes_out_rate.map(bytes),
            load.leaders,
            warning(load.under_replicated_partitions),
            fullest(disks),
            Cell::from(bars(cpu_percents)).red_if(is_busy),
        );
    }
    Section::new("load", &sample.brokers, table)
}

fn warning(number: u64) -> Cell {
    Cell::from(number).red_if(number > 0)
}

fn fullest(disks: &[DiskLoad]) -> Option<Cell> {
    if disks.iter().any(|it| !it.is_online) {
        return Some(Cell::from("failed").red_if(true));
    }
    let used = |disk: &DiskLoad| {
        let size = disk.size_bytes.filter(|&size| size > 0)?;
        Some(100.0 * size.saturating_sub(disk.available_bytes?) as f64 / size as f64)
    };
    let most = disks.iter().filter_map(used).reduce(f64::max)?;
    Some(percent(most).red_if(most >= FULL_PERCENT))
}

/// A bar for each shard. The highest come first, as a narrow screen cuts the end off.
fn bars(percents: &[u64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let mut percents = percents.to_vec();
    percents.sort_by_key(|&it| Reverse(it));
    percents.into_iter().map(|it| BARS[it.min(99) as usize * BARS.len() / 100]).collect()
}

pub(super) fn shards(sample: &Sample) -> Section {
    let mut table = Table::new(&[
        "BROKER", "SHARD", "CPU", "CONNS", "REQ/S", "IN/S", "OUT/S", "REPLICAS", "LEADS", "SIZE",
    ]);
    for shard in &sample.shards.rows {
        let load = &shard.load;
        row!(
            table,
            shard.broker,
            shard.shard,
            percent(shard.cpu_percent as f64).red_if(shard.cpu_percent >= BUSY_PERCENT),
            load.connections,
            load.request_rate.map(amount),
            load.traffic.bytes_in_rate.map(bytes),
            load.traffic.bytes_out_rate.map(bytes),
            load.partitions,
            load.leaders,
            bytes(load.log_bytes as f64),
        );
    }
    Section::new("shards", &sample.shards, table)
}

pub(super) fn topics(sample: &Sample) -> Section {
    let mut table = Table::new(&["TOPIC", "RECORDS/S", "IN/S", "OUT/S", "SIZE"]);
    for topic in &sample.topics.rows {
        row!(
            table,
            &topic.name,
            topic.traffic.records_in_rate.map(amount),
            topic.traffic.bytes_in_rate.map(bytes),
            topic.traffic.bytes_out_rate.map(bytes),
            bytes(topic.bytes as f64),
        );
    }
    Section::new("topics", &sample.topics, table)
}

pub(super) fn clients(sample: &Sample) -> Section {
    let mut table = Table::new(&[
        "CLIENT-ID",
        "USER",
        "ADDRESS",
        "CONNS",
        "REQ/S",
        "IN/S",
        "OUT/S",
        "ERR/S",
        "HELD",
    ]);
    for client in sample.clients.rows.iter().map(|it| &it.client) {
        let held = client.throttled_ms_rate / 10.0 / client.connections.max(1) as f64;
        row!(
            table,
            &client.client_id,
            client.user.strip_prefix("User:").unwrap_or(&client.user),
            &client.address,
            client.connections,
            amount(client.request_rate),
            bytes(client.bytes_in_rate),
            bytes(client.bytes_out_rate),
            amount(client.error_rate).red_if(client.error_rate > 0.0),
            percent(held.min(100.0)).red_if(held > 0.0),
        );
    }
    Section::new("clients", &sample.clients, table)
}

pub(super) fn groups(sample: &Sample) -> Section {
    let mut table = Table::new(&["GROUP", "STATE", "MEMBERS", "LAG", "LAG/S", "REBALANCES"]);
    for row in &sample.groups.rows {
        let group = &row.group;
        // Partitions whose leader did not answer may add to it.
        let lag = format!("{}{}", group.lag, if group.unseen > 0 { "+" } else { "" });
        row!(
            table,
            &group.id,
            &group.state,
            group.members,
            Cell::number(lag),
            row.lag_rate.map(|rate| amount(rate).red_if(rate > 0.0)),
            group.rebalances,
        );
    }
    Section::new("groups", &sample.groups, table)
}
