//! More idempotent producers than a shard keeps in memory.

use std::time::Duration;

use futures::future::join_all;
use skidway_records::{Producer, Sequence};
use skidway_simulator::{Acks, ClientError, Cluster, NewTopic, NodeId, NodeSpec, Offset};

use crate::{ORDERS, batch_of};

async fn send(
    cluster: &Cluster,
    node: NodeId,
    producer: Producer,
    sequence: i32,
) -> Result<Offset, ClientError> {
    let batch = batch_of(10).producer(producer, Sequence(sequence)).finish();
    cluster.client().produce(node, ORDERS, &batch, Acks::All).await
}

/// Sixty producers, of which number `n` has written offset `n`.
fn crowd(cluster: &Cluster) -> Vec<Producer> {
    let (sim, leader) = (cluster.sim(), cluster.leader_of(ORDERS));
    let one = |_| {
        let producer = sim.block_on(cluster.client().new_producer(leader)).unwrap();
        sim.block_on(send(cluster, leader, producer, 0)).unwrap();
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
    let retries = producers.iter().map(|&it| send(cluster, leader, it, 0));
    let offsets = cluster.block_on(join_all(retries));
    let offsets = Vec::from_iter(offsets.into_iter().map(Result::unwrap));
    assert_eq!(offsets, Vec::from_iter((0..60).map(Offset)));
}

#[test]
fn a_retry_gets_its_offset_from_the_leader_from_its_successor_and_after_a_restart() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(NewTopic::named("orders"));
    let producers = crowd(&cluster);
    assert_retries_are_known(&cluster, &producers);

    let first = cluster.leader_of(ORDERS);
    cluster.crash(first);
    cluster.settle();
    assert_retries_are_known(&cluster, &producers);

    cluster.running_brokers().into_iter().for_each(|node| cluster.lose_power(node));
    cluster.ids().into_iter().for_each(|node| cluster.restart(node));
    cluster.settle();
    assert_retries_are_known(&cluster, &producers);
    let next = send(&cluster, cluster.leader_of(ORDERS), producers[0], 1);
    assert_eq!(cluster.block_on(next).unwrap(), Offset(60));
}

#[test]
fn a_replica_that_never_saw_the_batches_knows_their_retries() {
    let node = |id| NodeSpec::member(id, &[1, 2, 3]).set("log.retention.check.interval.ms", 500);
    let orders = NewTopic::named("orders").config("retention.ms", 1000);
    let mut cluster = Cluster::with_nodes([1, 2, 3].map(node), 7).with_topic(orders);
    let replicas = cluster.partition(ORDERS).replicas;
    cluster.shut_down(replicas[1]);
    let producers = crowd(&cluster);
    cluster.run_for(Duration::from_secs(10));
    assert_eq!(cluster.log_at(replicas[0], ORDERS).unwrap().start, Offset(60));

    cluster.restart(replicas[1]);
    cluster.settle();
    cluster.shut_down(replicas[0]);
    cluster.settle();
    assert_eq!(cluster.leader_of(ORDERS), replicas[1]);
    assert_retries_are_known(&cluster, &producers);
}
