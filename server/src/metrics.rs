//! What `/metrics` reports.

mod clients;
mod groups;
mod page;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use skidway_broker::{MetricKind, StatsSnapshot};
use skidway_host::{Histogram, ThreadRole};
use skidway_linux::ProcessUsage;

use self::page::{MetricsPage, Value};
use crate::monitor::{Monitor, topic_totals};
use crate::viewer::Viewer;

/// Clients can create any number of topics, so the number of series needs a limit.
const MAX_TOPICS: usize = 1000;

pub(crate) fn encode(monitor: &Monitor, viewer: &Viewer) -> String {
    let mut page = MetricsPage::default();
    counted(&mut page, monitor);
    threads(&mut page, monitor);
    process(&mut page, monitor);
    io(&mut page, monitor);
    certificates(&mut page, monitor);
    if let Some((_, stats)) = &monitor.stats {
        latencies(&mut page, stats);
        disk(&mut page, stats);
        clients::encode(&mut page, stats, viewer);
        topics(&mut page, stats, viewer);
        groups::add(&mut page, stats, viewer);
    }
    page.into_text()
}

fn counted(page: &mut MetricsPage, monitor: &Monitor) {
    for metric in monitor.node.metrics() {
        let family = match metric.kind {
            MetricKind::Counter => page.counter(metric.name, metric.help),
            MetricKind::Gauge => page.gauge(metric.name, metric.help),
        };
        match metric.shard {
            Some(shard) => family.add(&[("shard", &shard.to_string())], metric.value),
            None => family.set(metric.value),
        }
    }
    let is_ready = monitor.node.health().ready.is_ok();
    page.gauge("ready", "1 while /health/ready answers 200").set(u64::from(is_ready));
}

fn threads(page: &mut MetricsPage, monitor: &Monitor) {
    for (role, load) in &monitor.node_info.threads {
        let shard = match role {
            ThreadRole::Shard(index) => index.to_string(),
            ThreadRole::Controller => "controller".into(),
            ThreadRole::Lifecycle => "lifecycle".into(),
        };
        let labels = &[("shard", shard.as_str())];
        let help = "Time that it had work; its rate is the load";
        page.counter("busy_seconds", help).add(labels, load.busy());
        let help = "Times that it went 10 ms or more without a look at its sockets and disk";
        page.counter("stalls", help).add(labels, load.stalls());
        page.counter("stalled_seconds", "Time that it spent in stalls").add(labels, load.stalled());
        page.counter("zero_copy_sent_bytes", "Bytes that it sent with `SEND_ZC`")
            .add(labels, load.zero_copy_bytes());
        let help = "Times that the kernel refused `SEND_ZC`, so that it copied instead";
        page.counter("zero_copy_refusals", help).add(labels, load.zero_copy_refusals());
    }
}

fn process(page: &mut MetricsPage, monitor: &Monitor) {
    let (usage, node_info) = (ProcessUsage::read(), &monitor.node_info);
    let started = monitor.started_at.duration_since(UNIX_EPOCH);
    page.counter("process_cpu_seconds", "CPU time of all its threads").set(usage.cpu);
    page.gauge("process_resident_memory_bytes", "Resident memory").set(usage.resident_bytes);
    page.gauge("process_open_fds", "Open files and sockets").set(usage.open_files);
    page.gauge("process_max_fds", "The limit on open files and sockets")
        .set(node_info.open_files_limit);
    let help = "When it started, in Unix time";
    page.gauge("process_start_time_seconds", help).set(started.unwrap_or_default());
    page.gauge("memory_budget_bytes", "The budget for buffers and cache")
        .set(node_info.memory as u64);
    page.gauge("build_info", "Always 1").add(&[("version", env!("CARGO_PKG_VERSION"))], 1);
}

fn io(page: &mut MetricsPage, monitor: &Monitor) {
    for (backend, threads) in monitor.node_info.backends {
        let help = "Threads whose I/O goes through the back end `uring`, or `portable`";
        page.gauge("io_threads", help).add(&[("backend", &backend.to_string())], threads as u64);
    }
    for dir in &monitor.node_info.data_dirs {
        let help = "1 if the data directory has direct I/O, and 0 if it has buffered I/O";
        let labels = [("directory", &*dir.path.to_string_lossy())];
        page.gauge("disk_direct_io", help).add(&labels, u64::from(dir.missing_feature.is_none()));
    }
}

fn certificates(page: &mut MetricsPage, monitor: &Monitor) {
    for (port, seconds) in monitor.node_info.certificates.seconds_to_expiry() {
        let help = "Time until a certificate in the chain of a listener, of `peer` or of `http` expires; negative after that";
        let family = page.gauge("certificate_expiry_seconds", help);
        family.add(&[("port", port)], Value::Signed(seconds));
    }
}

fn latencies(page: &mut MetricsPage, stats: &StatsSnapshot) {
    let mut requests = BTreeMap::<_, Histogram>::new();
    let mut operations = BTreeMap::<_, Histogram>::new();
    for shard in &stats.shards {
        for (api, times) in &shard.requests {
            *requests.entry(format!("{api:?}")).or_default() += times;
        }
        for (operation, times) in &shard.disk {
            *operations.entry(*operation).or_default() += times;
        }
    }
    for (api, times) in requests {
        let help =
            "Histogram of the time from starting on a request to having its reply, waits included";
        page.histogram("request_duration_seconds", help).add(&[("api", &api)], times);
    }
    for (operation, times) in operations {
        let help = "Histogram of the time that the disk took; most writes include their flush, and reads their wait for a turn";
        page.histogram("disk_duration_seconds", help).add(&[("operation", operation)], times);
    }
}

fn disk(page: &mut MetricsPage, stats: &StatsSnapshot) {
    for disk in &stats.disks {
        let labels = [("directory", &*disk.path.to_string_lossy())];
        let help = "1 unless the data directory has failed or could not be opened";
        page.gauge("disk_online", help).add(&labels, u64::from(disk.is_online));
        if let Some(space) = disk.space {
            let help = "The size of the data directory's file system";
            page.gauge("disk_size_bytes", help).add(&labels, space.total);
            let help = "What is free of the data directory's file system";
            page.gauge("disk_available_bytes", help).add(&labels, space.available);
        }
    }
}

fn topics(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    let named = |(id, totals)| Some((&*stats.image.topic(id)?.name, totals));
    let mut all: Vec<_> = topic_totals(stats).into_iter().filter_map(named).collect();
    all.retain(|(name, _)| viewer.sees_topic(name));
    all.sort_by_key(|&(name, totals)| (Reverse(totals.bytes), name));
    let help = "Topics with no series, as only the 1,000 largest have them";
    page.gauge("topics_omitted", help).set(all.len().saturating_sub(MAX_TOPICS) as u64);
    for (name, totals) in all.into_iter().take(MAX_TOPICS) {
        let (labels, traffic) = (&[("topic", name)], totals.traffic);
        page.counter("topic_produced_records", "Records appended as leader")
            .add(labels, traffic.produced_records);
        let help = "Bytes of batches appended as leader";
        page.counter("topic_produced_bytes", help).add(labels, traffic.produced_bytes);
        page.counter("topic_fetched_bytes", "Bytes of batches read for consumers")
            .add(labels, traffic.fetched_bytes);
        page.gauge("topic_log_bytes", "Bytes in the node's replicas").add(labels, totals.bytes);
    }
}
