//! DescribeTransactions, ListTransactions, DescribeProducers and WriteTxnMarkers.

use anyhow::Result;
use skidway_protocol::messages::describe_producers_request::TopicRequest;
use skidway_protocol::messages::describe_transactions_response::TransactionState;
use skidway_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use skidway_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    TransactionalId, WriteTxnMarkersRequest,
};
use skidway_records::{ProducerEpoch, ProducerId, Sequence};

use super::Producer;
use super::Protocol::{New, Old};
use crate::scripts::fetch;
use crate::scripts::setup::{Topic, records, text};
use crate::session::Session;

/// A producer in each state, each at an epoch of its own.
fn producers_in_each_state(s: &mut Session, topic: &Topic) -> Result<[Producer; 4]> {
    let empty = s.producer("empty")?;
    let mut aborted = s.producer("aborted")?;
    s.write(&mut aborted, Old, topic)?;
    s.end(&mut aborted, Old, false)?;
    let mut committed = s.producer("committed")?;
    s.write(&mut committed, New, topic)?;
    s.end(&mut committed, New, true)?;
    let mut ongoing = s.producer("ongoing")?;
    for _ in 0..2 {
        s.write(&mut ongoing, New, topic)?;
        s.end(&mut ongoing, New, true)?;
    }
    s.write(&mut ongoing, New, topic)?;
    s.write(&mut ongoing, New, topic)?;
    s.add(&ongoing, topic, &[1])?;
    Ok([empty, aborted, committed, ongoing])
}

pub(super) fn sort_partitions(state: &mut TransactionState) {
    state.topics.sort_by(|a, b| a.topic.cmp(&b.topic));
    for topic in &mut state.topics {
        topic.partitions.sort_unstable();
    }
}

pub(super) fn describe<'a>(
    names: impl IntoIterator<Item = &'a TransactionalId>,
) -> DescribeTransactionsRequest {
    DescribeTransactionsRequest::default()
        .with_transactional_ids(names.into_iter().cloned().collect())
}

pub(in crate::scripts) fn describes(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let (producers, unknown) = (producers_in_each_state(s, topic)?, s.transactional_id("unknown")?);
    for (step, request) in [
        ("each state", describe(producers.iter().map(|it| &it.name))),
        ("an unknown name", describe([&unknown, &producers[0].name])),
        ("a name twice", describe([&producers[0].name; 2])),
        ("an empty name", describe([&TransactionalId::default()])),
        ("no names", describe([])),
    ] {
        s.ask_and(step, &request, |_, reply| {
            reply.transaction_states.iter_mut().for_each(sort_partitions);
        })?;
    }
    Ok(())
}

pub(in crate::scripts) fn lists(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let [empty, _, _, ongoing] = producers_in_each_state(s, topic)?;
    let all = ListTransactionsRequest::default;
    s.wait_until("every coordinator has loaded", |s| Ok(s.call(0, &all())?.error_code == 0))?;
    let states =
        |names: &[&str]| all().with_state_filters(names.iter().map(|it| text(it)).collect());
    let pattern = |pattern: &str| all().with_transactional_id_pattern(Some(text(pattern)));
    let ids = vec![empty.id, ongoing.id, (-5).into()];
    for (step, since, request) in [
        ("all", 0, all()),
        ("two states", 0, states(&["Ongoing", "CompleteAbort"])),
        ("rare states", 0, states(&["Dead", "PrepareEpochFence", "PrepareCommit"])),
        ("an unknown state", 0, states(&["ongoing"])),
        ("known and unknown states", 0, states(&["Empty", "Odd"])),
        ("ids", 0, all().with_producer_id_filters(ids.clone())),
        ("ids and a state", 0, states(&["Empty"]).with_producer_id_filters(ids)),
        ("older than an hour", 1, all().with_duration_filter(3_600_000)),
        ("a negative age", 1, all().with_duration_filter(-9)),
        ("a pattern", 2, pattern(".*-(empty|ongoing)")),
        ("a pattern for part of a name", 2, pattern("empty")),
        ("an empty pattern", 2, pattern("")),
        ("a bad pattern", 2, pattern("(")),
    ] {
        if s.version >= since {
            s.ask_and(step, &request, |s, reply| {
                reply.transaction_states.retain(|it| s.owns(&it.transactional_id));
            })?;
        }
    }
    Ok(())
}

fn ask_producers(s: &mut Session, step: &str, topics: &[(&Topic, &[i32])]) -> Result<()> {
    let topics = topics.iter().map(|(topic, partitions)| {
        TopicRequest::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(partitions.to_vec())
    });
    let request = DescribeProducersRequest::default().with_topics(topics.collect());
    let mut reply = s.call(0, &request)?;
    for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
        partition.active_producers.sort_by_key(|it| it.producer_epoch);
    }
    s.note(step, &reply);
    Ok(())
}

pub(in crate::scripts) fn describes_producers(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 3, &[])?;
    producers_in_each_state(s, topic)?;
    let idempotent = skidway_records::Producer { id: ProducerId(1 << 40), epoch: ProducerEpoch(0) };
    let batch = records(&[5, 3]).producer(idempotent, Sequence(0));
    s.append(topic, 0, batch.finish().into_bytes())?;
    let mut silent = s.producer("silent")?;
    s.add(&silent, topic, &[2])?;
    s.end(&mut silent, Old, true)?;

    let (missing, name) = (&s.missing(), text("no/slash").into());
    let bad = &Topic { name, ..s.missing() };
    ask_producers(s, "each state", &[(topic, &[0])])?;
    ask_producers(s, "added but not written", &[(topic, &[1])])?;
    ask_producers(s, "only a marker", &[(topic, &[2])])?;
    ask_producers(s, "unknown partitions", &[(topic, &[3, -1])])?;
    ask_producers(s, "unknown topics", &[(missing, &[0]), (bad, &[0])])?;
    ask_producers(s, "no partitions", &[(topic, &[])])?;
    ask_producers(s, "no topics", &[])
}

fn marker(producer: &Producer, topic: &Topic, partitions: &[i32]) -> WritableTxnMarker {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(partitions.into());
    WritableTxnMarker::default()
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_topics(vec![topic])
}

pub(in crate::scripts) fn writes_markers(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let (hung, other) = (&mut s.producer("hung")?, &mut s.producer("other")?);
    s.write(hung, Old, topic)?;
    s.write(other, New, topic)?;
    let abort = marker(hung, topic, &[0]).with_coordinator_epoch(5);
    let commit = marker(&other.at(2), topic, &[0]).with_transaction_result(true);
    for (step, markers) in [
        ("no markers", vec![]),
        ("an unknown topic", vec![marker(hung, &s.missing(), &[0])]),
        ("unknown partitions", vec![marker(hung, topic, &[2, -1])]),
        ("an older epoch", vec![marker(&hung.at(0), topic, &[0])]),
        ("an abort", vec![abort.clone()]),
        ("the same again", vec![abort.clone()]),
        ("an older coordinator", vec![abort.with_coordinator_epoch(4)]),
        ("a commit at the next epoch", vec![commit]),
        ("a stranger to the partition", vec![marker(hung, topic, &[1, 2])]),
    ] {
        s.ask(step, &WriteTxnMarkersRequest::default().with_markers(markers))?;
        ask_producers(s, &format!("the producers after {step}"), &[(topic, &[0, 1])])?;
    }
    let all = fetch::request(topic, [fetch::at(0, 0)]).with_isolation_level(1);
    let mut reply = s.call(12, &all)?;
    fetch::normalize(s, &mut reply);
    s.note("what is committed", &reply);
    s.note_state("what the coordinator believes", hung)
}
