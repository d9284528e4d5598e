//! Raft and the brokers' heartbeats wait for none of a node's other work.

use std::time::Duration;

use skidway_host::ThreadRole;
use skidway_sim::Outage;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeSpec};

use crate::{ONE, ORDERS, orders, trio_with, with_controllers};

fn elections(cluster: &Cluster) -> Vec<u64> {
    cluster.nodes().map(|node| node.metric("controller_elections")).collect()
}

#[test]
fn busy_lifecycle_threads_cause_no_election_and_fence_nobody() {
    let cluster = trio_with(|spec| spec, orders());
    let state = || (elections(&cluster), cluster.partition(ORDERS).epoch);
    let pause = |paused| {
        for id in cluster.ids() {
            cluster.machine(id).set_thread_paused(ThreadRole::Lifecycle, paused);
        }
    };
    let before = state();
    pause(true);
    cluster.run_for(Duration::from_secs(6));
    cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    pause(false);
    cluster.run_for(Duration::from_secs(2));
    assert_eq!(state(), before);
}

#[test]
fn the_metadata_goes_on_while_every_node_has_a_data_disk_that_does_not_answer() {
    let cluster = trio_with(|spec| spec.set("log.dirs", "/data,/second"), orders().partitions(4));
    let before = elections(&cluster);
    for id in cluster.ids() {
        cluster.machine(id).disk().cut_off("/second", Outage::Silence);
    }
    cluster.run_for(Duration::from_secs(3));
    cluster.create_topic(NewTopic::named("refunds")).unwrap();
    cluster.run_for(Duration::from_secs(1));
    for node in cluster.nodes() {
        let image = node.handle().unwrap().image().unwrap();
        assert!(image.topic_named("refunds").is_some());
        assert!(cluster.ids().into_iter().all(|id| image.is_active(id)));
    }
    assert_eq!(elections(&cluster), before);
}

#[test]
fn only_a_node_with_a_peer_port_has_a_second_thread_beside_its_shards() {
    let alone = Cluster::with_nodes([NodeSpec::alone(1).shards(2)], 7);
    assert_eq!(alone.machine(ONE).running_threads(), 3);

    let mut cluster = with_controllers(&[4], orders());
    let controller = cluster.quorum().0;
    assert_eq!(cluster.machine(controller).running_threads(), 2);
    cluster.shut_down(controller);
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.machine(controller).running_threads(), 0);
}
