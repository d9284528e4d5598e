//! Nodes that return with less than they acknowledged, and can't know it by themselves.

use std::time::Duration;

use skidway_records::Offset;
use skidway_sim::{DiskSnapshot, Outage};
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, NodeSpec};

use crate::administering::{TOPIC, alter_request};
use crate::{ONE, ORDERS};

const TWO: NodeId = NodeId(2);
const THREE: NodeId = NodeId(3);
/// Longer than any wait for a replica, and than the time between two generations.
const A_WHILE: Duration = Duration::from_secs(8);

/// Brokers 1 to 3 under a controller of their own, so that any of them can return alone.
fn with_controller_apart(orders: NewTopic) -> Cluster {
    crate::with_controllers(&[9], orders)
}

fn orders() -> NewTopic {
    crate::orders().replicas(3)
}

/// Gives a snapshot of the running `node` that has the record "before", and lacks "after".
fn snapshot_between_records(cluster: &Cluster, node: NodeId) -> DiskSnapshot {
    cluster.produce(ORDERS, "before", Acks::All).unwrap();
    let snapshot = cluster.machine(node).disk().snapshot();
    cluster.produce(ORDERS, "after", Acks::All).unwrap();
    snapshot
}

fn crash_brokers_and_restore(cluster: &mut Cluster, node: NodeId, snapshot: &DiskSnapshot) {
    [ONE, TWO, THREE].into_iter().for_each(|it| cluster.crash(it));
    cluster.machine(node).disk().restore(snapshot, NodeSpec::DATA_DIR);
}

fn assert_every_replica_has(cluster: &Cluster, values: &[&str]) {
    cluster.settle();
    assert_eq!(cluster.read_all(ORDERS), values);
    for node in cluster.partition(ORDERS).replicas {
        let has_all = || {
            let held = cluster.log_at(node, ORDERS).unwrap().texts();
            (held == values).then_some(()).ok_or(held)
        };
        cluster.eventually(has_all).unwrap();
    }
}

fn set_aside(cluster: &Cluster, node: NodeId) -> Vec<u8> {
    let disk = cluster.machine(node).disk();
    let files = disk.files().into_iter();
    let kept = files.filter(|(path, _)| path.starts_with("/data/set-aside"));
    kept.flat_map(|(path, _)| disk.read(path).unwrap()).collect()
}

fn holds(bytes: &[u8], value: &str) -> bool {
    bytes.windows(value.len()).any(|it| it == value.as_bytes())
}

#[test]
fn an_old_copy_loses_nothing_in_any_order_of_return() {
    for order in [[ONE, TWO, THREE], [TWO, ONE, THREE], [TWO, THREE, ONE]] {
        let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders());
        let snapshot = snapshot_between_records(&cluster, ONE);
        cluster.run_for(A_WHILE);
        crash_brokers_and_restore(&mut cluster, ONE, &snapshot);
        for node in order {
            cluster.restart(node);
            cluster.run_for(A_WHILE);
        }
        assert_every_replica_has(&cluster, &["before", "after"]);
    }
}

#[test]
fn an_old_copy_that_returns_alone_does_not_lead() {
    let mut cluster = with_controller_apart(orders());
    let leader = cluster.leader_of(ORDERS);
    let snapshot = snapshot_between_records(&cluster, leader);
    cluster.run_for(A_WHILE);
    crash_brokers_and_restore(&mut cluster, leader, &snapshot);
    cluster.run_for(A_WHILE);
    cluster.restart(leader);
    cluster.run_for(A_WHILE);
    assert_eq!(cluster.partition(ORDERS).leader, None);
    cluster.restart(if leader == ONE { TWO } else { ONE });
    assert_eq!(cluster.read(ORDERS, Offset(0)), "before");
    assert_eq!(cluster.read(ORDERS, Offset(1)), "after");
}

#[test]
fn a_snapshot_that_is_only_moments_old_loses_the_comparison() {
    for node in [ONE, TWO, THREE] {
        let mut cluster = with_controller_apart(orders().config("min.insync.replicas", 1));
        let snapshot = snapshot_between_records(&cluster, node);
        crash_brokers_and_restore(&mut cluster, node, &snapshot);
        [ONE, TWO, THREE].into_iter().for_each(|it| cluster.restart(it));
        assert_every_replica_has(&cluster, &["before", "after"]);
    }
}

#[test]
fn an_old_copy_casts_no_vote_for_a_voter_that_missed_entries() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders());
    let snapshot = snapshot_between_records(&cluster, ONE);
    cluster.run_for(A_WHILE);
    cluster.shut_down(THREE);
    cluster.settle();
    cluster.produce(ORDERS, "without 3", Acks::All).unwrap();
    crash_brokers_and_restore(&mut cluster, ONE, &snapshot);
    cluster.restart(ONE);
    cluster.restart(THREE);
    cluster.run_for(4 * A_WHILE);
    for node in [ONE, THREE] {
        assert_eq!(cluster.node(node).metric("controller_elections"), 0);
    }
    cluster.restart(TWO);
    assert_every_replica_has(&cluster, &["before", "after", "without 3"]);
}

#[test]
fn an_old_copy_catches_up_under_a_controller_that_kept_running() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders());
    let node = if cluster.quorum().0 == ONE { TWO } else { ONE };
    let snapshot = snapshot_between_records(&cluster, node);
    cluster.create_topic(NewTopic::named("later")).unwrap();
    cluster.crash(node);
    cluster.machine(node).disk().restore(&snapshot, NodeSpec::DATA_DIR);
    cluster.restart(node);
    assert_every_replica_has(&cluster, &["before", "after"]);
}

