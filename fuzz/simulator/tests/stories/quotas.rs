//! Clients that write and read faster than their quotas allow.

use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::messages::AlterClientQuotasRequest;
use skidway_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use skidway_simulator::{Cluster, NodeId};

use crate::raw_client::{RawClient, fetch, produce};
use crate::{ONE, batch_of, with_orders};

const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";

pub(crate) type Entity = (&'static str, Option<&'static str>);
const EACH_CLIENT: Entity = ("client-id", None);
pub(crate) const APP: Entity = ("client-id", Some("app"));
const EVERYBODY: Entity = ("user", Some("ANONYMOUS"));

pub(crate) fn set(
    cluster: &Cluster,
    via: NodeId,
    (kind, name): Entity,
    key: &'static str,
    rate: Option<f64>,
) {
    let entity = EntityData::default().with_entity_type(kind.into());
    let op = OpData::default().with_key(key.into());
    let op = op.with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default()
        .with_entity(vec![entity.with_entity_name(name.map(Into::into))])
        .with_ops(vec![op]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let reply = cluster.call(via, 1, &request).unwrap();
    assert_eq!(reply.entries[0].error_code, 0, "{reply:?}");
}

/// Has a connection for each of the `ids`, which are dealt out to both shards, send requests of
/// 10 kB without heeding a throttle time. Gives the whole seconds that each took for `requests`.
fn seconds_to_write(cluster: &Cluster, ids: &[&str], requests: usize) -> Vec<u64> {
    let clients = Vec::from_iter(ids.iter().map(|id| RawClient::connect(cluster, ONE, id)));
    let (host, request) = (cluster.client().host(), &produce(9880));
    let start = host.now();
    let write = |mut client: RawClient| async move {
        for _ in 0..requests {
            let reply = client.call(9, request).await.unwrap();
            assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
        }
        (host.now() - start).as_secs_f64().round() as u64
    };
    cluster.block_on(join_all(clients.into_iter().map(write)))
}

#[test]
fn connections_on_different_shards_share_their_client_ids_quota() {
    let cluster = with_orders(1);
    set(&cluster, ONE, EACH_CLIENT, PRODUCE, Some(10_000.0));
    // The first ten seconds of the quota are a free burst, and the last request is not waited for.
    let seconds = seconds_to_write(&cluster, &["app", "app", "other"], 20);
    assert!(matches!(seconds[..], [27..=29, 27..=29, 9]), "{seconds:?}");
    assert_ne!(cluster.counts().get("throttled_requests"), 0);
}

#[test]
fn a_users_quota_binds_whatever_the_client_id_and_leaves_the_other_flow_alone() {
    let cluster = with_orders(1);
    set(&cluster, ONE, EVERYBODY, FETCH, Some(1.0));
    assert_eq!(seconds_to_write(&cluster, &["a", "b"], 20), [0, 0]);
    set(&cluster, ONE, APP, PRODUCE, Some(1e9));
    set(&cluster, ONE, EVERYBODY, PRODUCE, Some(10_000.0));
    let seconds = seconds_to_write(&cluster, &["app", "other"], 20);
    // The quota fixes when the last one ends. The other ends sooner by its lead in the free part.
    let is_bound = matches!(seconds[..], [28..=29, 25..=29] | [25..=29, 28..=29]);
    assert!(is_bound, "{seconds:?}");
}

#[test]
fn a_muted_client_is_told_for_how_long_and_is_heard_again_once_its_quota_is_lifted() {
    let cluster = with_orders(1);
    let (sim, host) = (cluster.sim(), cluster.client().host());
    set(&cluster, ONE, APP, PRODUCE, Some(100.0));
    let mut client = RawClient::connect(&cluster, ONE, "app");
    let request = produce(30_000);
    let size = client.frame(9, &request).len() as i32 - 4;
    let reply = sim.block_on(client.call(9, &request)).unwrap();
    assert!((size * 10 - 10_000 - reply.throttle_time_ms).abs() <= 1);

    let mut next = Box::pin(client.call(9, &request));
    let mut heard_within =
        |seconds| sim.block_on(host.within(Duration::from_secs(seconds), &mut next));
    assert!(heard_within(20).is_none());
    set(&cluster, ONE, EACH_CLIENT, PRODUCE, Some(1e9));
    assert!(heard_within(20).is_none());
    set(&cluster, ONE, APP, PRODUCE, None);
    assert_eq!(heard_within(1).unwrap().unwrap().throttle_time_ms, 0);
}

#[test]
fn a_consumer_reads_at_its_rate_and_gains_nothing_by_connecting_again() {
    let cluster = with_orders(1);
    let (sim, host) = (cluster.sim(), cluster.client().host());
    seconds_to_write(&cluster, &["writer"], 60);
    let batch = batch_of(9880).size();
    set(&cluster, ONE, APP, FETCH, Some(2.0 * batch as f64));
    let read = |client: &mut RawClient, offset| {
        let reply = sim.block_on(client.call(12, &fetch(offset))).unwrap();
        let records = reply.responses[0].partitions[0].records.as_ref().unwrap();
        (records.len() / batch, reply.throttle_time_ms)
    };

    let (mut client, start, mut offset) = (RawClient::connect(&cluster, ONE, "app"), host.now(), 0);
    let mut paid_for = 0;
    while offset < 60 {
        paid_for = offset;
        let (batches, _) = read(&mut client, offset);
        assert!((1..=2).contains(&batches), "{batches} in one fetch");
        offset += batches as i64;
    }
    // The first ten seconds of the quota are a free burst, and the last fetch is not waited for.
    let (took, due) = ((host.now() - start).as_secs_f64(), paid_for as f64 / 2.0 - 10.0);
    assert!((took - due).abs() < 0.1, "{took} s, not {due}");

    let mut another = RawClient::connect(&cluster, ONE, "app");
    assert!(matches!(read(&mut another, 0), (0, 1..=1000)));
    assert!(matches!(read(&mut another, 0), (1..=2, 1..)));
}

#[test]
fn a_quota_set_through_one_broker_binds_another_and_outlives_a_restart() {
    let mut cluster = with_orders(3);
    let leader = cluster.leader_of(crate::ORDERS);
    let other = cluster.others(leader)[0];
    set(&cluster, other, APP, PRODUCE, Some(100.0));
    for id in cluster.ids() {
        cluster.restart(id);
    }
    cluster.settle();
    for id in cluster.ids() {
        let mut client = RawClient::connect(&cluster, id, "app");
        let reply = cluster.block_on(client.call(9, &produce(2000)));
        assert!(reply.unwrap().throttle_time_ms > 10_000);
    }
}
