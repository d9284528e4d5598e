//! The APIs of consumer groups, and groups for their scripts to work on.

pub(super) mod classic;
pub(super) mod consumer;
pub(super) mod offsets;
pub(super) mod tools;

use anyhow::{Result, ensure};
use skidway_protocol::StrBytes;
use skidway_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use crate::session::Session;

/// A classic member that has joined.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) group: GroupId,
    pub(super) id: StrBytes,
    pub(super) generation: i32,
}

impl Session {
    /// The name of a group that doesn't exist yet, and whose coordinator is ready.
    pub(super) fn group(&mut self, name: &str) -> Result<GroupId> {
        let group = GroupId(self.name(name).0);
        let find = FindCoordinatorRequest::default().with_key(group.0.clone());
        let fetch = OffsetFetchRequest::default().with_group_id(group.clone());
        self.wait_until("the coordinator is ready", |s| {
            Ok(s.call(0, &find)?.error_code == 0 && s.call(7, &fetch)?.error_code == 0)
        })?;
        Ok(group)
    }

    /// The first member of a new group, which reads the topic called "a" and is yet to assign.
    fn joined(&mut self, name: &str, instance: Option<&'static str>) -> Result<Member> {
        let join = classic::join(&self.group(name)?, &self.name("a"));
        let version = if instance.is_some() { 5 } else { 3 };
        let join = join.with_group_instance_id(instance.map(Into::into));
        let joined = self.call(version, &join)?;
        ensure!(joined.error_code == 0, "{joined:?}");
        self.alias_member(&joined.member_id, name);
        Ok(Member { group: join.group_id, id: joined.member_id, generation: joined.generation_id })
    }

    /// The only member of a new, stable group.
    pub(super) fn stable(&mut self, name: &str, instance: Option<&'static str>) -> Result<Member> {
        let member = self.joined(name, instance)?;
        let synced = self.call(3, &classic::sync(&member))?;
        ensure!(synced.error_code == 0, "{synced:?}");
        Ok(member)
    }

    /// A member of a new group whose other member's join, left unanswered, has begun a rebalance.
    fn rebalancing(&mut self, name: &str) -> Result<Member> {
        let member = self.stable(name, None)?;
        let join = classic::join(&member.group, &self.name("a"));
        self.take_connection()?.send(3, &join)?;
        self.wait_until("a rebalance begins", |s| {
            Ok(s.call(3, &classic::heartbeat(&member))?.error_code != 0)
        })?;
        Ok(member)
    }

    /// The former member of a new group that is empty again.
    fn emptied(&mut self, name: &str) -> Result<Member> {
        let member = self.stable(name, None)?;
        let left = self.call(0, &classic::leave(0, &member, None))?;
        ensure!(left.error_code == 0, "{left:?}");
        Ok(member)
    }

    fn alias_member(&mut self, id: &StrBytes, name: &str) {
        if !id.is_empty() {
            self.alias("member_id", id, name);
            self.alias("leader", id, name);
        }
    }
}

impl Member {
    pub(super) fn with_id(&self, id: &'static str) -> Self {
        Self { id: id.into(), ..self.clone() }
    }

    pub(super) fn at(&self, generation: i32) -> Self {
        Self { generation, ..self.clone() }
    }

    fn of(&self, group: GroupId) -> Self {
        Self { group, ..self.clone() }
    }

    /// Someone outside `group`.
    pub(super) fn outsider(group: GroupId) -> Self {
        Self { group, id: StrBytes::default(), generation: -1 }
    }
}

/// Members in every state that a request can come from.
pub(super) fn member_states(s: &mut Session) -> Result<Vec<(&'static str, Member)>> {
    let stable = s.stable("stable", None)?;
    let modern = consumer::member(s, "modern")?;
    Ok(vec![
        ("an unknown member", stable.with_id("nobody")),
        ("no member id", stable.with_id("")),
        ("an old generation", stable.at(0)),
        ("a future generation", stable.at(9)),
        ("an unknown group", stable.of(s.group("missing")?)),
        ("an empty group id", stable.of(GroupId::default())),
        ("an emptied group", s.emptied("emptied")?),
        ("a rebalancing group", s.rebalancing("rebalancing")?),
        ("a group that awaits its assignment", s.joined("syncing", None)?),
        ("a stranger to the consumer protocol", modern.with_id("nobody")),
        ("a stable group", stable),
    ])
}
