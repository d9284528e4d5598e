//! The environment of one call to a group: what its rules may read, and where their effects go.

use std::time::Duration;

use skidway_host::{Budget, Instant};
use skidway_records::Timestamp;
use uuid::Uuid;

use crate::output::Output;
use crate::record::fields::Encode;
use crate::topic_changes::TopicChanges;
use crate::{Answer, Cause, Config, RebalanceEvent, Rebalances, Round, Text, Topics, Waiter};

pub(crate) struct GroupEnv<'a> {
    pub(crate) group: &'a str,
    pub(crate) now: Instant,
    pub(crate) wall: Timestamp,
    pub(crate) topics: &'a dyn Topics,
    pub(crate) topic_changes: &'a TopicChanges,
    pub(crate) config: &'a Config,
    pub(crate) memory: &'a Budget,
    pub(crate) rng: &'a mut fastrand::Rng,
    pub(crate) output: &'a mut Output,
    pub(crate) rebalances: &'a mut Rebalances,
    /// When to wake the group: at or before its first deadline. Postponing a deadline is free.
    pub(crate) wake_at: Instant,
    /// The round that carries the group's latest record.
    pub(crate) last_write: Round,
}

impl GroupEnv<'_> {
    pub(crate) fn write(&mut self, record: &impl Encode) {
        self.last_write = self.output.unwritten.push(self.group, record, self.wall);
    }

    pub(crate) fn answer(&mut self, waiter: Waiter, answer: Answer) {
        self.output.answers.push((waiter, answer));
    }

    /// Counts a rebalance that begins, and remembers why.
    pub(crate) fn note_rebalance(&mut self, cause: Cause) {
        self.rebalances.count += 1;
        self.rebalances.last = Some((self.wall, cause.clone()));
        self.output.events.push(RebalanceEvent { group: self.group.into(), cause, begins: true });
    }

    /// Tells of a member that timed out during a rebalance, and so has held it up.
    pub(crate) fn note_late_member(&mut self, cause: Cause) {
        self.output.events.push(RebalanceEvent { group: self.group.into(), cause, begins: false });
    }

    /// A deadline `timeout` from now, for which the group will be woken.
    pub(crate) fn deadline(&mut self, timeout: Duration) -> Instant {
        let deadline = self.now + timeout;
        self.wake_at = self.wake_at.min(deadline);
        deadline
    }

    /// Whether `deadline` has come. If not, the group will be woken for it.
    pub(crate) fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake_at = self.wake_at.min(deadline);
        }
        deadline <= self.now
    }

    /// Whether there is memory for a new member or offset. A quarter is reserved for existing ones,
    /// so that a flood of new groups doesn't stop the old groups.
    pub(crate) fn has_room_for_new(&self, bytes: usize) -> bool {
        bytes + self.memory.limit() / 4 <= self.memory.available()
    }

    /// Whether there is memory for something to grow from `old` to `new` bytes.
    pub(crate) fn has_room_to_grow(&self, old: usize, new: usize) -> bool {
        new.saturating_sub(old) <= self.memory.available()
    }

    pub(crate) fn random_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.rng.u128(..).to_be_bytes()).into_uuid()
    }

    /// A member id that begins with as much of `name` as fits.
    pub(crate) fn member_id(&mut self, name: &str) -> Text {
        let room = crate::MAX_NAME_BYTES - uuid::fmt::Hyphenated::LENGTH - 1;
        let prefix = &name[..name.floor_char_boundary(room)];
        format!("{prefix}-{}", self.random_id()).into()
    }
}
