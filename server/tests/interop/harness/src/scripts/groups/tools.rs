//! FindCoordinator, ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use anyhow::Result;
use skidway_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, ListGroupsRequest,
};

use super::{Member, classic, consumer, offsets};
use crate::scripts::setup::text;
use crate::session::Session;

/// A group in each state, by name.
fn groups_in_each_state(s: &mut Session) -> Result<Vec<(&'static str, GroupId)>> {
    let (topic, plain) = (s.create("a", 2, &[])?, Member::outsider(s.group("plain")?));
    offsets::store(s, &plain, &topic)?;
    let left = consumer::member(s, "deserted")?;
    s.call(3, &classic::leave(3, &left, None))?;
    Ok(vec![
        ("plain", plain.group),
        ("missing", s.group("missing")?),
        ("emptied", s.emptied("emptied")?.group),
        ("syncing", s.joined("syncing", None)?.group),
        ("stable", s.stable("stable", Some("one"))?.group),
        ("rebalancing", s.rebalancing("rebalancing")?.group),
        ("modern", consumer::member(s, "modern")?.group),
        ("deserted", left.group),
    ])
}

pub(in crate::scripts) fn find_coordinator(s: &mut Session) -> Result<()> {
    let group = s.group("a")?.0;
    for (step, kind, key) in [
        ("a group", 0, group.clone()),
        ("an empty name", 0, text("")),
        ("an unknown kind", 9, group),
    ] {
        let request = FindCoordinatorRequest::default().with_key_type(kind);
        match s.version {
            0 if kind != 0 => {}
            ..4 => s.ask(step, &request.with_key(key))?,
            _ => s.ask(step, &request.with_coordinator_keys(vec![key, text("b")]))?,
        }
    }
    Ok(())
}

pub(in crate::scripts) fn list(s: &mut Session) -> Result<()> {
    groups_in_each_state(s)?;
    for (step, since, states, kinds) in [
        ("all", 0, &[][..], &[][..]),
        ("by state", 4, &["stable", " EMPTY"], &[]),
        ("an unknown state", 4, &["sleepy"], &[]),
        ("by kind", 5, &[], &["Consumer"]),
        ("by both", 5, &["Empty"], &["classic", "other"]),
    ] {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().copied().map(text).collect())
            .with_types_filter(kinds.iter().copied().map(text).collect());
        if s.version >= since {
            s.ask_and(step, &request, |s, reply| {
                reply.groups.retain(|group| s.owns(&group.group_id));
                reply.groups.sort_by(|a, b| a.group_id.cmp(&b.group_id));
            })?;
        }
    }
    Ok(())
}

pub(in crate::scripts) fn describe_classic(s: &mut Session) -> Result<()> {
    for (step, group) in groups_in_each_state(s)? {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![group])
            .with_include_authorized_operations(s.version >= 4);
        s.ask_and(step, &request, |_, reply| {
            for members in reply.groups.iter_mut().map(|group| &mut group.members) {
                members.sort_by_key(|it| it.member_assignment.len());
                members.iter_mut().for_each(|it| it.member_id = text("any"));
            }
        })?;
    }
    Ok(())
}

pub(in crate::scripts) fn describe_consumer(s: &mut Session) -> Result<()> {
    for (step, group) in groups_in_each_state(s)? {
        let request = ConsumerGroupDescribeRequest::default()
            .with_group_ids(vec![group])
            .with_include_authorized_operations(s.version >= 1);
        s.ask(step, &request)?;
    }
    Ok(())
}

pub(in crate::scripts) fn delete(s: &mut Session) -> Result<()> {
    for (step, group) in groups_in_each_state(s)? {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        s.ask(step, &request)?;
        s.ask(&format!("{step} again"), &request)?;
        offsets::note_all(s, &format!("offsets of {step}"), &group)?;
    }
    Ok(())
}
