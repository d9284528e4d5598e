//! What a follower is sent when it is behind, and when it is not.

use std::time::Duration;

use skidway_protocol::messages::DeleteRecordsRequest;
use skidway_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use skidway_sim::PowerLoss;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, Offset, topic_name};

use crate::{ORDERS, orders, send_sequence, trio_with};

const BACKLOG: usize = 1 << 20;
const SECONDS: u64 = 8;

/// Three nodes whose `rate` lets the backlog through in `SECONDS`, and a follower that lacks it.
fn cluster_with_backlog(rate: &str, topic: NewTopic) -> (Cluster, NodeId) {
    let mut cluster = trio_with(|spec| spec.set(rate, BACKLOG as u64 / SECONDS), topic);
    let behind = cluster.partition(ORDERS).replicas[2];
    cluster.shut_down(behind);
    let value = "x".repeat(BACKLOG / 64);
    for _ in 0..64 {
        cluster.produce(ORDERS, &value, Acks::All).unwrap();
    }
    (cluster, behind)
}

fn seconds_to_catch_up(rate: &str, topic: NewTopic) -> u64 {
    let (mut cluster, behind) = cluster_with_backlog(rate, topic);
    let started = cluster.client().host().now();
    cluster.restart(behind);
    while !cluster.partition(ORDERS).is_fully_replicated() {
        cluster.run_for(Duration::from_millis(100));
    }
    assert_eq!(cluster.log_at(behind, ORDERS).unwrap().values().len(), 64);
    (cluster.client().host().now() - started).as_secs()
}

#[test]
fn each_limit_paces_a_follower_that_is_out_of_sync() {
    let throttled = |side| orders().config(&format!("{side}.replication.throttled.replicas"), "*");
    for (rate, topic) in [
        ("replica.catch.up.rate", orders()),
        ("leader.replication.throttled.rate", throttled("leader")),
        ("follower.replication.throttled.rate", throttled("follower")),
    ] {
        let seconds = seconds_to_catch_up(rate, topic);
        assert!(seconds.abs_diff(SECONDS) <= 2, "{rate}: {seconds} s");
    }
}

#[test]
fn a_throttle_binds_only_the_replicas_that_it_lists() {
    let topic = orders().config("leader.replication.throttled.replicas", "5:1");
    assert!(seconds_to_catch_up("leader.replication.throttled.rate", topic) <= 2);
}

fn delete_records_before(cluster: &Cluster, offset: i64) {
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name("orders"))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let request = DeleteRecordsRequest::default().with_timeout_ms(1000);
    let leader = cluster.leader_of(ORDERS);
    let reply = cluster.call(leader, 2, &request.with_topics(vec![topic]));
    assert_eq!(reply.unwrap().topics[0].partitions[0].low_watermark, offset);
}

#[test]
fn deleted_records_stay_deleted_on_every_replica() {
    let (mut cluster, behind) = cluster_with_backlog("leader.replication.throttled.rate", orders());
    delete_records_before(&cluster, 60);

    for node in cluster.running_brokers() {
        cluster.machine(node).lose_power_with(PowerLoss::LoseAll);
        cluster.restart(node);
    }
    cluster.restart(behind);
    cluster.settle();
    for node in cluster.ids() {
        let log = cluster.log_at(node, ORDERS).unwrap();
        assert_eq!((log.start, log.end), (Offset(60), Offset(64)));
        let fetched = cluster.client().fetch(node, ORDERS, Offset(59));
        assert!(cluster.block_on(fetched).is_err());
    }
}

#[test]
fn a_new_replica_knows_the_retry_of_a_batch_that_was_deleted_before_it_came() {
    let cluster = Cluster::with_brokers(3, 7).with_topic(orders().replicas(1));
    let (sim, client) = (cluster.sim(), cluster.client());
    let old = cluster.leader_of(ORDERS);
    let new = cluster.others(old)[0];
    let producer = sim.block_on(client.new_producer(old)).unwrap();
    let send = |to| sim.block_on(send_sequence(&cluster, to, (producer, 0)));
    assert_eq!(send(old).unwrap(), Offset(0));

    delete_records_before(&cluster, 1);
    sim.block_on(client.reassign(old, ORDERS, Some(&[new]))).unwrap();
    assert_eq!(cluster.eventually(|| send(new)).unwrap(), Offset(0));
}
