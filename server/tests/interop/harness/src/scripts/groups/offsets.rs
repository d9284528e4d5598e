//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use skidway_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use skidway_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use skidway_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use skidway_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};

use super::{Member, classic, consumer, member_states};
use crate::scripts::setup::{Topic, text};
use crate::session::Session;

fn commit(
    member: &Member,
    topic: &Topic,
    offsets: &[(i32, i64, Option<&str>)],
) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset, metadata)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(0)
            .with_committed_metadata(metadata.map(text))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(member.id.clone())
        .with_generation_id_or_member_epoch(member.generation)
        .with_topics(vec![topic])
}

/// Partitions, offsets and metadata for a topic of four partitions. The first is good.
pub(in crate::scripts) fn good_and_bad() -> [(i32, i64, Option<&'static str>); 6] {
    static TOO_LONG: LazyLock<String> = LazyLock::new(|| "m".repeat(4097));
    [
        (0, 5, Some("note")),
        (1, -7, None),
        (2, 5, Some(&TOO_LONG)),
        (3, 5, Some(&TOO_LONG[..4096])),
        (4, 5, None),
        (-1, 5, None),
    ]
}

/// Commits an offset for the topic's first partition.
pub(in crate::scripts) fn store(s: &mut Session, member: &Member, topic: &Topic) -> Result<()> {
    let reply = s.call(9, &commit(member, topic, &[(0, 7, Some("note"))]))?;
    ensure!(reply.topics[0].partitions[0].error_code == 0, "{reply:?}");
    Ok(())
}

/// Asks for some partitions of a topic, or for everything.
pub(in crate::scripts) fn fetch(
    version: i16,
    member: &Member,
    wanted: Option<(&Topic, &[i32])>,
) -> OffsetFetchRequest {
    let (request, group) = (OffsetFetchRequest::default(), member.group.clone());
    if version < 8 {
        let topics = wanted.map(|(topic, indexes)| {
            let topic = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
            vec![topic.with_partition_indexes(indexes.into())]
        });
        return request.with_group_id(group).with_topics(topics);
    }
    let topics = wanted.map(|(topic, indexes)| {
        let topic = OffsetFetchRequestTopics::default().with_name(topic.name.clone());
        vec![topic.with_partition_indexes(indexes.into())]
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(group)
        .with_member_id(Some(member.id.clone()).filter(|id| !id.is_empty()))
        .with_member_epoch(member.generation);
    request.with_groups(vec![group.with_topics(topics)])
}

/// Records every offset that the group has.
pub(in crate::scripts) fn note_all(s: &mut Session, step: &str, group: &GroupId) -> Result<()> {
    s.note_reply(step, 7, &fetch(7, &Member::outsider(group.clone()), None))
}

pub(in crate::scripts) fn commits(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 4, &[])?;
    let outsider = &Member::outsider(s.group("plain")?);
    s.ask("good and bad offsets", &commit(outsider, topic, &good_and_bad()))?;
    s.ask("an unknown topic", &commit(outsider, &s.missing(), &[(0, 1, None)]))?;
    note_all(s, "what was kept", &outsider.group)?;

    let (stable, modern) = (s.stable("taken", None)?, consumer::member(s, "new")?);
    let mut members = member_states(s)?;
    members.extend([
        ("an outsider to a stable group", Member::outsider(stable.group)),
        ("an outsider to an emptied group", Member::outsider(s.emptied("left")?.group)),
        ("an outsider with an empty group id", Member::outsider(GroupId::default())),
        ("an outsider to the consumer protocol", Member::outsider(modern.group.clone())),
        ("an old epoch", modern.at(modern.generation - 1)),
        ("a future epoch", modern.at(99)),
        ("the consumer protocol", modern),
    ]);
    for (step, member) in members {
        s.ask(step, &commit(&member, topic, &[(0, 9, None), (4, 9, None)]))?;
    }
    if s.version >= 7 {
        let fenced =
            commit(&s.stable("static", Some("one"))?.with_id("other"), topic, &[(0, 1, None)]);
        s.ask("a fenced instance", &fenced.with_group_instance_id(Some("one".into())))?;
    }
    Ok(())
}

pub(in crate::scripts) fn fetches(s: &mut Session) -> Result<()> {
    let (topic, missing, version) = (&s.create("a", 2, &[])?, &s.missing(), s.version);
    let outsider = &Member::outsider(s.group("plain")?);
    let (unknown, modern) = (&outsider.of(s.group("missing")?), &consumer::member(s, "modern")?);
    store(s, outsider, topic)?;
    store(s, modern, topic)?;
    let some = Some((topic, &[0, 1, 2, -1][..]));
    for (step, member, wanted) in [
        ("some partitions", outsider, some),
        ("an unknown topic", outsider, Some((missing, &[0][..]))),
        ("an unknown group", unknown, some),
        ("everything", outsider, None),
        ("everything of an unknown group", unknown, None),
        ("the consumer protocol", modern, some),
        ("an outsider to it", &outsider.of(modern.group.clone()), some),
        ("a stranger to it", &modern.with_id("nobody"), some),
        ("a wrong epoch", &modern.at(99), some),
    ] {
        if version >= 2 || wanted.is_some() {
            s.ask(step, &fetch(version, member, wanted))?;
        }
    }
    Ok(())
}

fn delete(group: &GroupId, topics: &[&Topic]) -> OffsetDeleteRequest {
    let partition = |index| OffsetDeleteRequestPartition::default().with_partition_index(index);
    let topics = topics.iter().map(|topic| {
        let topic = OffsetDeleteRequestTopic::default().with_name(topic.name.clone());
        topic.with_partitions([0, 1, 2].map(partition).into())
    });
    OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(topics.collect())
}

pub(in crate::scripts) fn deletes(s: &mut Session) -> Result<()> {
    let (read, unread) = (&s.create("a", 2, &[])?, &s.create("b", 2, &[])?);
    let topics = [read, unread, &s.missing()];
    for (step, member) in [
        ("a group of offsets", Member::outsider(s.group("plain")?)),
        ("a stable group", s.stable("stable", None)?),
        ("the consumer protocol", consumer::member(s, "modern")?),
    ] {
        store(s, &member, read)?;
        store(s, &member, unread)?;
        s.ask(step, &delete(&member.group, &topics))?;
        note_all(s, &format!("after {step}"), &member.group)?;
    }
    let workers = classic::join(&s.group("workers")?, "t").with_protocol_type("connect".into());
    s.call(3, &workers)?;
    s.ask("a group of another kind", &delete(&workers.group_id, &topics))?;
    let missing = s.group("missing")?;
    s.ask("an unknown group", &delete(&missing, &topics))?;
    s.ask("an empty group id", &delete(&GroupId::default(), &topics))
}
