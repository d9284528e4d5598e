//! Which shard has which replica under load, and what that costs.

use std::time::Duration;

use futures::future::join_all;
use skidway_simulator::{Acks, Cluster, NodeSpec};

use crate::moving::id_of;
use crate::{ONE, ORDERS, batch_of, orders, trio_with};

const SECOND: Duration = Duration::from_secs(1);

/// Gives each of the first `partitions` of `orders` five batches of `size` bytes a second.
fn produce_for(cluster: &Cluster, seconds: usize, partitions: i32, size: usize) {
    let (client, batch) = (cluster.client(), batch_of(size).finish());
    let leaders = Vec::from_iter((0..partitions).map(|it| (it, cluster.leader_of(("orders", it)))));
    let produce = async |&(index, leader)| {
        for _ in 0..5 * seconds {
            let next = client.host().sleep(SECOND / 5);
            client.produce(leader, ("orders", index), &batch, Acks::All).await.unwrap();
            next.await;
        }
    };
    cluster.block_on(join_all(leaders.iter().map(produce)));
}

/// The percentage of replicated bytes that crosses no shard, in two seconds of load.
fn percent_direct(cluster: &Cluster, partitions: i32) -> u64 {
    let counts =
        || ["replicated_in_bytes", "forwarded_replicated_bytes"].map(|it| cluster.counts().get(it));
    let before = counts();
    produce_for(cluster, 2, partitions, 100);
    let after = counts();
    100 - 100 * (after[1] - before[1]) / (after[0] - before[0])
}

#[test]
fn two_hot_partitions_do_not_stay_on_one_shard() {
    let cluster =
        Cluster::with_nodes([NodeSpec::alone(1).shards(4)], 7).with_topic(orders().partitions(2));
    let node = cluster.node(ONE);
    for index in 0..2 {
        node.handle().unwrap().move_replica(id_of(&cluster, ("orders", index)), 3);
    }
    produce_for(&cluster, 20, 2, 100);
    assert_eq!(node.metric_by_shard("partitions"), [0, 0, 0, 2], "the load is light");

    let before = node.metric("moved_replicas");
    produce_for(&cluster, 12, 2, 64 << 10);
    assert_eq!(node.metric_by_shard("partitions").into_iter().max(), Some(1));
    assert_eq!(node.metric("moved_replicas"), before + 1);
}

#[test]
fn equal_nodes_replicate_from_owner_to_owner_without_a_move() {
    let mut cluster = trio_with(|it| it.shards(8), orders().partitions(12));
    assert_eq!(percent_direct(&cluster, 12), 100);
    cluster.shut_down(ONE);
    cluster.settle();
    assert_eq!(percent_direct(&cluster, 12), 100);
    cluster.restart(ONE);
    cluster.settle();
    cluster.block_on(cluster.client().elect_preferred_leaders(ONE)).unwrap();
    cluster.settle();
    assert_eq!(percent_direct(&cluster, 12), 100);
    assert_eq!(cluster.counts().get("moved_replicas"), 0);
}

#[test]
fn busy_followers_go_to_their_leaders_connection_and_idle_ones_stay() {
    let cluster = trio_with(|it| it.shards(4), orders().partitions(8));
    for index in 0..8 {
        let (partition, shard) = (("orders", index), index as usize / 2);
        let leader = cluster.node(cluster.leader_of(partition));
        leader.handle().unwrap().move_replica(id_of(&cluster, partition), shard);
    }
    cluster.run_for(5 * SECOND);
    let leaders_moved = cluster.counts().get("moved_replicas");
    assert!((5..=8).contains(&leaders_moved));

    produce_for(&cluster, 3, 4, 100);
    assert_eq!(percent_direct(&cluster, 4), 100);
    assert!((2..=8).contains(&(cluster.counts().get("moved_replicas") - leaders_moved)));
    assert_eq!(cluster.counts().get("isr_changes"), 0);
}

#[test]
fn frames_for_a_slow_follower_stay_within_its_budget_for_replication() {
    let cluster = trio_with(|it| it.shards(1).memory(16 << 20), orders());
    let leader = cluster.leader_of(ORDERS);
    let slow = cluster.others(leader)[0];
    let budget = &cluster.node(slow).handle().unwrap().memory().replication;
    cluster.machine(slow).disk().stall(4 * SECOND);
    let (batch, mut peak) = (batch_of(256 << 10).finish(), 0);
    for _ in 0..48 {
        cluster.block_on(cluster.client().produce(leader, ORDERS, &batch, Acks::Leader)).unwrap();
        peak = peak.max(budget.used());
    }
    assert!((budget.limit()..=budget.limit() + (1280 << 10)).contains(&peak), "{peak}");

    cluster.run_for(5 * SECOND);
    assert_eq!(cluster.produce(ORDERS, "paid", Acks::All).unwrap().0, 48);
    assert_eq!(budget.used(), 0);
}

#[test]
fn gauges_follow_one_partition_among_many_idle_ones() {
    let cluster = Cluster::with_nodes([NodeSpec::alone(1).shards(1)], 7);
    let topic = cluster.create_topic(orders().partitions(1000)).unwrap();
    let gauge = |name| {
        cluster.run_for(SECOND / 2);
        cluster.node(ONE).metric(name)
    };
    assert_eq!([gauge("leaders"), gauge("log_bytes")], [1000, 0]);
    for (count, index) in (1..).zip([999, 0, 500, 250]) {
        let batch = batch_of(100).finish();
        cluster
            .block_on(cluster.client().produce(ONE, ("orders", index), &batch, Acks::All))
            .unwrap();
        assert_eq!(gauge("log_bytes"), count * batch.bytes().len() as u64);
    }
    cluster.block_on(cluster.client().delete_topic(ONE, topic)).unwrap();
    assert_eq!([gauge("partitions"), gauge("log_bytes")], [0, 0]);
}
