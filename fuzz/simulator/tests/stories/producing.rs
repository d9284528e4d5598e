//! Producers that come too early, and clients that hold memory without using it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use skidway_host::Socket;
use skidway_protocol::ResponseError;
use skidway_records::Sequence;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, NodeSpec, Offset};

use crate::{ORDERS, batch_of};

const ONLY: NodeId = NodeId(1);

#[test]
fn a_second_batch_does_not_overtake_a_first_that_came_before_its_topic() {
    let cluster = Cluster::with_nodes(
        [NodeSpec {
            shards: 1,
            ..NodeSpec::alone(1)
        }],
        7,
    );
    let (sim, client) = (cluster.sim(), cluster.client());
    let producer = sim.block_on(client.new_producer(ONLY)).unwrap();
    let send = |sequence| {
        let batch = batch_of(10).producer(producer, Sequence(sequence)).finish();
        let sent = sim.block_on(client.produce(ONLY, ORDERS, &batch, Acks::All));
        sent.map_err(|error| error.code().unwrap())
    };

    assert_eq!(send(0), Err(ResponseError::UnknownTopicOrPartition));
    cluster.create_topic(NewTopic::named("orders")).unwrap();
    assert_eq!(send(1), Err(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!([send(0), send(1)], [Ok(Offset(0)), Ok(Offset(1))]);
}

/// Claims a Produce request of 50 MB, sends up to `size` bytes of it, and falls silent.
fn send_part_of_a_frame(cluster: &Cluster, size: usize) -> Box<dyn Socket> {
    let host = cluster.client().host();
    let mut frame = BytesMut::new();
    frame.put_i32(50_000_000);
    frame.resize(size, 0);
    let mut queue = VecDeque::<Bytes>::from([frame.freeze()]);
    cluster.sim().block_on(async {
        let address = &cluster.node(ONLY).spec.settings["listen"];
        let socket = host.network.connect(address).await.unwrap();
        let sent = poll_fn(|cx| socket.poll_send(cx, &mut queue));
        host.within(Duration::from_millis(200), sent).await;
        socket
    })
}

#[test]
fn frames_left_half_sent_starve_nobody_for_long() {
    let spec = NodeSpec {
        shards: 1,
        memory: 8 << 20,
        ..NodeSpec::alone(1)
    };
    let cluster = Cluster::with_nodes([spec], 7);
    cluster.create_topic(NewTopic::named("orders")).unwrap();
    let _stalled = [(); 6].map(|()| send_part_of_a_frame(&cluster, 400_000));

    cluster.produce(ORDERS, "small", Acks::All).unwrap();
    assert_eq!(cluster.counts().get("dropped_connections"), 0);

    let large = "x".repeat(900_000);
    let offset = cluster.eventually(|| cluster.produce(ORDERS, &large, Acks::All));
    assert_eq!(cluster.read(ORDERS, offset.unwrap()), large);
    assert_ne!(cluster.counts().get("dropped_connections"), 0);
}

#[test]
fn a_slow_client_is_left_alone_while_memory_lasts() {
    let cluster = Cluster::with_brokers(1, 7);
    let _stalled = send_part_of_a_frame(&cluster, 400_000);
    cluster.run_for(Duration::from_secs(60));
    assert_eq!(cluster.counts().get("dropped_connections"), 0);
}
