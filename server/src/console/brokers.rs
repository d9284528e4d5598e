//! `/api/cluster` and `/api/brokers/ID`.

use std::collections::BTreeMap;

use futures::future::join;
use serde_json::{Value, json};
use skidway_metadata::{Broker, BrokerState};
use skidway_records::NodeId;
use skidway_report::configs::ConfigsQuery;
use skidway_report::node::{LoadQuery, LoadReport, ShardLoad};
use skidway_report::quorum::VotersQuery;
use skidway_security::acl::Operation::{Describe, DescribeConfigs};

use super::condition::{Condition, partition_row};
use super::error::part;
use super::reports::{Answer, rate, sum_of};
use super::{ApiCall, ApiError};

/// The most partitions that the overview names as troubled, and as moving.
const LISTED: usize = 10;
const LISTED_OF_TOPIC: usize = 3;

type Counter = fn(&ShardLoad) -> u64;

const RATES: [(&str, Counter); 4] = [
    ("request_rate", |it| it.requests),
    ("records_in_rate", |it| it.produced_records),
    ("bytes_in_rate", |it| it.produced_bytes),
    ("bytes_out_rate", |it| it.fetched_bytes),
];

pub(super) async fn cluster(call: &ApiCall<'_>) -> Value {
    let (image, health) = (&call.image, call.node.health());
    let (controller, voters) = call.node.quorum();
    let allowed = call.require_on_cluster(Describe);
    let loads = call.ask(call.all_brokers().filter(|_| allowed.is_ok()), LoadQuery {});
    // Without a controller the broker would only wait for one.
    let asked = call.any_broker().filter(|_| allowed.is_ok() && controller.is_some());
    let (loads, progress) = join(loads, call.ask(asked, VotersQuery {})).await;
    let progress = progress.only().unwrap_or_default();
    let voter =
        |id: &NodeId| json!({ "id": id.0, "progress": progress.iter().find(|it| it.id == id.0) });
    let broker = |it: &Broker| broker_row(call, it, loads.given.get(&it.id));
    json!({
        "node": call.node_id.0,
        "version": env!("CARGO_PKG_VERSION"),
        "live": health.live,
        "waiting_for": health.ready.err().map(|reason| reason.to_string()),
        "user": call.user.has_login.then(|| call.user.caller.principal.as_str()),
        "admission": call.require_admission().err().map(|it| it.to_json()),
        "id": image.cluster_id().map(|id| id.to_string()),
        "controller": controller.map(|id| id.0),
        "voters": part(allowed.clone().map(|()| voters.iter().map(voter).collect())),
        "brokers": Vec::from_iter(image.brokers().map(broker)),
        "partitions": partitions(call, allowed.is_ok()),
        "silent": loads.silent(),
    })
}

/// Counts the partitions that the user may describe, and names the first that need attention.
fn partitions(call: &ApiCall<'_>, sees_moves: bool) -> Value {
    let (mut counts, mut topics) = (BTreeMap::<Condition, usize>::new(), 0);
    let (mut troubled, mut moves, mut moving) = (Vec::new(), Vec::new(), 0);
    for topic in call.image.topics().filter(|it| call.user.viewer.sees_topic(&it.name)) {
        topics += 1;
        let mut of_topic = BTreeMap::<Condition, usize>::new();
        for (id, partition) in topic.iter() {
            let condition = Condition::of(partition);
            *counts.entry(condition).or_default() += 1;
            if condition < Condition::Moving {
                let count = of_topic.entry(condition).or_default();
                *count += 1;
                troubled.extend(
                    (*count <= LISTED_OF_TOPIC).then_some((condition, topic, id, partition)),
                );
            }
            if sees_moves && partition.is_reassigning() {
                moving += 1;
                moves.extend((moving <= LISTED).then(|| partition_row(topic, id.index, partition)));
            }
        }
    }
    troubled.sort_by_key(|&(condition, topic, ..)| (condition, topic.is_internal()));
    let troubled =
        troubled.iter().take(LISTED).map(|(_, topic, id, it)| partition_row(topic, id.index, it));
    let count = |condition| counts.get(&condition).copied().unwrap_or(0);
    json!({
        "topics": topics,
        "total": counts.values().sum::<usize>(),
        "offline": count(Condition::Offline),
        "below_min_isr": count(Condition::BelowMinIsr),
        "under_replicated": count(Condition::UnderReplicated),
        "troubled": Vec::from_iter(troubled),
        "moving": moving,
        "moves": moves,
    })
}

