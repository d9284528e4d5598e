//! Produce and Fetch on the wire. Each message has one topic.

use std::hint::black_box;
use std::iter;

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::FetchRequest;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::produce::client::Envelope;
use skidway_protocol::produce::{PartitionReply, Produce};
use skidway_protocol::{
    ApiKey, LENGTH_SIZE, Request, RequestHeader, TopicRef, Uuid, encode_request, fetch, produce,
    split_request,
};

use crate::records::SMALL;
use crate::samples::Samples;
use crate::{ROUND, Workload};

const PRODUCE: RequestHeader =
    RequestHeader { api: ApiKey::Produce, version: 12, correlation_id: 1 };

const FETCH: RequestHeader = RequestHeader { api: ApiKey::Fetch, version: 17, correlation_id: 1 };

const TOPIC_ID: Uuid = Uuid::from_u128(7);

fn batch(records: usize) -> Bytes {
    Samples::new(records).batch(0).finish().into_bytes()
}

fn write_produce(out: &mut BytesMut, partitions: i32, batch: &[u8]) {
    let envelope = Envelope {
        version: PRODUCE.version,
        correlation_id: PRODUCE.correlation_id,
        client_id: "billing",
        transactional_id: None,
        acks: -1,
        timeout_ms: 30_000,
    };
    let batches = (0..partitions).map(|index| (index, batch));
    black_box(envelope).encode(out, iter::once(("orders", batches)));
}

/// Writes a request with a small batch for each partition.
pub fn encode_produce(partitions: i32) -> impl Workload {
    let (mut out, batch) = (BytesMut::new(), batch(SMALL));
    move || {
        out.clear();
        write_produce(black_box(&mut out), partitions, &batch);
    }
}

/// Cuts that request from a connection's buffer, and reads it.
pub fn decode_produce(partitions: i32) -> impl Workload {
    let mut frame = BytesMut::new();
    write_produce(&mut frame, partitions, &batch(SMALL));
    DecodeProduce { frame, received: BytesMut::new() }
}

struct DecodeProduce {
    frame: BytesMut,
    received: BytesMut,
}

impl Workload for DecodeProduce {
    fn refill(&mut self) {
        self.received.clear();
        (0..ROUND).for_each(|_| self.received.extend_from_slice(&self.frame));
    }

    fn operate(&mut self) {
        let frame = split_request(&mut self.received, usize::MAX).unwrap();
        let request = Request::parse(frame.unwrap()).unwrap();
        black_box(Produce::read(&request).unwrap());
    }
}

/// Writes the response in which every partition has succeeded.
pub fn reply_to_produce(partitions: usize) -> impl Workload {
    let topic = TopicRef::Name("orders".into());
    let topics = [produce::Topic { topic, partitions }];
    let success = |index| PartitionReply {
        base_offset: 1000,
        log_start_offset: 0,
        ..PartitionReply::error(index, 0)
    };
    let partitions = Vec::from_iter((0..).take(partitions).map(success));
    let mut out = BytesMut::new();
    move || {
        let reply = produce::Reply {
            topics: &topics,
            partitions: &partitions,
            ..produce::Reply::default()
        };
        out.clear();
        black_box(reply).encode(black_box(&mut out), black_box(PRODUCE));
    }
}

/// Reads a request through the guard, as every API but Produce is read.
pub fn decode_fetch(partitions: i32) -> impl Workload {
    let partition = |index| FetchPartition::default().with_partition(index);
    let topic = FetchTopic::default()
        .with_topic_id(TOPIC_ID)
        .with_partitions((0..partitions).map(partition).collect());
    let request = FetchRequest::default().with_topics(vec![topic]);
    let mut out = BytesMut::new();
    encode_request(&mut out, FETCH.version, 1, Some("billing"), &request).unwrap();
    let frame = out.freeze().split_off(LENGTH_SIZE);
    move || {
        let request = Request::parse(frame.clone()).unwrap();
        black_box(request.decode::<FetchRequest>().unwrap());
    }
}

/// Turns a response, with a batch of `records` for each partition, into the slices to send.
pub fn reply_to_fetch(partitions: i32, records: usize) -> impl Workload {
    let batch = batch(records);
    let partition = |index| fetch::Partition {
        high_watermark: 1000,
        last_stable_offset: 1000,
        log_start_offset: 0,
        records: vec![batch.clone()],
        ..fetch::Partition::empty(index, 0)
    };
    let topic = fetch::Topic {
        topic: TopicRef::Id(TOPIC_ID),
        partitions: (0..partitions).map(partition).collect(),
    };
    let reply = fetch::Reply { topics: vec![topic], ..fetch::Reply::default() };
    ReplyToFetch { reply, ready: Vec::new() }
}

struct ReplyToFetch {
    reply: fetch::Reply,
    ready: Vec<fetch::Reply>,
}

impl Workload for ReplyToFetch {
    fn refill(&mut self) {
        self.ready.resize_with(ROUND as usize, || self.reply.clone());
    }

    fn operate(&mut self) {
        black_box(self.ready.pop().unwrap().encode(black_box(FETCH)));
    }
}
