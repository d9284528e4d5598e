//! Logs why groups rebalance, and sums up a storm of rebalances.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;

use crate::{Cause, RebalanceEvent, Text};

/// In each period, a shard logs so many events of so many groups. It then sums up the rest.
const PERIOD: Duration = Duration::from_secs(30);
const EVENTS_A_GROUP: u64 = 5;
const GROUPS: usize = 20;

#[derive(Default)]
pub(super) struct RebalanceLog {
    /// When the period ends, unless nothing has happened since the last.
    ends: Option<Instant>,
    groups: BTreeMap<Text, GroupEvents>,
    /// The events of groups beyond those.
    others: Unlogged,
}

#[derive(Default)]
struct GroupEvents {
    logged: u64,
    unlogged: Unlogged,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Unlogged {
    rebalances: u64,
    last: Option<RebalanceEvent>,
}

impl RebalanceLog {
    pub(super) fn log(&mut self, now: Instant, event: RebalanceEvent) {
        self.review(now);
        match self.admit(now, event) {
            Some(RebalanceEvent { group, cause, begins: true }) => {
                tracing::info!(group = &*group, "a group is rebalancing: {cause}");
            }
            Some(RebalanceEvent { group, cause, begins: false }) => {
                tracing::info!(group = &*group, "a member held up a group's rebalance: {cause}");
            }
            None => {}
        }
    }

    /// Call this regularly. It sums up a period that has ended.
    pub(super) fn review(&mut self, now: Instant) {
        let Some(ended) = self.take_ended(now) else {
            return;
        };
        let seconds = PERIOD.as_secs();
        let groups = ended.groups.into_values().map(|it| it.unlogged);
        for (rebalances, group, cause) in groups.filter_map(Unlogged::parts) {
            tracing::info!(
                group = &*group,
                rebalances,
                "a group rebalanced more often in {seconds} s than is logged; most recently, {cause}"
            );
        }
        if let Some((rebalances, last_group, cause)) = ended.others.parts() {
            tracing::info!(
                last_group = &*last_group,
                rebalances,
                "more groups rebalanced in {seconds} s than are logged; most recently, {cause}"
            );
        }
    }

    fn take_ended(&mut self, now: Instant) -> Option<Self> {
        self.ends.is_some_and(|ends| now >= ends).then(|| std::mem::take(self))
    }

    /// Gives `event` back if it is to have a line of its own.
    fn admit(&mut self, now: Instant, event: RebalanceEvent) -> Option<RebalanceEvent> {
        self.ends.get_or_insert(now + PERIOD);
        let unlogged = if self.groups.len() < GROUPS || self.groups.contains_key(&event.group) {
            let group = self.groups.entry(event.group.clone()).or_default();
            if group.logged < EVENTS_A_GROUP {
                group.logged += 1;
                return Some(event);
            }
            &mut group.unlogged
        } else {
            &mut self.others
        };
        unlogged.rebalances += u64::from(event.begins);
        unlogged.last = Some(event);
        None
    }
}

impl Unlogged {
    fn parts(self) -> Option<(u64, Text, Cause)> {
        self.last.map(|last| (self.rebalances, last.group, last.cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(group: impl ToString, number: u64) -> RebalanceEvent {
        RebalanceEvent { group: group.to_string().into(), cause: Cause::new(number), begins: true }
    }

    #[test]
    fn a_storm_in_one_group_is_summed_up_and_hides_no_other() {
        let (mut log, now) = (RebalanceLog::default(), Instant::default());
        let logged = (0..100).filter_map(|number| log.admit(now, event("storm", number)));
        assert_eq!(logged.count(), 5);
        assert!(log.admit(now, event("calm", 0)).is_some());
        assert!(log.take_ended(now + PERIOD / 2).is_none());

        let ended = log.take_ended(now + PERIOD).unwrap();
        let expected = Unlogged { rebalances: 95, last: Some(event("storm", 99)) };
        assert_eq!(ended.groups["storm"].unlogged, expected);
        assert_eq!(ended.groups["calm"].unlogged, Unlogged::default());
        assert!(log.admit(now + PERIOD, event("storm", 100)).is_some());
    }

    #[test]
    fn a_storm_of_groups_is_summed_up_in_bounded_memory() {
        let (mut log, now) = (RebalanceLog::default(), Instant::default());
        assert_eq!((0..1000).filter_map(|group| log.admit(now, event(group, 0))).count(), GROUPS);
        assert_eq!((log.groups.len(), log.others.rebalances), (GROUPS, 980));
    }
}
