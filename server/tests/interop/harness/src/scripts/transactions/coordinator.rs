//! FindCoordinator, InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use anyhow::Result;
use skidway_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use skidway_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    GroupId, InitProducerIdRequest, TransactionalId,
};

use super::producer_states::ask_from_each;
use super::{PROTOCOLS, Producer, Protocol, TIMEOUT_MS, records};
use crate::scripts::fetch::note_log;
use crate::scripts::setup::{Topic, text};
use crate::session::Session;

pub(super) fn init(name: &TransactionalId) -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(Some(name.clone()))
        .with_transaction_timeout_ms(TIMEOUT_MS)
}

pub(super) fn bump(producer: &Producer) -> InitProducerIdRequest {
    init(&producer.name).with_producer_id(producer.id).with_producer_epoch(producer.epoch)
}

pub(super) fn add_partitions(
    version: i16,
    producer: &Producer,
    topics: &[(&Topic, &[i32])],
) -> AddPartitionsToTxnRequest {
    let topics = topics.iter().map(|(topic, partitions)| {
        AddPartitionsToTxnTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.to_vec())
    });
    let request = AddPartitionsToTxnRequest::default();
    if version < 4 {
        return request
            .with_v3_and_below_transactional_id(producer.name.clone())
            .with_v3_and_below_producer_id(producer.id)
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(topics.collect());
    }
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_topics(topics.collect());
    request.with_transactions(vec![transaction])
}

pub(super) fn add_offsets(producer: &Producer, group: &GroupId) -> AddOffsetsToTxnRequest {
    AddOffsetsToTxnRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(group.clone())
}

pub(super) fn end(producer: &Producer, commit: bool) -> EndTxnRequest {
    EndTxnRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_committed(commit)
}

pub(in crate::scripts) fn finds(s: &mut Session) -> Result<()> {
    let name = s.transactional_id("a")?.0;
    let request = FindCoordinatorRequest::default().with_key_type(1);
    for (step, key) in [("a transactional id", name), ("an empty one", text(""))] {
        match s.version {
            ..4 => s.ask(step, &request.clone().with_key(key))?,
            _ => s.ask(step, &request.clone().with_coordinator_keys(vec![key]))?,
        }
    }
    Ok(())
}

fn ask_init(s: &mut Session, step: &str, request: &InitProducerIdRequest) -> Result<()> {
    s.ask_and(step, request, |s, reply| {
        if reply.error_code == 0 && reply.producer_epoch == 0 {
            s.alias("producer_id", reply.producer_id, "a new id");
        }
    })
}

pub(in crate::scripts) fn inits(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 1, &[])?;
    let producer = s.producer("timeouts")?;
    for timeout in [-1, 0, 1, 900_000, 900_001] {
        let request = init(&producer.name).with_transaction_timeout_ms(timeout);
        s.ask(&format!("a timeout of {timeout}"), &request)?;
        s.note_state(&format!("after a timeout of {timeout}"), &producer)?;
    }
    let name = s.transactional_id("new")?;
    ask_init(s, "a new name", &init(&name))?;
    ask_init(s, "a second instance", &init(&name))?;
    let name = s.transactional_id(&"long\n/é".repeat(100))?;
    ask_init(s, "a long and odd name", &init(&name))?;

    for protocol in PROTOCOLS {
        let topic = &s.create(&format!("{protocol:?}"), 1, &[])?;
        let step = format!("over an open transaction of {protocol:?}");
        let mut producer = s.producer(&step)?;
        s.write(&mut producer, protocol, topic)?;
        s.ask(&step, &init(&producer.name))?;
        s.note_state(&format!("{step}, leaves"), &producer)?;
        note_log(s, &format!("{step}, writes"), topic, 0)?;
        s.ask(&format!("{step}, again"), &init(&producer.name))?;
    }
    if s.version < 3 {
        return Ok(());
    }
    s.ask("an id without an epoch", &bump(&producer.at(-1)))?;
    let request = init(&producer.name).with_producer_epoch(0);
    s.ask("an epoch without an id", &request)?;
    ask_from_each(s, "a bump", topic, &[5], |s, step, producer| ask_init(s, step, &bump(producer)))
}

