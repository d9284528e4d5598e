//! Settings that are given at the start reach what they govern.

use anyhow::ensure;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{
    ApiVersionsRequest, IncrementalAlterConfigsRequest, incremental_alter_configs_request,
};
use skidway_records::Sequence;
use skidway_test_kit::client::{Connection, TopicClient, batch_of, records_in};
use skidway_test_kit::{Node, eventually, wait_until};

use crate::security::set;

fn node_with(settings: &[&str]) -> Node {
    set(Node::isolated(), settings).started()
}

/// Writes twenty records of 1,000 bytes.
fn fill(node: &Node) -> TopicClient {
    let mut client = node.create_topic(1, &[]);
    for _ in 0..20 {
        client.write(0, &[7; 1000]);
    }
    client
}

#[test]
fn an_idle_connection_is_closed() {
    let node = node_with(&["connections.max.idle.ms=500"]);
    let mut connection = Connection::open(node.address()).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
    let mut connection = Connection::open(node.address()).unwrap();
    connection.call(3, &ApiVersionsRequest::default()).unwrap();
}

#[test]
fn batches_requests_and_fetches_keep_to_their_limits() {
    let node = node_with(&[
        "message.max.bytes=2000",
        "socket.request.max.bytes=4000",
        "fetch.max.bytes=3500",
    ]);
    let mut client = fill(&node);
    let mut produce = |size| client.try_produce(0, &batch_of(&vec![7; size]).finish());
    let too_large = ResponseError::MessageTooLarge.code();
    assert_eq!(produce(3000).unwrap().error_code, too_large);
    assert!(produce(5000).is_err(), "the connection stayed open");
    assert_eq!(records_in(client.fetch(0, 0).unwrap().records.unwrap()).len(), 3);
}

#[test]
fn retention_deletes_segments_and_keeps_the_end_offset() {
    for (limit, starts) in [("log.retention.bytes=8000", 8..=12), ("log.retention.ms=1", 20..=20)] {
        let often = "log.retention.check.interval.ms=100";
        let mut node = node_with(&[limit, often, "internal.log.segment.bytes=4500"]);
        let mut client = fill(&node);
        eventually(|| {
            let start = client.fetch(0, 20)?.log_start_offset;
            ensure!(starts.contains(&start), "{limit}: the log starts at {start}");
            Ok(())
        });
        node.kill();
        node.start();
        assert_eq!(client.write(0, b"next"), 20);
    }
}

#[test]
fn a_shorter_expiry_of_producers_takes_effect_while_running() {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    const ALL_BROKERS: i8 = 4;
    let node = node_with(&["log.retention.check.interval.ms=50"]);
    let mut client = node.create_topic(1, &[]);
    let producer = client.admin.new_producer().unwrap();
    let batch = batch_of(b"once").producer(producer, Sequence(0)).finish();
    assert_eq!([(); 2].map(|()| client.produce(0, &batch)), [0, 0]);

    let expiry = AlterableConfig::default()
        .with_name("producer.id.expiration.ms".into())
        .with_value(Some("1".into()));
    let resource =
        AlterConfigsResource::default().with_resource_type(ALL_BROKERS).with_configs(vec![expiry]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(client.ask_any(1, &request).unwrap().responses[0].error_code, 0);
    wait_until("the batch is no longer taken for a retry", || client.produce(0, &batch) > 0);
}
