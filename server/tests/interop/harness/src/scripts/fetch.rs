//! Fetch.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use skidway_protocol::messages::{FetchRequest, FetchResponse};
use skidway_records::{CheckedBatch, Codec, Codecs, Marker, ReadError};
use skidway_test_kit::client::whole_batches;

use super::produce::compressed;
use super::setup::{EPOCH, Topic, batch, records};
use crate::session::{Session, is_recent};

pub(super) fn at(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20)
}

pub(super) fn request(topic: &Topic, partitions: impl Into<Vec<FetchPartition>>) -> FetchRequest {
    let topic = FetchTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(partitions.into());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

fn describe_batch(s: &Session, batch: &CheckedBatch) -> Result<String, ReadError> {
    let time = |time: i64| match time {
        -1 => "none".into(),
        _ if is_recent(time) => "now".into(),
        _ => (time - *EPOCH).to_string(),
    };
    let header = batch.header();
    let mut text = format!(
        "{}..{} epoch {} {:?} {:?} max {}",
        header.base_offset(),
        header.end_offset(),
        header.leader_epoch(),
        header.codec(),
        header.timestamp_type(),
        time(header.max_timestamp().0),
    );
    if let Some(producer) = header.producer() {
        let id = s.mask("producer_id", &producer.id.to_string());
        let sequence = header.base_sequence().map_or(-1, |it| it.0);
        let _ = write!(text, " by {id}.{}.{sequence}", producer.epoch);
    }
    if header.is_transactional() {
        text += " in a transaction";
    }
    for record in batch.records(&mut Codecs::default())? {
        let record = record?;
        if let Some(marker) = Marker::parse(&record).filter(|_| header.is_control()) {
            let _ = write!(text, " {:?}", marker.outcome);
        }
        let contents = format!("{:?}", (record.key, record.value, record.headers));
        let digest = crc_fast::crc32_iscsi(contents.as_bytes());
        let _ = write!(text, " ({}@{} {digest:x})", record.offset, time(record.timestamp.0));
    }
    Ok(text)
}

/// What a consumer would make of `records`, as text. It ignores a last batch that is incomplete.
fn describe(s: &Session, records: Bytes) -> Bytes {
    let batches = whole_batches(records).map(|batch| match batch {
        Ok(batch) => describe_batch(s, &batch).unwrap_or_else(|error| error.to_string()),
        Err(error) => error.to_string(),
    });
    batches.collect::<Vec<_>>().join("; ").into()
}

pub(super) fn normalize(s: &mut Session, reply: &mut FetchResponse) {
    if reply.session_id != 0 {
        s.alias("session_id", reply.session_id, "a session");
    }
    for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.records = partition.records.take().map(|it| describe(s, it));
    }
}

pub(super) fn ask(s: &mut Session, step: &str, request: &FetchRequest) -> Result<()> {
    s.ask_and(step, request, normalize)
}

/// Records all that a partition holds.
pub(super) fn note_log(s: &mut Session, step: &str, topic: &Topic, partition: i32) -> Result<()> {
    let mut reply = s.call(12, &request(topic, [at(partition, 0)]))?;
    let records = reply.responses[0].partitions[0].records.take();
    s.note(step, &records.map(|it| describe(s, it)));
    Ok(())
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 4, &[])?;
    for times in [&[0, 1, 2][..], &[3], &[4, 5]] {
        s.append(topic, 0, batch(times))?;
    }
    s.append(topic, 1, compressed(records(&[0, 1]), Codec::Lz4))?;
    s.append(topic, 3, compressed(records(&[0, 1]), Codec::Zstd))?;

    for offset in [0, 1, 3, 6, 7, -1] {
        ask(s, &format!("offset {offset}"), &request(topic, [at(0, offset)]))?;
    }
    let committed = request(topic, [at(0, 4), at(2, 0), at(1, 9)]).with_isolation_level(1);
    for (step, request) in [
        ("several partitions", request(topic, [at(1, 0), at(2, 0), at(0, 4), at(9, 0), at(-1, 0)])),
        ("a partition twice", request(topic, [at(0, 0), at(0, 4)])),
        ("zstd", request(topic, [at(3, 0)])),
        ("read committed", committed),
        ("an unknown topic", request(&s.missing(), [at(0, 0)])),
        ("no topics", FetchRequest::default()),
    ] {
        ask(s, step, &request)?;
    }
    limits(s, topic)?;
    epochs(s, topic)?;
    waiting(s, topic)
}

fn limits(s: &mut Session, topic: &Topic) -> Result<()> {
    let two_batches = (batch(&[0, 1, 2]).len() + batch(&[3]).len()) as i32;
    for limit in [0, 1, two_batches - 1, two_batches] {
        let partitions = [at(2, 0), at(0, 0), at(1, 0)];
        let limited = partitions.clone().map(|it| it.with_partition_max_bytes(limit));
        for (of_what, request) in [
            ("of one partition", request(topic, [at(0, 0)]).with_max_bytes(limit)),
            ("a partition", request(topic, limited)),
            ("in all", request(topic, partitions).with_max_bytes(limit)),
        ] {
            ask(s, &format!("{limit} bytes {of_what}"), &request)?;
        }
    }
    Ok(())
}