pub(in crate::scripts) fn adds_partitions(s: &mut Session) -> Result<()> {
    let (a, b) = (&s.create("a", 3, &[])?, &s.create("b", 1, &[])?);
    let (missing, version) = (&s.missing(), s.version);
    let producer = &s.producer("plain")?;
    let cases = [
        ("an unknown topic", &[(a, &[0][..]), (missing, &[0])][..]),
        ("unknown partitions", &[(a, &[0, 3, -1])]),
        ("no topics", &[]),
        ("a partition", &[(a, &[0])]),
        ("the same again", &[(a, &[0])]),
        ("a partition twice", &[(a, &[1, 1])]),
        ("old and new partitions", &[(a, &[2, 0]), (b, &[0])]),
    ];
    for (step, topics) in cases {
        s.ask(step, &add_partitions(version, producer, topics))?;
        s.note_state(&format!("after {step}"), producer)?;
    }
    let nameless = &producer.named(TransactionalId::default());
    s.ask("no name", &add_partitions(version, nameless, &[(a, &[0])]))?;
    ask_from_each(s, "adding", a, &[3, 5], |s, step, producer| {
        s.ask(step, &add_partitions(version, producer, &[(a, &[0, 1])]))
    })?;
    if version < 4 {
        return Ok(());
    }

    let mut both = add_partitions(version, producer, &[(a, &[0])]);
    let other = add_partitions(version, &s.producer("other")?.at(0), &[(b, &[0])]);
    both.transactions.extend(other.transactions);
    s.ask("two transactions", &both)?;
    ask_from_each(s, "verifying", a, &[5], |s, step, producer| {
        let mut request = add_partitions(version, producer, &[(a, &[0, 1])]);
        request.transactions[0].verify_only = true;
        s.ask(step, &request)
    })
}

pub(in crate::scripts) fn adds_offsets(s: &mut Session) -> Result<()> {
    let (topic, group) = (&s.create("a", 1, &[])?, &s.group("g")?);
    let producer = &s.producer("plain")?;
    s.ask("no group", &add_offsets(producer, &GroupId::default()))?;
    s.note_state("after no group", producer)?;
    let nameless = &producer.named(TransactionalId::default());
    s.ask("no name", &add_offsets(nameless, group))?;
    ask_from_each(s, "adding", topic, &[4], |s, step, producer| {
        s.ask(step, &add_offsets(producer, group))
    })
}

pub(in crate::scripts) fn ends(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    let protocol = match s.version {
        ..5 => Protocol::Old,
        _ => Protocol::New,
    };
    for (what, commit) in [("a commit", true), ("an abort", false)] {
        let topic = &s.create(&format!("{commit}"), 2, &[])?;
        let mut producer = s.producer(what)?;
        s.write(&mut producer, protocol, topic)?;
        s.add(&producer, topic, &[1])?;
        s.ask(what, &end(&producer, commit))?;
        s.note_state(&format!("after {what}"), &producer)?;
        note_log(s, &format!("the log of {what}"), topic, 0)?;
        note_log(s, &format!("an unwritten log of {what}"), topic, 1)?;
    }
    let nameless = &s.producer("plain")?.named(TransactionalId::default());
    s.ask("no name", &end(nameless, true))?;
    for (what, commit) in [("a commit", true), ("an abort", false)] {
        ask_from_each(s, what, topic, &[4, 5], |s, step, producer| {
            s.ask(step, &end(producer, commit))
        })?;
    }
    Ok(())
}

/// A transaction on three leaders, and its requests at a node that is not its coordinator.
pub(in crate::scripts) fn cluster(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2], &[2, 3], &[3, 1]])?;
    let (producer, version) = (&s.producer("plain")?, s.version);
    let coordinator = s.node;
    if version < 5 {
        s.add(producer, topic, &[0, 1, 2])?;
    }
    for node in s.nodes() {
        s.node = node;
        let request = records::produce(producer, topic, &[node - 1]);
        s.note_reply(
            &format!("a write to node {node}"),
            if version < 5 { 11 } else { 12 },
            &request,
        )?;
    }

    s.node = coordinator % 3 + 1;
    s.ask("an end elsewhere", &end(producer, true))?;
    s.note_reply("an init elsewhere", 4, &init(&producer.name))?;
    s.note_reply("a partition elsewhere", 3, &add_partitions(3, producer, &[(topic, &[0])]))?;
    s.note_reply("offsets elsewhere", 3, &add_offsets(producer, &GroupId(text("g"))))?;
    s.note_reply("a description elsewhere", 0, &super::tools::describe([&producer.name]))?;

    s.node = coordinator;
    s.ask("an end", &end(producer, true))?;
    s.note_state("after the end", producer)?;
    for node in s.nodes() {
        s.node = node;
        note_log(s, &format!("the log of node {node}"), topic, node - 1)?;
    }
    Ok(())
}
