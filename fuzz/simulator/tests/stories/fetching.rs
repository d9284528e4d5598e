//! Fetches that wait, that span shards, and that are sent to a nearer replica.

use std::time::Duration;

use futures::future::join;
use skidway_protocol::StrBytes;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::{FetchRequest, FetchResponse};
use skidway_simulator::{Acks, Cluster, NodeSpec, topic_name};

use crate::{ONE, ORDERS, batch_of, orders, trio_with};

/// One node with two shards, each of which has one of the partitions of `orders`.
fn two_shards() -> Cluster {
    Cluster::with_brokers(1, 7).with_topic(orders().partitions(2))
}

pub(crate) fn fetch(partitions: i32) -> FetchRequest {
    let partition =
        |index| FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(topic_name("orders"))
        .with_partitions((0..partitions).map(partition).collect());
    FetchRequest::default().with_topics(vec![topic])
}

pub(crate) fn sizes(response: &FetchResponse) -> Vec<usize> {
    let partitions = response.responses.iter().flat_map(|it| &it.partitions);
    partitions.map(|it| it.records.as_ref().unwrap().len()).collect()
}

/// Sends `request`, and then a 100-byte value to each of `partitions`, 300 ms apart. Returns the
/// bytes fetched from each partition, and how many of those intervals the fetch outlasted.
pub(crate) fn fetch_during(
    cluster: &Cluster,
    request: FetchRequest,
    partitions: &[i32],
) -> (Vec<usize>, u128) {
    let (client, interval) = (cluster.client(), Duration::from_millis(300));
    let started = client.host().now();
    let fetched = async {
        let response = client.call(ONE, 12, &request).await.unwrap();
        let waited = client.host().now() - started;
        (sizes(&response), waited.as_millis() / interval.as_millis())
    };
    let produced = async {
        for &index in partitions {
            client.host().sleep(interval).await;
            let batch = batch_of(100).finish();
            client.produce(ONE, ("orders", index), &batch, Acks::All).await.unwrap();
        }
    };
    cluster.block_on(join(fetched, produced)).0
}

#[test]
fn a_record_on_either_shard_ends_the_wait_of_both() {
    let size = batch_of(100).size();
    for (index, expected) in [(0, [size, 0]), (1, [0, size])] {
        let request = fetch(2).with_min_bytes(1).with_max_wait_ms(2000);
        let fetched = fetch_during(&two_shards(), request, &[index]);
        assert_eq!(fetched, (expected.to_vec(), 1));
    }
}

#[test]
fn min_bytes_is_a_sum_over_all_shards() {
    let size = batch_of(100).size();
    for (partitions, expected) in [([0, 1, 0], [2, 1]), ([1, 1, 1], [0, 3])] {
        let request = fetch(2).with_min_bytes(3 * size as i32);
        let fetched = fetch_during(&two_shards(), request.with_max_wait_ms(2000), &partitions);
        assert_eq!(fetched, (expected.map(|batches| batches * size).to_vec(), 3));
    }
}

#[test]
fn a_fetch_that_never_gets_enough_ends_on_time_with_what_there_is() {
    let request = fetch(2).with_min_bytes(10_000).with_max_wait_ms(1300);
    let fetched = fetch_during(&two_shards(), request, &[1]);
    assert_eq!(fetched, (vec![0, batch_of(100).size()], 4));
}

#[test]
fn only_the_first_batch_of_a_reply_may_pass_its_limit() {
    let cluster = two_shards();
    for index in [0, 1] {
        cluster.produce(("orders", index), "paid", Acks::All).unwrap();
    }
    let response = cluster.call(ONE, 12, &fetch(2).with_max_bytes(1)).unwrap();
    assert!(matches!(sizes(&response)[..], [(1..), 0]), "{response:?}");
}

fn in_own_rack(spec: NodeSpec) -> NodeSpec {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let rack = format!("rack-{}", spec.id);
    spec.set("broker.rack", rack).set("replica.selector.class", selector)
}

#[test]
fn a_consumer_is_sent_to_the_replica_in_its_rack() {
    let cluster = trio_with(in_own_rack, orders());
    cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    cluster.run_for(Duration::from_millis(100));

    let leader = cluster.leader_of(ORDERS);
    for near in cluster.ids() {
        let request = fetch(1).with_rack_id(StrBytes::from_string(format!("rack-{near}")));
        let answer = cluster.call(leader, 12, &request).unwrap();
        let sent_to = answer.responses[0].partitions[0].preferred_read_replica.0;
        assert_eq!(sent_to, if near == leader { -1 } else { near.0 });
        assert_ne!(sizes(&cluster.call(near, 12, &request).unwrap()), [0]);
    }
}

#[test]
fn a_consumer_is_not_sent_to_a_follower_that_has_deleted_its_offset() {
    let node = |spec| in_own_rack(spec).set("log.retention.check.interval.ms", 100);
    let cluster = trio_with(node, orders().config("retention.ms", 3_600_000));
    cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    let replicas = cluster.partition(ORDERS).replicas;
    let (leader, skewed) = (replicas[0], replicas[1]);
    cluster.machine(skewed).jump_clock(7_200_000);
    cluster.run_for(Duration::from_secs(2));

    let request = fetch(1).with_rack_id(StrBytes::from_string(format!("rack-{skewed}")));
    assert_eq!(sizes(&cluster.call(skewed, 12, &request).unwrap()), [0]);
    assert_ne!(sizes(&cluster.call(leader, 12, &request).unwrap()), [0]);
}
