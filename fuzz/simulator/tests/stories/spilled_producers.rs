//! More idempotent producers than a shard keeps in memory.

use std::time::Duration;

use futures::future::join_all;
use skidway_records::Producer;
use skidway_simulator::{Cluster, NodeSpec, Offset};

use crate::{ORDERS, orders, send_sequence, trio_with, with_orders};

/// Sixty producers, of which number `n` has written offset `n`.
fn many_producers(cluster: &Cluster) -> Vec<Producer> {
    let (sim, leader) = (cluster.sim(), cluster.leader_of(ORDERS));
    let one = |_| {
        let producer = sim.block_on(cluster.client().new_producer(leader)).unwrap();
        sim.block_on(send_sequence(cluster, leader, (producer, 0))).unwrap();
        producer
    };
    let producers = (0..60).map(one).collect();
    cluster.run_for(Duration::from_secs(2));
    assert!(cluster.counts().get("producers_spilled") >= 40);
    producers
}

/// All retry at once, and none needs a second try.
#[track_caller]
fn assert_retries_are_known(cluster: &Cluster, producers: &[Producer]) {
    let leader = cluster.leader_of(ORDERS);
    let retries = producers.iter().map(|&it| send_sequence(cluster, leader, (it, 0)));
    let offsets = cluster.block_on(join_all(retries));
    let offsets = Vec::from_iter(offsets.into_iter().map(Result::unwrap));
    assert_eq!(offsets, Vec::from_iter((0..60).map(Offset)));
}

#[test]
fn a_retry_gets_its_offset_from_the_leader_from_its_successor_and_after_a_restart() {
    let mut cluster = with_orders(3);
    let producers = many_producers(&cluster);
    assert_retries_are_known(&cluster, &producers);

    let first = cluster.leader_of(ORDERS);
    cluster.crash(first);
    cluster.settle();
    assert_retries_are_known(&cluster, &producers);

    cluster.running_brokers().into_iter().for_each(|node| cluster.lose_power(node));
    cluster.ids().into_iter().for_each(|node| cluster.restart(node));
    cluster.settle();
    assert_retries_are_known(&cluster, &producers);
    let next = send_sequence(&cluster, cluster.leader_of(ORDERS), (producers[0], 1));
    assert_eq!(cluster.block_on(next).unwrap(), Offset(60));
}

#[test]
fn a_replica_that_never_saw_the_batches_knows_their_retries() {
    let node = |spec: NodeSpec| spec.set("log.retention.check.interval.ms", 500);
    let mut cluster = trio_with(node, orders().config("retention.ms", 1000));
    let replicas = cluster.partition(ORDERS).replicas;
    cluster.shut_down(replicas[1]);
    let producers = many_producers(&cluster);
    cluster.run_for(Duration::from_secs(10));
    assert_eq!(cluster.log_at(replicas[0], ORDERS).unwrap().start, Offset(60));

    cluster.restart(replicas[1]);
    cluster.settle();
    cluster.shut_down(replicas[0]);
    cluster.settle();
    assert_eq!(cluster.leader_of(ORDERS), replicas[1]);
    assert_retries_are_known(&cluster, &producers);
}
