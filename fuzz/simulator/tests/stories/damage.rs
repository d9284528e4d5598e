//! A bit that flips in flushed data.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, Offset};

use crate::ORDERS;

const VALUES: [&str; 3] = ["ordered", "paid in full", "shipped"];

/// Flips a bit of the second record in the first replica's segment, while that node is down.
fn damaged_cluster(brokers: i32) -> (Cluster, NodeId) {
    let mut cluster = Cluster::with_brokers(brokers, 7);
    cluster.create_topic(NewTopic::named("orders")).unwrap();
    for value in VALUES {
        cluster.produce(ORDERS, value, Acks::All).unwrap();
    }
    let node = cluster.partition(ORDERS).replicas[0];
    cluster.shut_down(node);

    let (disk, value) = (cluster.machine(node).disk(), VALUES[1].as_bytes());
    let (segment, at) = (disk.files().into_iter())
        .filter(|(path, _)| path.extension() == Some("log".as_ref()))
        .find_map(|(path, _)| {
            let at = disk
                .read(&path)?
                .windows(value.len())
                .position(|it| it == value)?;
            Some((path, at as u64))
        })
        .expect("a clean stop writes the segment");
    disk.flip_bit(segment, at * 8);

    cluster.restart(node);
    cluster.settle();
    (cluster, node)
}

#[test]
fn a_lone_node_neither_serves_nor_cuts_it() {
    let (cluster, node) = damaged_cluster(1);
    let fetch = |offset| {
        cluster
            .sim()
            .block_on(cluster.client().fetch(node, ORDERS, Offset(offset)))
    };
    assert_eq!(
        fetch(1).unwrap_err().code(),
        Some(ResponseError::KafkaStorageError)
    );
    assert_eq!(fetch(2).unwrap().values(), [(Offset(2), "shipped".into())]);
    assert_eq!(
        cluster.produce(ORDERS, "returned", Acks::All),
        Ok(Offset(3))
    );
}

#[test]
fn a_replica_repairs_itself_from_a_peer() {
    let (cluster, node) = damaged_cluster(3);
    let log = cluster.eventually(|| cluster.log_at(node, ORDERS)).unwrap();
    let values: Vec<_> = log.values().into_iter().map(|(_, value)| value).collect();
    assert_eq!(values, VALUES);
    // A shard copies its storage's counters twice a second.
    cluster.run_for(Duration::from_secs(1));
    assert!(cluster.node(node).counts().get("repairs") > 0);
}
