//! What scrapes and the console cost a node with many clients, partitions and groups.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{ApiVersionsRequest, GroupId, OffsetCommitRequest};
use skidway_test_kit::client::{Connection, Topic, check, encode_request_from, retry};
use skidway_test_kit::http;
use skidway_test_kit::system::interrupt;

use super::Tier;
use super::backlog::BYSTANDER;
use super::benchmark::order;
use super::footprint::writer_of_all;
use super::throughput::BULK;
use super::trial::Trial;
use crate::load::milliseconds_at;
use crate::report::Metric;
use crate::report::Target::AtMost;
use crate::system::usage;

const CASE: &str = "10,000 clients and 10,000 partitions";

const CLIENTS: usize = 10_000;
/// What the node needs for itself and for the producers.
const OTHER_FILES: usize = 150;
const PARTITIONS: i32 = 10_000;
/// The first has offsets in every partition, and each of the others in ten.
const GROUPS: i32 = 1000;

/// Between two requests. Each page is then asked for every few seconds, which is too seldom for
/// the node to answer from what it has kept.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    const TIME: Metric = Metric::new("ms to answer", &[AtMost(1000.0)]);
    const QUIET: Metric = Metric::new("produce p99 with nobody watching, ms", &[]);
    const WATCHED: Metric = Metric::new("produce p99 meanwhile, ms", &[]);
    const GROWTH: Metric = Metric::new("p99 meanwhile against nobody watching", &[AtMost(1.2)]);
    // A node leaves half of its files to logs.
    let room = (usage::raise_open_files_limit()? as usize / 2).saturating_sub(OTHER_FILES);
    if room < CLIENTS {
        trial.note(CASE, &format!("`ulimit -Hn` lets only {room} of the clients stay connected"));
    }
    let (mut writer, once_each) = writer_of_all(trial, PARTITIONS)?;
    writer.run(once_each)?;
    let large = writer.topic().clone();
    drop(writer);
    commit_offsets(trial, &large)?;
    let topic = trial.topic_in(Tier::Cached, BULK.partitions);
    let mut bystander = trial.generator(topic, BYSTANDER)?;
    trial.warm(|limit| bystander.run(limit))?;
    let clients = connect_clients(trial.cluster.addresses[0], room)?;
    let (port, paths) = (trial.cluster.nodes[0].http_address(), paths(&large));

    for round in 0..trial.options.repeats {
        let mut p99 = [0.0; 2];
        for index in order(round, 2) {
            let (outcome, ()) = bystander.run_during(|| {
                for path in &paths {
                    if index == 1 {
                        trial.record(&format!("GET {path}"), TIME, milliseconds_for(port, path)?);
                    }
                    interrupt::sleep(PAUSE)?;
                }
                Ok(())
            })?;
            p99[index] = milliseconds_at(&outcome.latency, 0.99);
        }
        trial.record(CASE, QUIET, p99[0]);
        trial.record(CASE, WATCHED, p99[1]);
        trial.record(CASE, GROWTH, p99[1] / p99[0]);
    }
    drop(clients);
    bystander.verify()
}

fn paths(large: &Topic) -> [String; 10] {
    let topic = &large.name;
    [
        "/metrics".into(),
        "/api/cluster".into(),
        "/api/brokers/1".into(),
        "/api/topics".into(),
        format!("/api/topic?name={topic}"),
        format!("/api/records?topic={topic}&partition=0&offset=0"),
        "/api/groups".into(),
        "/api/group?id=group-0".into(),
        "/api/clients".into(),
        "/api/events".into(),
    ]
}

fn milliseconds_for(port: SocketAddr, path: &str) -> Result<f64> {
    let start = Instant::now();
    let (status, body) = http::get(port, path)?;
    ensure!(status == 200, "{path} got {status}: {body}");
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// Each has a client id of its own. The last `kept` stay connected.
fn connect_clients(address: SocketAddr, kept: usize) -> Result<Vec<Connection>> {
    let connect = |number| {
        let mut connection = Connection::open(address)?;
        let id = format!("client-{number}").into();
        connection.send_bytes(&encode_request_from(id, 0, 0, &ApiVersionsRequest::default())?)?;
        connection.expect_frame().with_context(|| format!("client {number}"))?;
        Ok(connection)
    };
    let first_kept = CLIENTS.saturating_sub(kept);
    (0..first_kept).try_for_each(|number| connect(number).map(drop))?;
    (first_kept..CLIENTS).map(connect).collect()
}

fn commit_offsets(trial: &Trial<'_>, topic: &Topic) -> Result<()> {
    let mut connection = Connection::open(trial.cluster.addresses[0])?;
    for group in 0..GROUPS {
        let indexes = if group == 0 { 0..PARTITIONS } else { group * 10..group * 10 + 10 };
        let partition = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
        let commits = OffsetCommitRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(indexes.map(partition).collect());
        let name = format!("group-{group}");
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(name.clone().into()))
            .with_topics(vec![commits]);
        retry(|| {
            trial.admin.coordinator(&name)?;
            let topics = connection.call(8, &request)?.topics;
            topics.iter().flat_map(|it| &it.partitions).try_for_each(|it| check(it.error_code))
        })?;
    }
    Ok(())
}
