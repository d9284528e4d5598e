//! A cluster that evens out its brokers by itself.

use std::time::Duration;

use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, NodeSpec};

use crate::{ONE, orders};

const SECOND: Duration = Duration::from_secs(1);

fn quick(id: i32, voters: &[i32]) -> NodeSpec {
    let spec = NodeSpec::member(id, voters).set("balancer.delay.ms", 1000);
    spec.set("balancer.interval.ms", 200)
}

fn holders(cluster: &Cluster, partitions: i32) -> Vec<Vec<NodeId>> {
    (0..partitions).map(|index| cluster.partition(("orders", index)).replicas).collect()
}

/// Broker 1 with two partitions of 400 KB, and broker 2, to which one has begun to move.
fn slow_move(topic: NewTopic) -> (Cluster, (&'static str, i32)) {
    let spec = |id| quick(id, &[1]).set("balancer.rate", 50_000);
    let mut cluster = Cluster::with_nodes([spec(1)], 7).with_topic(topic.partitions(2).replicas(1));
    for index in 0..40 {
        cluster.produce(("orders", index % 2), &"x".repeat(20_000), Acks::All).unwrap();
    }
    cluster.add(spec(2));
    let moving = || holders(&cluster, 2).iter().position(|it| it.len() == 2).ok_or(());
    let index = cluster.eventually(moving).unwrap();
    (cluster, ("orders", index as i32))
}

#[test]
fn a_new_broker_takes_its_share_with_the_default_settings_and_a_restart_moves_nothing() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders().partitions(8).replicas(3));
    for index in 0..8 {
        cluster.produce(("orders", index), "paid", Acks::All).unwrap();
    }
    cluster.add(NodeSpec::member(4, &[1, 2, 3]));
    cluster.run_for(SECOND * 55);
    assert_eq!(cluster.counts().get("balancer_moves"), 0);
    cluster.run_for(SECOND * 55);
    let balanced = holders(&cluster, 8);
    for node in cluster.ids() {
        assert_eq!(balanced.iter().filter(|it| it.contains(&node)).count(), 6, "{balanced:?}");
        assert_eq!(cluster.node(node).metric("leaders"), 2, "{balanced:?}");
    }
    assert!((0..8).all(|index| cluster.read_all(("orders", index)) == ["paid"]));

    cluster.shut_down(cluster.quorum().0);
    cluster.run_for(SECOND * 5);
    cluster.ids().into_iter().for_each(|node| cluster.restart(node));
    cluster.run_for(SECOND * 75);
    assert_eq!(holders(&cluster, 8), balanced);
}

#[test]
fn a_move_is_throttled_but_ends_although_the_partition_is_written_faster() {
    let (cluster, partition) = slow_move(orders());
    let (start, mut acknowledged) = (cluster.sim().elapsed(), 20);
    while cluster.partition(partition).replicas != [NodeId(2)] {
        assert!(cluster.sim().elapsed() - start < SECOND * 20, "the move does not end");
        // Four times the rate.
        let sent = cluster.produce(partition, &"y".repeat(20_000), Acks::Leader);
        acknowledged += usize::from(sent.is_ok());
        cluster.run_for(SECOND / 10);
    }
    assert!(cluster.sim().elapsed() - start > SECOND * 4);
    cluster.settle();
    assert!(cluster.read_all(partition).len() >= acknowledged);
}

#[test]
fn an_only_replica_that_is_moving_acknowledges_nothing_that_the_new_one_lacks() {
    // With write caching, both replicas stay in sync for a while before the old one goes.
    let (cluster, partition) = slow_move(orders().config("write.caching", true));
    let in_sync = || (cluster.partition(partition).isr.len() == 2).then_some(()).ok_or(());
    cluster.eventually(in_sync).unwrap();
    cluster.machine(NodeId(2)).pause();
    let start = cluster.sim().elapsed();
    let offset = cluster.produce_at(ONE, partition, "paid", Acks::Leader);
    assert!(cluster.sim().elapsed() - start > SECOND, "it did not wait: {offset:?}");
}

#[test]
fn a_move_whose_target_dies_is_given_up_and_made_once_it_is_back() {
    let (mut cluster, partition) = slow_move(orders());
    cluster.lose_power(NodeId(2));
    cluster.run_for(SECOND * 4);
    assert_eq!(cluster.partition(partition).replicas, [ONE]);
    assert_eq!(cluster.counts().get("balancer_abandoned_moves"), 1);
    cluster.restart(NodeId(2));
    cluster.run_for(SECOND * 15);
    assert_eq!(cluster.node(NodeId(2)).metric("leaders"), 1);
}

#[test]
fn a_broker_whose_disk_is_filling_sheds_its_data_and_gets_none_back() {
    let nodes = [1, 2].map(|id| quick(id, &[1]).set("balancer.disk.limit.percent", 40));
    let cluster = Cluster::with_nodes(nodes, 7).with_topic(orders().partitions(4).replicas(1));
    let value = "x".repeat(20_000);
    for index in 0..4 {
        cluster.produce(("orders", index), &value, Acks::All).unwrap();
    }
    let disk = cluster.machine(NodeId(2)).disk();
    disk.set_capacity(Some(disk.used() * 2));
    cluster.run_for(SECOND * 10);
    assert_eq!(holders(&cluster, 4), [[ONE]; 4]);
    assert_eq!(cluster.counts().get("balancer_moves"), 2);
    assert!((0..4).all(|index| cluster.read_all(("orders", index)) == [value.as_str()]));
}

#[test]
fn two_busy_partitions_on_one_broker_are_parted() {
    let nodes = [1, 2].map(|id| quick(id, &[1]));
    let cluster = Cluster::with_nodes(nodes, 7).with_topic(orders().partitions(4).replicas(1));
    let busy = Vec::from_iter((0..4).filter(|&it| cluster.leader_of(("orders", it)) == ONE));
    let value = "x".repeat(100_000);
    for _ in 0..30 {
        busy.iter().for_each(|&it| drop(cluster.produce(("orders", it), &value, Acks::All)));
        cluster.run_for(SECOND / 10);
    }
    cluster.run_for(SECOND * 3);
    assert_ne!(cluster.leader_of(("orders", busy[0])), cluster.leader_of(("orders", busy[1])));
}

#[test]
fn a_replica_that_is_pinned_to_a_disk_stays_on_its_broker_until_it_is_unpinned() {
    let first = quick(1, &[1]).set("log.dirs", format!("{},/second", NodeSpec::DATA_DIR));
    let mut cluster =
        Cluster::with_nodes([first], 7).with_topic(orders().partitions(2).replicas(1));
    let place = |cluster: &Cluster, index, path| {
        let request = cluster.client().move_to_directory(ONE, ("orders", index), path);
        assert_eq!(cluster.block_on(request).unwrap(), 0);
    };
    (0..2).for_each(|index| place(&cluster, index, "/second"));
    cluster.add(quick(2, &[1]));
    cluster.run_for(SECOND * 10);
    assert_eq!(holders(&cluster, 2), [[ONE]; 2]);
    place(&cluster, 1, "any");
    cluster.run_for(SECOND * 10);
    assert_eq!(holders(&cluster, 2), [[ONE], [NodeId(2)]]);
}
