//! Shard-aware routing, as a client of any make could use it.

use bytes::BytesMut;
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
        Self { connection: Connection::open(node.address()).unwrap(), unsent: BytesMut::new() }
    }

    fn queue<R: ApiRequest>(&mut self, version: i16, request: &R) {
        encode_request(&mut self.unsent, version, 1, None, request).unwrap();
    }

    fn send(&mut self) {
        self.connection.send_bytes(&self.unsent.split()).unwrap();
    }

    /// The next response, and whether its request was misplaced.
    fn receive<R: ApiRequest>(&mut self, version: i16) -> (R::Response, bool) {
        self.send();
        let frame = self.connection.expect_frame().unwrap();
        (decode_response(frame.clone(), version).unwrap().1, shards::is_misplaced(&frame))
    }

    fn next_shard(&mut self) -> ConnectionShard {
        ConnectionShard::read(&self.receive::<ApiVersionsRequest>(3).0).unwrap()
    }

    fn move_to_shard(&mut self, shard: Option<u16>) -> ConnectionShard {
        self.queue(3, &shard_request(shard));
        self.next_shard()
    }

    fn owners(&mut self, ask: bool) -> Vec<(i32, u16)> {
        let mut request = MetadataRequest::default().with_topics(None);
        if ask {
            shards::ask_owners(&mut request);
        }
        self.queue(12, &request);
        let (response, _) = self.receive::<MetadataRequest>(12);
        response.topics.iter().flat_map(shards::owners).collect()
    }

    fn queue_produce(&mut self, partition: i32, value: &[u8]) {
        let batch = batch_of(value).finish().bytes().clone();
        self.queue(PRODUCE_VERSION, &produce_request([(partition, batch)]));
    }

    /// The record's offset, and whether it was misplaced.
    fn next_produced(&mut self) -> (i64, bool) {
        let (response, is_misplaced) = self.receive::<ProduceRequest>(PRODUCE_VERSION);
        (response.responses[0].partition_responses[0].base_offset, is_misplaced)
    }

    /// The number of records, and whether the fetch was misplaced.
    fn fetch(&mut self, partition: i32) -> (usize, bool) {
        self.queue(12, &fetch_request(partition, 0));
        let (mut response, is_misplaced) = self.receive::<FetchRequest>(12);
        let records = response.responses[0].partitions.remove(0).records.unwrap();
        (records_in(records).len(), is_misplaced)
    }
}

fn node_with_a_partition_a_shard() -> (Node, Vec<(i32, u16)>) {
    let node = Node::isolated().started();
    node.create_topic(2, &[]);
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
        pipeline.queue(3, &shard_request(Some(turn as u16 % 2)));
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
    let node = Node::isolated().with("--shards", SHARDS).started();
    let admin = node.client().admin;
    let mut pipelines = Vec::from_iter((0..SHARDS).map(|_| Pipeline::to(&node)));
    for (shard, pipeline) in (0..).zip(&mut pipelines) {
        pipeline.move_to_shard(Some(shard));
    }
    for count in 1..=200 {
        let topic = Topic::new(count.to_string(), 1, 1);
        pipelines.iter_mut().for_each(|pipeline| pipeline.queue(12, &topic.metadata_request()));
        admin.request_creation(&topic, 5_000).unwrap();
        pipelines.iter_mut().for_each(Pipeline::send);
        for pipeline in &mut pipelines {
            let (reply, _) = pipeline.receive::<MetadataRequest>(12);
            assert_eq!(reply.topics[0].error_code, 0, "topic {count}");
        }
    }
}