fn broker_row(call: &ApiCall<'_>, broker: &Broker, load: Option<&Answer<LoadReport>>) -> Value {
    let (profile, assigned) = (&broker.profile, call.image.load(broker.id));
    let listeners = profile.listeners.iter().map(|(name, it)| (name, it.to_string()));
    json!({
        "id": broker.id.0,
        "state": match broker.state {
            BrokerState::Active => "active",
            BrokerState::Fenced => "fenced",
            BrokerState::ShuttingDown => "stopping",
        },
        "is_cordoned": call.image.is_cordoned(broker.id),
        "listeners": BTreeMap::from_iter(listeners),
        "rack": profile.rack,
        "release": profile.known_release(),
        "replicas": assigned.replicas,
        "leaders": assigned.leaders,
        "out_of_sync": assigned.out_of_sync,
        "load": load.map(totals),
    })
}

fn shard_rate(load: &Answer<LoadReport>, shard: usize, counter: Counter) -> Option<f64> {
    let reading = |it: &LoadReport| Some((it.time, counter(it.shards.get(shard)?)));
    rate(reading(load.earlier.as_ref()?)?, reading(&load.report)?)
}

fn totals(load: &Answer<LoadReport>) -> Value {
    let shards = &load.report.shards;
    let sum = |gauge: Counter| shards.iter().map(gauge).sum::<u64>();
    let mut totals = json!({
        "shards": shards.len(),
        "cpu_percent": sum(|it| it.cpu_percent).checked_div(shards.len() as u64),
        "connections": sum(|it| it.connections),
        "log_bytes": sum(|it| it.log_bytes),
        "damaged_partitions": sum(|it| it.damaged_partitions),
        "diverged_partitions": sum(|it| it.diverged_partitions),
        "is_disk_full": sum(|it| it.disk_full) > 0,
        "disk_moves": load.report.disk_moves,
        "disks": load.report.disks,
    });
    for (name, counter) in RATES {
        totals[name] = sum_of((0..shards.len()).map(|it| shard_rate(load, it, counter))).into();
    }
    totals
}

fn shard_rows(load: &Answer<LoadReport>) -> Value {
    let row = |(index, shard)| {
        let mut row = json!(shard);
        for (name, counter) in RATES {
            row[name] = shard_rate(load, index, counter).into();
        }
        row
    };
    load.report.shards.iter().enumerate().map(row).collect()
}

pub(super) async fn one(call: &ApiCall<'_>, id: &str) -> Result<Value, ApiError> {
    call.require_on_cluster(Describe)?;
    let broker = id.parse().ok().and_then(|id| call.image.broker(NodeId(id)));
    let broker = broker.ok_or_else(|| ApiError::NotFound("there is no such broker".into()))?;
    let configs = async {
        call.require_admission()?;
        call.require_on_cluster(DescribeConfigs)?;
        Ok(json!(*call.ask([broker.id], ConfigsQuery { topic: None }).await.only()?))
    };
    let (loads, configs) = join(call.ask([broker.id], LoadQuery {}), configs).await;
    let load = loads.given.get(&broker.id);
    let mut row = broker_row(call, broker, load);
    row["shards"] = load.map_or(json!([]), shard_rows);
    row["configs"] = part(configs);
    row["silent"] = loads.silent();
    Ok(row)
}
