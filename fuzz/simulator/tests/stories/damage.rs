//! A bit that flips in flushed data.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_simulator::{Acks, Cluster, NodeId, Offset};

use crate::{ORDERS, orders, with_orders};

const A_WHILE: Duration = Duration::from_secs(8);
const VALUES: [&str; 3] = ["ordered", "paid in full", "shipped"];

/// Flips a bit of the second record in the first replica's segment, while that node is down.
fn damaged_cluster(brokers: i32) -> (Cluster, NodeId) {
    let mut cluster = with_orders(brokers);
    for value in VALUES {
        cluster.produce(ORDERS, value, Acks::All).unwrap();
    }
    let node = cluster.partition(ORDERS).replicas[0];
    damage_second_record(&mut cluster, node);
    cluster.settle();
    (cluster, node)
}

fn damage_second_record(cluster: &mut Cluster, node: NodeId) {
    cluster.shut_down(node);

    let (disk, value) = (cluster.machine(node).disk(), VALUES[1].as_bytes());
    let (segment, at) = disk
        .files()
        .into_iter()
        .filter(|(path, _)| path.extension() == Some("log".as_ref()))
        .find_map(|(path, _)| {
            let at = disk.read(&path)?.windows(value.len()).position(|it| it == value)?;
            Some((path, at as u64))
        })
        .expect("a clean stop writes the segment");
    disk.flip_bit(segment, at * 8);

    cluster.restart(node);
}

#[test]
fn a_lone_node_neither_serves_nor_cuts_it() {
    let (cluster, node) = damaged_cluster(1);
    let fetch = |offset| cluster.block_on(cluster.client().fetch(node, ORDERS, Offset(offset)));
    assert_eq!(fetch(1).unwrap_err().code(), Some(ResponseError::KafkaStorageError));
    assert_eq!(fetch(2).unwrap().values(), [(Offset(2), "shipped".into())]);
    assert_eq!(cluster.produce(ORDERS, "returned", Acks::All), Ok(Offset(3)));
}

#[test]
fn a_replica_repairs_itself_from_a_peer() {
    let (cluster, node) = damaged_cluster(3);
    let log = cluster.eventually(|| cluster.log_at(node, ORDERS)).unwrap();
    assert_eq!(log.texts(), VALUES);
    // A shard copies its storage's counters twice a second.
    cluster.run_for(Duration::from_secs(1));
    assert!(cluster.node(node).counts().get("repairs") > 0);
}

#[test]
fn a_follower_that_cannot_pass_the_only_copy_leads_after_an_unclean_election() {
    let topic = orders().replicas(2).config("min.insync.replicas", 2);
    let mut cluster = Cluster::with_brokers(3, 7).with_topic(topic.config("write.caching", true));
    cluster.produce(ORDERS, VALUES[0], Acks::All).unwrap();
    cluster.run_for(A_WHILE);
    let [leader, follower] = cluster.partition(ORDERS).replicas[..] else {
        panic!("there are two replicas");
    };
    cluster.lose_power(follower);
    for value in &VALUES[1..] {
        cluster.produce(ORDERS, value, Acks::Leader).unwrap();
    }
    damage_second_record(&mut cluster, leader);
    cluster.restart(follower);
    cluster.run_for(2 * A_WHILE);
    // The follower is not trusted, so the records that it lacks might be committed.
    assert_eq!(cluster.partition(ORDERS).isr, [leader]);
    assert_eq!(cluster.node(leader).metric("damaged_partitions"), 1);

    cluster.shut_down(leader);
    cluster.run_for(A_WHILE);
    crate::disks::elect_uncleanly(&cluster, follower, 0);
    cluster.restart(leader);
    cluster.settle();
    cluster.produce(ORDERS, "returned", Acks::All).unwrap();
    assert_eq!(cluster.read_all(ORDERS), ["ordered", "returned"]);
    cluster.run_for(A_WHILE);
    assert_eq!(cluster.node(leader).metric("damaged_partitions"), 0);
}
