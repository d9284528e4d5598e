//! Connections of stock clients move to the shard that gets their traffic.

use skidway_protocol::messages::ProduceRequest;
use skidway_simulator::{Cluster, NodeSpec};

use crate::raw_client::{RawClient, fetch, produce};
use crate::{ONE, orders};

const SHARDS: usize = 16;

/// A partition on each shard, and a connection on each.
fn node_with_clients() -> (Cluster, Vec<RawClient>) {
    let spec = NodeSpec::alone(1).shards(SHARDS);
    let cluster = Cluster::with_nodes([spec], 7).with_topic(orders().partitions(SHARDS as i32));
    let clients = (0..SHARDS).map(|_| RawClient::connect(&cluster, ONE, "app")).collect();
    (cluster, clients)
}

/// Sends a batch to each of `partitions` without waiting, and gives their offsets.
fn pipeline(cluster: &Cluster, client: &mut RawClient, partitions: &[i32]) -> Vec<i64> {
    let frame = |&index: &i32| {
        let mut request = produce(10);
        request.topic_data[0].partition_data[0].index = index;
        client.frame(9, &request)
    };
    let frames: Vec<u8> = partitions.iter().flat_map(frame).collect();
    cluster.block_on(async {
        client.send(frames.into()).await.unwrap();
        let mut offsets = Vec::new();
        for _ in partitions {
            let reply = client.receive::<ProduceRequest>(9).await.unwrap();
            offsets.push(reply.responses[0].partition_responses[0].base_offset);
        }
        offsets
    })
}

#[test]
fn a_writer_of_one_partition_moves_to_its_shard_with_its_requests_in_order() {
    let (cluster, mut clients) = node_with_clients();
    for (client, first) in clients.iter_mut().zip((0..).step_by(300)) {
        assert_eq!(pipeline(&cluster, client, &[3; 300]), Vec::from_iter(first..first + 300));
    }
    assert_eq!(cluster.counts().get("moved_connections"), SHARDS as u64 - 1);
    let forwarded = cluster.counts().get("forwarded_batches");
    for client in &mut clients {
        pipeline(&cluster, client, &[3; 5]);
    }
    assert_eq!(cluster.counts().get("forwarded_batches"), forwarded);
}

#[test]
fn a_writer_of_all_partitions_stays() {
    let (cluster, mut clients) = node_with_clients();
    let in_turn = Vec::from_iter((0..300).map(|it| it % SHARDS as i32));
    pipeline(&cluster, &mut clients[0], &in_turn);
    assert_eq!(cluster.counts().get("moved_connections"), 0);
}

#[test]
fn a_writer_stays_after_a_refused_batch() {
    let (cluster, mut clients) = node_with_clients();
    for client in &mut clients[..2] {
        assert_eq!(pipeline(&cluster, client, &[SHARDS as i32]), [-1]);
        pipeline(&cluster, client, &[3; 100]);
    }
    assert_eq!(cluster.counts().get("moved_connections"), 0);
}

#[test]
fn a_reader_of_one_partition_moves_and_keeps_its_fetch_session() {
    let (cluster, mut clients) = node_with_clients();
    pipeline(&cluster, &mut clients[0], &[0]);
    for client in &mut clients[..2] {
        let mut session = 0;
        for epoch in 0..100 {
            let request = fetch(0).with_session_id(session).with_session_epoch(epoch);
            let reply = cluster.block_on(client.call(12, &request)).unwrap();
            assert_eq!((reply.error_code, reply.responses.len()), (0, 1));
            assert!(reply.session_id != 0 && (epoch == 0 || reply.session_id == session));
            session = reply.session_id;
        }
    }
    assert!(cluster.counts().get("moved_connections") > 0);
    assert!(cluster.counts().get("forwarded_fetches") <= 2 * 64);
}
