//! Brokers that go away, for a while or for good.

use std::time::Duration;

use skidway_simulator::{Acks, Cluster, NodeId, NodeSpec};

use crate::orders;

fn partitions() -> impl Iterator<Item = (&'static str, i32)> {
    (0..6).map(|index| ("orders", index))
}

fn produce_to_all(cluster: &Cluster, value: &str) {
    for partition in partitions() {
        cluster.produce(partition, value, Acks::All).unwrap();
    }
}

fn assert_every_replica_holds(cluster: &Cluster, replicas: usize, expected: &[&str]) {
    for partition in partitions() {
        let state = cluster.partition(partition);
        assert!(state.is_fully_replicated() && state.replicas.len() == replicas, "{state:?}");
        for node in state.replicas {
            let values = cluster.log_at(node, partition).unwrap().texts();
            assert_eq!(values, expected, "{partition:?} on node {node}");
        }
    }
}

#[test]
fn one_of_two_brokers_takes_everything_over_and_the_other_catches_up() {
    let controller = NodeSpec::member(3, &[3]).set("process.roles", "controller");
    let nodes = [NodeSpec::member(1, &[3]), NodeSpec::member(2, &[3]), controller];
    let mut cluster = Cluster::with_nodes(nodes, 7).with_topic(orders().partitions(6).replicas(2));
    produce_to_all(&cluster, "before");

    cluster.lose_power(NodeId(1));
    cluster.settle();
    assert!(partitions().all(|partition| cluster.leader_of(partition) == NodeId(2)));
    produce_to_all(&cluster, "meanwhile");

    cluster.restart(NodeId(1));
    cluster.settle();
    assert_every_replica_holds(&cluster, 2, &["before", "meanwhile"]);
}

#[test]
fn the_replicas_of_a_broker_gone_for_good_are_rebuilt_on_the_others() {
    let spec = |id| NodeSpec::member(id, &[1, 2, 3]).set("replica.heal.after.ms", 20_000);
    let mut cluster =
        Cluster::with_nodes((1..=4).map(spec), 7).with_topic(orders().partitions(6).replicas(3));
    produce_to_all(&cluster, "before");
    let is_missed =
        |cluster: &Cluster| partitions().any(|it| !cluster.partition(it).is_fully_replicated());

    cluster.lose_power(NodeId(2));
    cluster.run_for(Duration::from_secs(15));
    assert!(is_missed(&cluster), "it may yet come back");
    produce_to_all(&cluster, "meanwhile");

    cluster.run_for(Duration::from_secs(20));
    assert_every_replica_holds(&cluster, 3, &["before", "meanwhile"]);
    assert!(cluster.counts().get("heals") > 0);
}

#[test]
fn a_wiped_voter_rejoins_the_quorum_and_gets_its_replicas_again() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders().partitions(6));
    produce_to_all(&cluster, "before");

    // In the end no first disk is left, so each new one must have become a voter and a replica.
    for node in cluster.ids() {
        cluster.wipe(node);
        cluster.restart(node);
        cluster.settle();
        cluster.run_for(Duration::from_secs(3));
        assert_eq!(cluster.quorum().1, cluster.ids());
    }
    assert_every_replica_holds(&cluster, 3, &["before"]);
}
