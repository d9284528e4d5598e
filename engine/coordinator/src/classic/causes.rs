//! Tells why a member of a classic group has joined again, or is being removed.

use std::collections::BTreeSet;

use super::members::Member;
use super::subscription::topics_in;
use super::{ClassicGroup, Join};
use crate::Text;
use crate::env::GroupEnv;
use crate::rebalance::Cause;

pub(super) const ACLS_CHANGED: &str = "may describe other topics than before";

impl Member {
    pub(super) fn did(&self, what: &str) -> Cause {
        Cause::member(&self.id, &self.client, what)
    }

    pub(super) fn missed_heartbeats(&self) -> Cause {
        Cause::timed_out(&self.id, &self.client, "send a heartbeat", self.session_timeout)
    }
}

impl ClassicGroup {
    /// `member` did not do `what` within the group's rebalance timeout.
    pub(super) fn was_late(&self, member: &Member, what: &str) -> Cause {
        Cause::timed_out(&member.id, &member.client, what, self.waited_for)
    }

    /// The cause of a rebalance, should `join` start one. It makes `member` of `earlier`.
    pub(super) fn cause_of_rejoin(
        &self,
        (earlier, member): (&Member, &Member),
        join: &Join,
        env: &GroupEnv,
    ) -> Cause {
        let cause = if self.changes_topics(earlier, member) {
            member.did("changed its subscription")
        } else if self.is_affected_by(earlier, &join.permissions) {
            member.did(ACLS_CHANGED)
        } else if member.id != earlier.id {
            member.did("restarted")
        } else if let Some(name) = self.changed_topic(member, env) {
            let what = match env.topics.named(name) {
                Some(topic) => format!("reached {} partitions", topic.partitions),
                None => "was deleted".into(),
            };
            member.did(&format!("joined again after topic {name} {what}")).naming(name)
        } else if member.id == self.leader {
            member.did("asked for a new assignment as the leader")
        } else {
            member.did("joined again")
        };
        cause.with_reason(join.reason)
    }

    /// A topic of the member's that was created, resized or deleted during this generation.
    fn changed_topic<'a>(&self, member: &Member, env: &GroupEnv<'a>) -> Option<&'a Text> {
        let mut changed = env.topic_changes.since(self.topic_changes_seen)?.peekable();
        changed.peek().filter(|_| self.is_of_consumers())?;
        let subscribed = BTreeSet::from_iter(topics_in(&member.metadata(&self.protocol))?);
        changed.filter(|name| subscribed.contains(*name)).last()
    }
}
