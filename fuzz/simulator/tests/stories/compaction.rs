//! Compaction while a replica is away for longer than a tombstone lives, or while a log is read.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use skidway_records::{BatchBuilder, Codecs, Offset, Timestamp};
use skidway_simulator::{Acks, Client, Cluster, NodeId, NodeSpec};

use crate::{ORDERS, orders, trio_with};

fn put(cluster: &Cluster, key: &str, value: Option<&[u8]>) {
    let client = cluster.client();
    let now = Timestamp(client.host().clock.unix_millis());
    let mut batch = BatchBuilder::new();
    batch.push(now, Some(key.as_bytes()), value, &[]);
    let batch = batch.finish();
    let sent = client.produce(cluster.leader_of(ORDERS), ORDERS, &batch, Acks::All);
    cluster.block_on(sent).unwrap();
}

/// Seals the segment that holds what came before, so that it can be compacted.
fn roll(cluster: &Cluster) {
    for _ in 0..2 {
        put(cluster, "filler", Some(&[0; 20_000]));
    }
}

fn keys_at(cluster: &Cluster, node: NodeId) -> BTreeSet<String> {
    let (mut keys, mut codecs) = (BTreeSet::new(), Codecs::default());
    for batch in cluster.log_at(node, ORDERS).unwrap().batches {
        let records = batch.records(&mut codecs).unwrap();
        let key = |key| String::from_utf8_lossy(key).into_owned();
        keys.extend(records.map(|record| key(record.unwrap().key.unwrap())));
    }
    keys
}

#[test]
fn a_replica_that_missed_a_tombstone_does_not_bring_its_key_back() {
    let orders = orders()
        .config("cleanup.policy", "compact")
        .config("delete.retention.ms", 1000)
        .config("min.cleanable.dirty.ratio", 0.01);
    let mut cluster = trio_with(|spec| spec.set("log.cleaner.backoff.ms", 200), orders);
    put(&cluster, "kept", Some(b"paid"));
    put(&cluster, "deleted", Some(b"paid"));

    let away = cluster.partition(ORDERS).replicas[2];
    cluster.shut_down(away);
    put(&cluster, "deleted", None);
    roll(&cluster);
    cluster.run_for(Duration::from_secs(10));
    let remaining = BTreeSet::from(["filler", "kept"].map(String::from));
    assert_eq!(keys_at(&cluster, cluster.leader_of(ORDERS)), remaining);

    cluster.restart(away);
    cluster.settle();
    assert_eq!(keys_at(&cluster, away), remaining);
}

#[test]
fn a_log_that_is_compacted_between_two_fetches_is_read_without_overlap() {
    let node = NodeSpec::alone(1).set("log.cleaner.backoff.ms", 200);
    let orders = orders()
        .config("cleanup.policy", "compact")
        .config("min.compaction.lag.ms", 5000)
        .config("min.cleanable.dirty.ratio", 0.01);
    let cluster = Cluster::with_nodes([node], 7).with_topic(orders);
    (0..50).for_each(|_| roll(&cluster));

    let (sim, node) = (cluster.sim(), NodeId(1));
    let reader = Client::new(cluster.client().host().clone(), Duration::from_secs(60));
    let first = sim.block_on(reader.fetch(node, ORDERS, Offset(0))).unwrap();
    assert!((1..90).contains(&first.batches.len()));
    let mut read = pin!(reader.read_log(node, ORDERS, Offset(0)));
    assert!(sim.block_on(async { (&mut read).now_or_never().is_none() }));
    cluster.run_for(Duration::from_secs(20));

    let log = sim.block_on(read).unwrap();
    assert_eq!(log.batches[0].header().count(), 0);
    assert_eq!(Ok(log), cluster.log_at(node, ORDERS));
}
