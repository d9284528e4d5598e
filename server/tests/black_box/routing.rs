//! Shard-aware routing, as a client of any make could use it.

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::*;
use skidway_protocol::shards::{self, ConnectionShard};
use skidway_protocol::{ApiRequest, decode_response, encode_request};
use skidway_test_kit::Node;
use skidway_test_kit::client::{
    Connection, PRODUCE_VERSION, Topic, batch_of, fetch_request, produce_request, records_in,
    shard_request,
};

/// Sends requests together, so that they arrive before the first is answered.
struct Pipeline {
    connection: Connection,
    unsent: BytesMut,
}

impl Pipeline {
    fn to(node: &Node) -> Self {
        let connection = Connection::open(node.address()).unwrap();
        let unsent = BytesMut::new();
        Self { connection, unsent }
    }

    fn queue<R: ApiRequest>(&mut self, version: i16, request: &R) {
        encode_request(&mut self.unsent, version, 1, None, request).unwrap();
    }

    fn send(&mut self) {
        self.connection.send_bytes(&self.unsent.split()).unwrap();
    }

    fn next_frame(&mut self) -> Bytes {
        self.send();
        self.connection.expect_frame().unwrap()
    }

    fn queue_shard_request(&mut self, shard: Option<u16>) {
        let request = shard_request(shard);
        self.queue(3, &request);
    }

    fn next_shard(&mut self) -> ConnectionShard {
        ConnectionShard::read(&decode_response(self.next_frame(), 3).unwrap().1).unwrap()
    }

    fn move_to_shard(&mut self, shard: Option<u16>) -> ConnectionShard {
        self.queue_shard_request(shard);
        self.next_shard()
    }

    fn owners(&mut self, ask: bool) -> Vec<(i32, u16)> {
        let mut request = MetadataRequest::default().with_topics(None);
        if ask {
            shards::ask_owners(&mut request);
        }
        self.queue(12, &request);
        let (_, response): (_, MetadataResponse) = decode_response(self.next_frame(), 12).unwrap();
        response.topics.iter().flat_map(shards::owners).collect()
    }

    fn queue_produce(&mut self, partition: i32, value: &[u8]) {
        let batch = batch_of(value).finish().bytes().clone();
        self.queue(PRODUCE_VERSION, &produce_request([(partition, batch)]));
    }

    /// The record's offset, and whether it was misplaced.
    fn next_produced(&mut self) -> (i64, bool) {
        let frame = self.next_frame();
        let (_, response): (_, ProduceResponse) =
            decode_response(frame.clone(), PRODUCE_VERSION).unwrap();
        let offset = response.responses[0].partition_responses[0].base_offset;
        (offset, shards::is_misplaced(&frame))
    }

    /// The number of records, and whether the fetch was misplaced.
    fn fetch(&mut self, partition: i32) -> (usize, bool) {
        self.queue(12, &fetch_request(partition, 0));
        let frame = self.next_frame();
        let (_, mut response): (_, FetchResponse) = decode_response(frame.clone(), 12).unwrap();
        let records = response.responses[0].partitions.remove(0).records.unwrap();
        (records_in(records).len(), shards::is_misplaced(&frame))
    }
}

fn node_with_a_partition_a_shard() -> (Node, Vec<(i32, u16)>) {
    let node = Node::isolated().started();
    node.client().create(2, 1, &[]);
    let owners = Pipeline::to(&node).owners(true);
    assert!(owners.len() == 2 && owners[0].1 != owners[1].1, "{owners:?}");
    (node, owners)
}

#[test]
fn traffic_on_the_owning_shard_crosses_none_and_other_traffic_is_told_so() {
    let (node, owners) = node_with_a_partition_a_shard();
    let mut pipeline = Pipeline::to(&node);
    for &(partition, shard) in &owners {
        assert_eq!(pipeline.move_to_shard(Some(shard)), ConnectionShard { shard, shards: 2 });
        pipeline.queue_produce(partition, &[1; 5000]);
        assert_eq!(pipeline.next_produced(), (0, false));
        assert_eq!(pipeline.fetch(partition), (1, false));
    }
    assert_eq!(node.shard_crossings(), [0, 0]);

    assert_eq!(pipeline.move_to_shard(Some(2)).shard, owners[1].1);
    assert_eq!(pipeline.move_to_shard(None).shard, owners[1].1);
    pipeline.queue_produce(owners[0].0, b"astray");
    assert_eq!(pipeline.next_produced(), (1, true));
    assert_eq!(pipeline.fetch(owners[0].0), (2, true));
    assert_eq!(node.shard_crossings(), [1, 1]);
}

#[test]
fn requests_sent_around_a_move_are_answered_in_order() {
    let (node, _) = node_with_a_partition_a_shard();
    let mut pipeline = Pipeline::to(&node);
    let sizes = [10, 10, 3000, 10, 70_000, 10, 5000, 10];
    for (turn, size) in sizes.into_iter().enumerate() {
        pipeline.queue_shard_request(Some(turn as u16 % 2));
        pipeline.queue_produce(0, &vec![0; size]);
    }
    for turn in 0..sizes.len() {
        assert_eq!(pipeline.next_shard().shard, turn as u16 % 2);
        assert_eq!(pipeline.next_produced().0, turn as i64);
    }
}

#[test]
fn a_stock_client_is_told_nothing_about_shards() {
    let (node, _) = node_with_a_partition_a_shard();
    let mut pipeline = Pipeline::to(&node);
    assert_eq!(pipeline.owners(false), []);
    for partition in 0..2 {
        pipeline.queue_produce(partition, b"plain");
        assert_eq!(pipeline.next_produced(), (0, false));
        assert_eq!(pipeline.fetch(partition), (1, false));
    }
    assert_eq!(node.shard_crossings(), [1, 1]);
}

#[test]
fn every_shard_shows_a_change_once_its_reply_has_come() {
    const SHARDS: u16 = 8;
    let mut node = Node::isolated();
    node.change("--shards", SHARDS);
    node.start();
    let admin = node.client().admin;
    let mut pipelines = Vec::from_iter((0..SHARDS).map(|_| Pipeline::to(&node)));
    for (shard, pipeline) in (0..).zip(&mut pipelines) {
        pipeline.move_to_shard(Some(shard));
    }
    for count in 1..=200 {
        let topic = Topic::new(count.to_string(), 1, 1);
        let asked = MetadataRequestTopic::default().with_name(Some(topic.wire_name()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![asked]))
            .with_allow_auto_topic_creation(false);
        pipelines.iter_mut().for_each(|pipeline| pipeline.queue(12, &request));
        admin.request_creation(&topic, 5_000).unwrap();
        pipelines.iter_mut().for_each(Pipeline::send);
        for pipeline in &mut pipelines {
            let (_, reply): (_, MetadataResponse) =
                decode_response(pipeline.next_frame(), 12).unwrap();
            assert_eq!(reply.topics[0].error_code, 0, "topic {count}");
        }
    }
}