fn epochs(s: &mut Session, topic: &Topic) -> Result<()> {
    if s.version >= 9 {
        for epoch in [0, 1] {
            let partition = at(0, 4).with_current_leader_epoch(epoch);
            ask(s, &format!("leader epoch {epoch}"), &request(topic, [partition]))?;
        }
    }
    if s.version >= 12 {
        for (epoch, offset) in [(0, 4), (0, 9), (3, 4)] {
            let request = request(topic, [at(0, offset).with_last_fetched_epoch(epoch)]);
            ask(s, &format!("last fetched epoch {epoch} at {offset}"), &request)?;
        }
    }
    Ok(())
}

fn waiting(s: &mut Session, topic: &Topic) -> Result<()> {
    let too_much = request(topic, [at(0, 4)]).with_min_bytes(10_000).with_max_wait_ms(60);
    let start = Instant::now();
    ask(s, "too few bytes", &too_much)?;
    s.note("too few bytes are waited on", &(start.elapsed() >= Duration::from_millis(55)));

    // These wait for longer than the session does, so only an early answer passes.
    let long_poll = |partitions: &[_]| request(topic, partitions).with_max_wait_ms(600_000);
    ask(s, "an error ends the wait", &long_poll(&[at(2, 0), at(0, 99)]))?;
    ask(s, "no bytes are needed", &long_poll(&[at(2, 0)]).with_min_bytes(0))?;
    let mut consumer = s.take_connection()?;
    let id = consumer.send(s.version, &long_poll(&[at(2, 0)]))?;
    s.append(topic, 2, batch(&[9]))?;
    let mut reply = consumer.receive::<FetchRequest>(s.version, id)?;
    normalize(s, &mut reply);
    s.note("an append ends the wait", &reply);
    Ok(())
}

pub(super) fn sessions(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 3, &[])?;
    s.append(topic, 0, batch(&[0, 1]))?;
    let mut id = 0;
    let opening = request(topic, [at(0, 0), at(1, 0)]).with_session_epoch(0);
    s.ask_and("opening", &opening, |s, reply| {
        id = reply.session_id;
        normalize(s, reply);
    })?;
    let unchanged = |epoch| FetchRequest::default().with_session_id(id).with_session_epoch(epoch);
    let moved = |epoch, partitions: &[_]| {
        request(topic, partitions).with_session_id(id).with_session_epoch(epoch)
    };

    ask(s, "the same offsets", &unchanged(1))?;
    ask(s, "caught up", &moved(2, &[at(0, 2)]))?;
    s.append(topic, 1, batch(&[2]))?;
    ask(s, "new records", &unchanged(3))?;
    ask(s, "adding partitions", &moved(4, &[at(1, 1), at(2, 0), at(7, 0)]))?;
    ask(s, "an error is repeated", &unchanged(5))?;

    s.append(topic, 0, batch(&[3]))?;
    let forgotten = ForgottenTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![0, 7]);
    ask(s, "forgetting partitions", &unchanged(6).with_forgotten_topics_data(vec![forgotten]))?;

    s.append(topic, 1, batch(&[4]))?;
    s.append(topic, 2, batch(&[5]))?;
    ask(s, "room for one partition", &unchanged(7).with_max_bytes(1))?;
    ask(s, "the other's turn", &unchanged(8).with_max_bytes(1))?;

    let original = s.take_connection()?;
    ask(s, "a wrong epoch on another connection", &unchanged(99))?;
    s.give_connection(original);
    ask(s, "a wrong epoch", &unchanged(99))?;
    ask(s, "an unknown session", &unchanged(9).with_session_id(id ^ 0x1234))?;
    ask(s, "closing", &moved(-1, &[at(0, 2)]))?;
    ask(s, "after closing", &unchanged(9))?;
    ask(s, "opening with no partitions", &FetchRequest::default().with_session_epoch(0))
}

pub(super) fn cluster(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2]])?;
    s.append(topic, 0, batch(&[0, 1]))?;
    s.node = 2;
    s.wait_until("the follower has the high watermark", |s| {
        Ok(s.call(12, &request(topic, [at(0, 0)]))?.responses[0].partitions[0].high_watermark == 2)
    })?;
    for (node, role) in [(1, "the leader"), (2, "a follower"), (3, "no replica")] {
        s.node = node;
        ask(s, &format!("from {role}"), &request(topic, [at(0, 0)]))?;
        ask(s, &format!("past the end from {role}"), &request(topic, [at(0, 5)]))?;
    }
    s.node = 1;
    super::elect_leaders::move_leader(s, topic, &[2, 1])?;
    s.node = 2;
    ask(s, "a stale leader epoch", &request(topic, [at(0, 0).with_current_leader_epoch(0)]))
}
