//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use anyhow::Result;
use bytes::{BufMut, Bytes};
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::leave_group_request::MemberIdentity;
use skidway_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use skidway_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    SyncGroupRequest,
};

use super::{Member, member_states};
use crate::session::Session;

/// A consumer's first request to join, with a subscription to `topic`.
pub(super) fn join(group: &GroupId, topic: &str) -> JoinGroupRequest {
    let mut subscription = vec![0, 0, 0, 0, 0, 1];
    subscription.put_i16(topic.len() as i16);
    subscription.put_slice(topic.as_bytes());
    subscription.put_i32(-1);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(subscription.into());
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol])
}

pub(super) fn sync(member: &Member) -> SyncGroupRequest {
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(member.id.clone())
        .with_assignment(Bytes::from_static(b"share"));
    SyncGroupRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(member.id.clone())
        .with_generation_id(member.generation)
        .with_protocol_type(Some("consumer".into()))
        .with_protocol_name(Some("range".into()))
        .with_assignments(vec![assignment])
}

pub(super) fn heartbeat(member: &Member) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(member.id.clone())
        .with_generation_id(member.generation)
}

pub(super) fn leave(
    version: i16,
    member: &Member,
    instance: Option<&'static str>,
) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(member.group.clone());
    let identity = MemberIdentity::default()
        .with_member_id(member.id.clone())
        .with_group_instance_id(instance.map(Into::into));
    match version {
        ..3 => request.with_member_id(identity.member_id),
        _ => request.with_members(vec![identity]),
    }
}

/// Asks, and gives `request` with the member id of the reply, which is known as `name`.
fn ask_join(
    s: &mut Session,
    step: &str,
    name: &str,
    request: &JoinGroupRequest,
) -> Result<JoinGroupRequest> {
    let mut next = request.clone();
    s.ask_and(step, request, |s, reply: &mut JoinGroupResponse| {
        s.alias_member(&reply.member_id, name);
        reply.members.sort_by_key(|it| it.member_id != reply.member_id);
        next.member_id = reply.member_id.clone();
    })?;
    Ok(next)
}

pub(in crate::scripts) fn joins(s: &mut Session) -> Result<()> {
    let first = join(&s.group("a")?, "t");
    let mut known = ask_join(s, "a first join", "first", &first)?;
    if s.version >= 4 {
        known = ask_join(s, "with the id given", "first", &known)?;
    }
    s.ask("again before the assignment", &known)?;
    refusals(s, &first)?;

    let member =
        Member { group: known.group_id.clone(), id: known.member_id.clone(), generation: 1 };
    s.call(3, &sync(&member))?;
    s.ask("the leader again when stable", &known)?;
    s.call(3, &sync(&member.at(2)))?;

    let mut second = s.take_connection()?;
    let id = second.send(3, &first)?;
    s.wait_until("a rebalance begins", |s| {
        Ok(s.call(3, &heartbeat(&member.at(2)))?.error_code != 0)
    })?;
    let leader = s.call(s.version, &known)?;
    let follower = second.receive::<JoinGroupRequest>(3, id)?;
    s.alias_member(&follower.member_id, "second");
    s.note("the leader of two", &(leader.generation_id, leader.members.len()));
    s.note("its follower", &follower);
    s.call(3, &sync(&member.at(3)))?;
    s.ask("a follower again when stable", &first.with_member_id(follower.member_id))?;
    if s.version >= 5 { static_joins(s) } else { Ok(()) }
}

fn refusals(s: &mut Session, first: &JoinGroupRequest) -> Result<()> {
    let (join, unused, missing) = (|| first.clone(), s.group("unused")?, s.group("missing")?);
    let other = vec![JoinGroupRequestProtocol::default().with_name("other".into())];
    for (step, request) in [
        ("an empty group id", join().with_group_id(GroupId::default())),
        ("a short session", join().with_session_timeout_ms(1)),
        ("a negative session", join().with_session_timeout_ms(-1)),
        ("a long session", join().with_session_timeout_ms(i32::MAX)),
        ("an unknown member", join().with_member_id("nobody".into())),
        ("another protocol type", join().with_protocol_type("connect".into())),
        ("no protocol in common", join().with_protocols(other)),
        ("no protocol", join().with_group_id(unused.clone()).with_protocols(vec![])),
        ("no protocol type", join().with_group_id(unused).with_protocol_type("".into())),
        ("an id in an unknown group", join().with_group_id(missing).with_member_id("a".into())),
    ] {
        s.ask(step, &request)?;
    }
    Ok(())
}

fn static_joins(s: &mut Session) -> Result<()> {
    let old = s.stable("static", Some("one"))?;
    let first = join(&old.group, &s.name("a")).with_group_instance_id(Some("one".into()));
    let new = ask_join(s, "a static leader returns", "returned", &first)?;
    s.ask("its old id", &first.clone().with_member_id(old.id.clone()))?;
    s.ask("an unknown instance", &new.with_group_instance_id(Some("two".into())))?;
    let other = join(&old.group, "other").with_group_instance_id(Some("one".into()));
    let returned = s.call(s.version, &other)?;
    s.note("another subscription rebalances", &(returned.generation_id > old.generation));
    let fresh = first.with_group_id(s.group("fresh")?);
    ask_join(s, "a new static member", "fresh", &fresh).map(drop)
}

pub(in crate::scripts) fn syncs(s: &mut Session) -> Result<()> {
    for (step, member) in member_states(s)? {
        s.ask(step, &sync(&member))?;
    }
    let member = s.joined("left-out", None)?;
    s.ask("another protocol", &sync(&member).with_protocol_name(Some("other".into())))?;
    s.ask("no protocol type", &sync(&member).with_protocol_type(None))?;
    let member = s.joined("unassigned", None)?;
    s.ask("no assignment", &sync(&member).with_assignments(vec![]))?;
    if s.version >= 3 {
        let fenced = s.joined("static", Some("one"))?.with_id("other");
        s.ask("a fenced instance", &sync(&fenced).with_group_instance_id(Some("one".into())))?;
    }
    Ok(())
}

pub(in crate::scripts) fn heartbeats(s: &mut Session) -> Result<()> {
    for (step, member) in member_states(s)? {
        s.ask(step, &heartbeat(&member))?;
    }
    if s.version >= 3 {
        let member = s.stable("static", Some("one"))?;
        for (step, member, instance) in [
            ("a fenced instance", member.with_id("other"), "one"),
            ("an unknown instance", member.clone(), "two"),
            ("a static member", member, "one"),
        ] {
            s.ask(step, &heartbeat(&member).with_group_instance_id(Some(instance.into())))?;
        }
    }
    Ok(())
}

pub(in crate::scripts) fn leaves(s: &mut Session) -> Result<()> {
    for (step, member) in member_states(s)? {
        s.ask(step, &leave(s.version, &member, None))?;
    }
    if s.version >= 3 {
        let member = s.stable("static", Some("one"))?;
        s.ask("a fenced instance", &leave(3, &member.with_id("other"), Some("one")))?;
        s.ask("an unknown instance", &leave(3, &member, Some("two")))?;
        s.ask("nobody", &leave(3, &member, None).with_members(vec![]))?;
        s.ask("by instance alone", &leave(3, &member.with_id(""), Some("one")))?;
        let modern = super::consumer::member(s, "removed")?;
        s.ask("from the consumer protocol", &leave(3, &modern, None))?;
    }
    Ok(())
}
