//! Produce in a transaction, and Fetch and ListOffsets at each isolation level.

use anyhow::Result;
use skidway_protocol::messages::{FetchRequest, ProduceRequest, TransactionalId};
use skidway_records::{BatchBuilder, ProducerEpoch, ProducerId, Sequence};

use super::Protocol::{New, Old};
use super::producer_states::ask_from_each;
use super::{Producer, TIMEOUT_MS};
use crate::scripts::fetch::{self, note_log};
use crate::scripts::setup::{EPOCH, Topic, batch, records};
use crate::scripts::{list_offsets, produce};
use crate::session::Session;

fn idempotent(producer: &Producer) -> BatchBuilder {
    let writer = skidway_records::Producer {
        id: ProducerId(producer.id.0),
        epoch: ProducerEpoch(producer.epoch),
    };
    records(&[10]).producer(writer, Sequence(producer.sequence))
}

/// One record of the producer's transaction for each partition.
pub(super) fn produce(producer: &Producer, topic: &Topic, partitions: &[i32]) -> ProduceRequest {
    let batch = idempotent(producer).transactional().finish().into_bytes();
    let batches = partitions.iter().map(|&index| (index, batch.clone()));
    produce::request(topic, batches).with_transactional_id(Some(producer.name.clone()))
}

pub(in crate::scripts) fn produces(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 5, &[])?;
    let producer = &s.producer("plain")?;
    s.ask("before any is added", &produce(producer, topic, &[0]))?;
    s.add(producer, topic, &[0, 1, 2])?;
    s.ask("added and not", &produce(producer, topic, &[0, 3, 5]))?;
    s.note_state("after added and not", producer)?;
    s.ask("an unknown topic", &produce(producer, &s.missing(), &[0]))?;

    let next = |sequence| Producer { sequence, ..producer.clone() };
    s.ask("a gap", &produce(&next(2), topic, &[0]))?;
    s.ask("a first batch in mid-sequence", &produce(&next(7), topic, &[1]))?;
    let request = produce(&next(1), topic, &[0]);
    let outside = idempotent(&next(1)).finish().into_bytes();
    let outside = produce::request(topic, [(0, outside)]);
    let plain = produce::request(topic, [(4, batch(&[0]))]);
    let unopened = produce(producer, topic, &[2]);
    let name = Some(producer.name.clone());
    let empty = Some(TransactionalId::default());
    for (step, request) in [
        ("no name", request.clone().with_transactional_id(None)),
        ("a batch outside the transaction", outside.clone()),
        ("that, named", outside.with_transactional_id(name.clone())),
        ("a plain batch, named", plain.with_transactional_id(name)),
        ("acks 1", request.clone().with_acks(1)),
        ("a retry", request),
        ("an empty name", unopened.with_transactional_id(empty)),
    ] {
        s.ask(step, &request)?;
    }
    let mut mixed = produce(producer, topic, &[2]);
    let other = produce(&s.producer("other")?, topic, &[4]).topic_data.remove(0);
    mixed.topic_data[0].partition_data.extend(other.partition_data);
    s.ask("two producers", &mixed)?;
    for partition in 0..5 {
        note_log(s, &format!("log {partition}"), topic, partition)?;
    }

    let topic = &s.create("b", 1, &[])?;
    ask_from_each(s, "a write", topic, &[11, 12], |s, step, producer| {
        s.ask_and(step, &produce(producer, topic, &[0]), |_, reply| {
            // One difference would otherwise shift every later offset.
            let partition = &mut reply.responses[0].partition_responses[0];
            partition.base_offset = partition.base_offset.min(0);
        })
    })
}

/// Fills partition 0 with one commit and four aborts that overlap, and gives the producer whose
/// transaction is still open. That starts at offset 12, and the log ends at 15.
fn interleave(s: &mut Session, topic: &Topic) -> Result<Producer> {
    let (mut a, mut b, mut c) = (s.producer("a")?, s.producer("b")?, s.producer("c")?);
    s.write(&mut a, New, topic)?;
    s.write(&mut b, Old, topic)?;
    s.write(&mut c, Old, topic)?;
    s.append(topic, 0, batch(&[20]))?;
    s.end(&mut b, Old, false)?;
    s.end(&mut c, Old, true)?;
    s.write(&mut b, Old, topic)?;
    s.write(&mut a, New, topic)?;
    s.end(&mut b, Old, false)?;
    s.end(&mut a, New, false)?;
    s.write(&mut c, Old, topic)?;
    s.init(&c.name, TIMEOUT_MS)?;
    s.write(&mut a, New, topic)?;
    s.append(topic, 0, batch(&[30, 40]))?;
    Ok(a)
}

pub(in crate::scripts) fn fetches(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let mut open = interleave(s, topic)?;
    let from = |offset| fetch::request(topic, [fetch::at(0, offset)]).with_isolation_level(1);
    fetch::ask(s, "uncommitted", &from(0).with_isolation_level(0))?;
    for offset in 0..=16 {
        fetch::ask(s, &format!("from {offset}"), &from(offset))?;
    }
    for offset in [0, 3, 6, 11] {
        let one = fetch::at(0, offset).with_partition_max_bytes(1);
        let request = fetch::request(topic, [one]).with_isolation_level(1);
        fetch::ask(s, &format!("one batch from {offset}"), &request)?;
    }
    let empty = fetch::request(topic, [fetch::at(1, 0)]).with_isolation_level(1);
    fetch::ask(s, "an empty log", &empty)?;

    let (mut waiting, version) = (s.take_connection()?, s.version);
    let id = waiting.send(version, &from(12).with_max_wait_ms(60_000))?;
    s.end(&mut open, New, true)?;
    let mut reply = waiting.receive::<FetchRequest>(version, id)?;
    fetch::normalize(s, &mut reply);
    s.note("woken by a commit", &reply);
    Ok(())
}

pub(in crate::scripts) fn lists_offsets(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let mut open = interleave(s, topic)?;
    let ask_all = |s: &mut Session, when: &str| {
        let times = [10, 20, 30].map(|time| (format!("time {time}"), *EPOCH + time));
        let ends = [("latest".into(), -1), ("earliest".into(), -2)];
        for (what, time) in ends.into_iter().chain(times) {
            for level in [0, 1] {
                let both = [0, 1].map(|partition| list_offsets::at(partition, time));
                let request = list_offsets::request(topic, both).with_isolation_level(level);
                s.ask(&format!("{what} at level {level}, {when}"), &request)?;
            }
        }
        anyhow::Ok(())
    };
    ask_all(s, "while one is open")?;
    s.end(&mut open, New, true)?;
    ask_all(s, "once it has ended")
}