#[test]
fn a_cluster_restored_from_copies_of_different_ages_comes_back_with_the_newest() {
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(orders());
    let snapshots = [ONE, TWO, THREE].map(|node| {
        cluster.produce(ORDERS, &node.to_string(), Acks::All).unwrap();
        cluster.run_for(A_WHILE);
        (node, cluster.machine(node).disk().snapshot())
    });
    for (node, snapshot) in &snapshots {
        crash_brokers_and_restore(&mut cluster, *node, snapshot);
    }
    [THREE, TWO, ONE].into_iter().for_each(|it| cluster.restart(it));
    assert_every_replica_has(&cluster, &["1", "2", "3"]);
}

#[test]
fn a_disk_that_was_mounted_again_is_not_trusted_with_cached_writes() {
    let cached = orders().config("write.caching", true);
    let mut cluster = with_controller_apart(cached.config("min.insync.replicas", 1));
    let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    let disk = cluster.machine(ONE).disk().clone();
    disk.cut_off(NodeSpec::DATA_DIR, Outage::Errors);
    [ONE, TWO, THREE].into_iter().for_each(|it| cluster.crash(it));
    disk.reconnect();
    cluster.run_for(A_WHILE);
    cluster.restart(ONE);
    cluster.run_for(A_WHILE);
    assert_eq!(cluster.partition(ORDERS).leader, None);
    cluster.restart(TWO);
    cluster.restart(THREE);
    assert_eq!(cluster.read(ORDERS, offset), "paid");
}

/// Broker 1 leads from a snapshot so recent that nothing showed it, while the others were away.
/// They know that "after" is committed.
fn lead_from_unnoticed_copy(min_isr: usize) -> Cluster {
    let mut cluster = with_controller_apart(orders().config("min.insync.replicas", min_isr));
    // Just after a start, the next generation is a whole interval away.
    cluster.restart(ONE);
    cluster.settle();
    let snapshot = snapshot_between_records(&cluster, ONE);
    cluster.run_for(Duration::from_millis(100));
    cluster.machine(TWO).pause();
    cluster.machine(THREE).pause();
    cluster.run_for(Duration::from_secs(2));
    cluster.crash(ONE);
    cluster.machine(ONE).disk().restore(&snapshot, NodeSpec::DATA_DIR);
    cluster.run_for(A_WHILE);
    cluster.restart(ONE);
    cluster.run_for(A_WHILE);
    assert_eq!(cluster.node(ONE).metric("leaders"), 1);
    cluster
}

#[test]
fn a_follower_with_committed_records_that_its_leader_lacks_takes_over() {
    let cluster = lead_from_unnoticed_copy(3);
    cluster.machine(TWO).resume();
    cluster.machine(THREE).resume();
    assert_every_replica_has(&cluster, &["before", "after"]);
}

/// The followers return after their leader has written another record in the place of "after".
fn diverge_from_followers() -> Cluster {
    let cluster = lead_from_unnoticed_copy(1);
    cluster.produce_at(ONE, ORDERS, "instead", Acks::All).unwrap();
    cluster.machine(TWO).resume();
    cluster.machine(THREE).resume();
    cluster.run_for(A_WHILE);
    cluster
}

#[test]
fn a_follower_keeps_committed_records_until_an_operator_gives_them_up() {
    let cluster = diverge_from_followers();
    assert_eq!(cluster.partition(ORDERS).isr, [ONE]);
    assert_eq!(cluster.node(TWO).metric("diverged_partitions"), 1);
    assert_eq!(cluster.node(TWO).metric("truncations"), 0);

    let allow = (0, "unclean.leader.election.enable", "true");
    let reply = cluster.call(ONE, 1, &alter_request(TOPIC, &[allow])).unwrap();
    assert_eq!(reply.responses[0].error_code, 0);
    assert_every_replica_has(&cluster, &["before", "instead"]);
    assert!(holds(&set_aside(&cluster, TWO), "after"));
}

#[test]
fn an_operator_can_keep_the_followers_records_instead() {
    let mut cluster = diverge_from_followers();
    cluster.shut_down(ONE);
    cluster.run_for(A_WHILE);
    crate::disks::elect_uncleanly(&cluster, TWO, 0);
    cluster.restart(ONE);
    assert_every_replica_has(&cluster, &["before", "after"]);
    assert!(holds(&set_aside(&cluster, ONE), "instead"));
}

#[test]
fn an_unclean_election_sets_the_records_that_it_loses_aside() {
    let mut cluster = with_controller_apart(orders());
    cluster.produce(ORDERS, "before", Acks::All).unwrap();
    cluster.shut_down(ONE);
    cluster.settle();
    cluster.produce(ORDERS, "after", Acks::All).unwrap();
    cluster.run_for(Duration::from_millis(100));
    cluster.shut_down(TWO);
    cluster.shut_down(THREE);
    cluster.run_for(A_WHILE);
    cluster.restart(ONE);
    cluster.run_for(A_WHILE);
    crate::disks::elect_uncleanly(&cluster, ONE, 0);
    cluster.restart(TWO);
    cluster.restart(THREE);
    assert_every_replica_has(&cluster, &["before"]);
    for node in [TWO, THREE] {
        let kept = set_aside(&cluster, node);
        assert!(holds(&kept, "after") && !holds(&kept, "before"));
    }
}
