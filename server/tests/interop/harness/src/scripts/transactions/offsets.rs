//! TxnOffsetCommit, and OffsetFetch of offsets that a transaction holds.

use anyhow::{Result, ensure};
use skidway_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use skidway_protocol::messages::{
    DeleteGroupsRequest, GroupId, TransactionalId, TxnOffsetCommitRequest,
};

use super::producer_states::ask_from_each;
use super::{PROTOCOLS, Producer, Protocol, TIMEOUT_MS, coordinator};
use crate::scripts::groups::{self, Member, consumer, offsets};
use crate::scripts::setup::{Topic, text};
use crate::session::Session;

fn commit(
    producer: &Producer,
    member: &Member,
    topic: &Topic,
    offsets: &[(i32, i64, Option<&str>)],
) -> TxnOffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset, metadata)| {
        TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(0)
            .with_committed_metadata(metadata.map(text))
    });
    let topic = TxnOffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect());
    TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(member.group.clone())
        .with_member_id(member.id.clone())
        .with_generation_id(member.generation)
        .with_topics(vec![topic])
}

/// Adds the group to the transaction, unless TxnOffsetCommit does that itself at `version`.
fn add_group(s: &mut Session, version: i16, producer: &Producer, group: &GroupId) -> Result<()> {
    if version < 5 {
        let reply = s.call(3, &coordinator::add_offsets(producer, group))?;
        ensure!(reply.error_code == 0, "{reply:?}");
    }
    Ok(())
}

pub(in crate::scripts) fn commits(s: &mut Session) -> Result<()> {
    let (topic, version) = (&s.create("a", 4, &[])?, s.version);
    let protocol = PROTOCOLS[usize::from(version >= 5)];
    let outsider = &Member::outsider(s.group("plain")?);
    let producer = &mut s.producer("plain")?;
    let (one, mixed) = ([(0, 9, None)], offsets::good_and_bad());
    add_group(s, version, producer, &outsider.group)?;
    s.ask("good and bad", &commit(producer, outsider, topic, &mixed))?;
    let request = commit(producer, outsider, &s.missing(), &one);
    s.ask("an unknown topic", &request)?;
    s.ask("no topics", &request.with_topics(Vec::new()))?;
    let nameless = &producer.named(TransactionalId::default());
    s.ask("no name", &commit(nameless, outsider, topic, &mixed[..1]))?;
    s.note_state("before the end", producer)?;
    offsets::note_all(s, "what shows before the end", &outsider.group)?;
    s.end(producer, protocol, true)?;
    offsets::note_all(s, "what was kept", &outsider.group)?;

    let (stable, modern) = (s.stable("taken", None)?, consumer::member(s, "new")?);
    let mut members = vec![
        ("an outsider to a group", Member::outsider(stable.group)),
        ("an outsider to a modern one", Member::outsider(modern.group.clone())),
        ("an outsider to no group", Member::outsider(GroupId::default())),
    ];
    if version >= 3 {
        members.extend(groups::member_states(s)?);
        members.extend([
            ("an old epoch", modern.at(modern.generation - 1)),
            ("a future epoch", modern.at(99)),
            ("the consumer protocol", modern),
        ]);
        let fenced = s.stable("static", Some("one"))?.with_id("other");
        add_group(s, version, producer, &fenced.group)?;
        let request = commit(producer, &fenced, topic, &one);
        let request = request.with_group_instance_id(Some("one".into()));
        s.ask("a fenced instance", &request)?;
    }
    for (step, member) in members {
        add_group(s, version, producer, &member.group)?;
        s.ask(step, &commit(producer, &member, topic, &one))?;
    }
    s.end(producer, protocol, false)?;

    ask_from_each(s, "a commit", topic, &[4, 5], |s, step, producer| {
        s.ask(step, &commit(producer, outsider, topic, &one))
    })
}

/// Has a new producer commit `offset` for partitions 0 and 1, and leaves its transaction open.
fn pending(
    s: &mut Session,
    protocol: Protocol,
    member: &Member,
    topic: &Topic,
    offset: i64,
) -> Result<Producer> {
    let producer = s.producer(&format!("{protocol:?} {offset}"))?;
    let version = if let Protocol::New = protocol { 5 } else { 4 };
    add_group(s, version, &producer, &member.group)?;
    let offsets = [(0, offset, None), (1, offset, Some("pending"))];
    let reply = s.call(version, &commit(&producer, member, topic, &offsets))?;
    let mut partitions = reply.topics[0].partitions.iter();
    ensure!(partitions.all(|it| it.error_code == 0), "{reply:?}");
    Ok(producer)
}

pub(in crate::scripts) fn fetches(s: &mut Session) -> Result<()> {
    let (topic, version) = (&s.create("a", 3, &[])?, s.version);
    for protocol in PROTOCOLS {
        let member = &Member::outsider(s.group(&format!("{protocol:?}"))?);
        let ask_all = |s: &mut Session, when: &str| {
            let some = Some((topic, &[0, 1, 2][..]));
            for (what, wanted) in [("some", some), ("all", None)] {
                for stable in [false, true] {
                    let request = offsets::fetch(version, member, wanted);
                    let step = format!("{what} {when} of {protocol:?}, stable {stable}");
                    s.ask(&step, &request.with_require_stable(stable))?;
                }
            }
            anyhow::Ok(())
        };
        let mut aborted = pending(s, protocol, member, topic, 10)?;
        ask_all(s, "in a new group")?;
        offsets::store(s, member, topic)?;
        ask_all(s, "beside a plain commit")?;
        s.end(&mut aborted, protocol, false)?;
        ask_all(s, "after an abort")?;

        let mut first = pending(s, protocol, member, topic, 20)?;
        let mut second = pending(s, protocol, member, topic, 30)?;
        s.end(&mut second, protocol, true)?;
        ask_all(s, "after the later of two commits")?;
        s.end(&mut first, protocol, true)?;
        ask_all(s, "after the earlier too")?;

        let mut overtaken = pending(s, protocol, member, topic, 40)?;
        offsets::store(s, member, topic)?;
        s.end(&mut overtaken, protocol, true)?;
        ask_all(s, "after a commit that was overtaken")?;

        let fenced = pending(s, protocol, member, topic, 50)?;
        s.init(&fenced.name, TIMEOUT_MS)?;
        ask_all(s, "after fencing")?;

        let mut orphaned = pending(s, protocol, member, topic, 60)?;
        let delete = DeleteGroupsRequest::default().with_groups_names(vec![member.group.clone()]);
        s.note_reply(&format!("deleting the group of {protocol:?}"), 2, &delete)?;
        ask_all(s, "in a deleted group")?;
        s.end(&mut orphaned, protocol, true)?;
        ask_all(s, "after a commit to a deleted group")?;
    }
    Ok(())
}
