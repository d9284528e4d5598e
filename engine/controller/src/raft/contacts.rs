//! When a leader last heard from each member.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::NodeId;

use super::{Member, MemberStatus, Membership};

#[derive(Clone, Copy, Debug, Default)]
struct LastContact {
    heard: Option<Instant>,
    caught_up: Option<Instant>,
}

/// What one leader knows, in one term.
#[derive(Debug, Default)]
pub(super) struct LastContacts {
    elected: Instant,
    members: BTreeMap<NodeId, LastContact>,
}

impl LastContacts {
    pub(super) fn new(elected: Instant) -> Self {
        Self { elected, members: BTreeMap::new() }
    }

    pub(super) fn hear(&mut self, node: NodeId, caught_up: bool, now: Instant) {
        let contact = self.members.entry(node).or_default();
        contact.heard = Some(now);
        contact.caught_up = caught_up.then_some(now).or(contact.caught_up);
    }

    pub(super) fn keep(&mut self, membership: &Membership) {
        self.members.retain(|&node, _| membership.get(node).is_some());
    }

    pub(super) fn silence(&self, node: NodeId, now: Instant) -> Duration {
        let heard = self.members.get(&node).and_then(|contact| contact.heard);
        now - heard.unwrap_or(self.elected)
    }

    pub(super) fn status(&self, member: &Member, end: u64, now: Instant) -> MemberStatus {
        let contact = self.members.get(&member.node).copied().unwrap_or_default();
        MemberStatus {
            member: member.clone(),
            end,
            heard: contact.heard.map(|then| now - then),
            caught_up: contact.caught_up.map(|then| now - then),
            release: None,
        }
    }
}
