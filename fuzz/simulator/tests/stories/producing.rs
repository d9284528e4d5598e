//! Producers that come too early or ask too much, and clients that hold on to what others need.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use skidway_protocol::{ResponseError, encode_request};
use skidway_records::{Codecs, Compression};
use skidway_simulator::{Acks, Cluster, NodeSpec, Offset, fetch_request};

use crate::raw_client::{RawClient, produce_repeatedly};
use crate::{ONE, ORDERS, batch_of, orders, send_sequence, with_orders};

#[test]
fn a_second_batch_does_not_overtake_a_first_that_came_before_its_topic() {
    let cluster = Cluster::with_nodes([NodeSpec { shards: 1, ..NodeSpec::alone(1) }], 7);
    let producer = cluster.block_on(cluster.client().new_producer(ONE)).unwrap();
    let send = |sequence| {
        let sent = cluster.block_on(send_sequence(&cluster, ONE, (producer, sequence)));
        sent.map_err(|error| error.code().unwrap())
    };

    assert_eq!(send(0), Err(ResponseError::UnknownTopicOrPartition));
    cluster.create_topic(orders()).unwrap();
    assert_eq!(send(1), Err(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!([send(0), send(1)], [Ok(Offset(0)), Ok(Offset(1))]);
}

/// Claims a Produce request of 50 MB, sends up to `size` bytes of it, and falls silent.
fn send_part_of_a_frame(cluster: &Cluster, size: usize) -> RawClient {
    let mut frame = BytesMut::new();
    frame.put_i32(50_000_000);
    frame.resize(size, 0);
    send_and_fall_silent(cluster, frame)
}

fn send_and_fall_silent(cluster: &Cluster, bytes: BytesMut) -> RawClient {
    let client = RawClient::connect(cluster, ONE, "stalled");
    let (host, sent) = (cluster.client().host(), client.send(bytes.freeze()));
    cluster.block_on(host.within(Duration::from_millis(200), sent));
    client
}

fn short_of_memory() -> Cluster {
    let spec = NodeSpec { shards: 1, memory: 8 << 20, ..NodeSpec::alone(1) };
    Cluster::with_nodes([spec], 7).with_topic(orders())
}

#[test]
fn frames_left_half_sent_starve_nobody_and_are_then_dropped() {
    let cluster = short_of_memory();
    let _stalled = [(); 6].map(|()| send_part_of_a_frame(&cluster, 400_000));

    for value in ["small".into(), "x".repeat(900_000)] {
        let offset = cluster.produce(ORDERS, &value, Acks::All).unwrap();
        assert_eq!(cluster.read(ORDERS, offset), value);
    }
    assert_eq!(cluster.counts().get("dropped_connections"), 0);

    cluster.run_for(Duration::from_secs(7));
    assert_ne!(cluster.counts().get("dropped_connections"), 0);
}

#[test]
fn a_slow_client_is_left_alone_while_memory_lasts() {
    let cluster = Cluster::with_brokers(1, 7);
    let _stalled = send_part_of_a_frame(&cluster, 400_000);
    cluster.run_for(Duration::from_secs(60));
    assert_eq!(cluster.counts().get("dropped_connections"), 0);
}

#[test]
fn a_request_inflates_only_so_much_before_the_rest_is_put_off() {
    let cluster = with_orders(1);
    let bomb = batch_of(24 << 20).compress(Compression::Zstd(1), &mut Codecs::default());
    let reply = cluster.call(ONE, 9, &produce_repeatedly(bomb.into_bytes(), 1000));

    let partitions = &reply.unwrap().responses[0].partition_responses;
    let codes: Vec<_> = partitions.iter().map(|it| it.error_code).collect();
    assert_eq!(codes[..3], [0; 3]);
    assert_eq!(codes[3..], [ResponseError::RequestTimedOut.code(); 997]);
    assert_eq!(cluster.produce(ORDERS, "paid", Acks::All).unwrap(), Offset(3));
}

#[test]
fn only_the_first_refusals_of_a_request_are_explained() {
    let cluster = with_orders(1);
    let mut damaged = batch_of(10).finish().bytes().to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    let reply = cluster.call(ONE, 9, &produce_repeatedly(damaged.into(), 1000));

    let partitions = &reply.unwrap().responses[0].partition_responses;
    let corrupt = ResponseError::CorruptMessage.code();
    assert!(partitions.iter().all(|it| it.error_code == corrupt));
    let explained = partitions.iter().filter(|it| it.error_message.is_some());
    assert_eq!(explained.count(), 16);
}

#[test]
fn a_produce_that_waits_behind_an_endless_fetch_does_not_keep_its_memory() {
    let cluster = short_of_memory();
    let endless =
        fetch_request(ORDERS, Offset(0), 0).with_min_bytes(i32::MAX).with_max_wait_ms(i32::MAX);
    let behind = produce_repeatedly(vec![0; 900_000].into(), 1);
    let mut frames = BytesMut::new();
    encode_request(&mut frames, 12, 0, None, &endless).unwrap();
    encode_request(&mut frames, 9, 1, None, &behind).unwrap();
    let _stalled = [(); 2].map(|()| send_and_fall_silent(&cluster, frames.clone()));

    let large = "x".repeat(900_000);
    let offset = cluster.eventually(|| cluster.produce(ORDERS, &large, Acks::All));
    assert_eq!(cluster.read(ORDERS, offset.unwrap()), large);
    assert_ne!(cluster.counts().get("dropped_connections"), 0);
}
