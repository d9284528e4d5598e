//! Keeping partitions going around broken links between brokers that are all alive.
//!
//! A leader connects to its followers, and says in its heartbeats which of them it cannot reach.
//! It cannot know whose fault that is. The controller hears every broker, so it decides: the
//! partition goes to the replica with the best connections, and those that this one cannot reach
//! leave the ISR. Leadership only ever moves to a better replica, so it does not go back and forth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skidway_metadata::{Image, MetadataDraft, Partition};
use skidway_records::NodeId;
use skidway_settings::Settings;

use super::revision::Revision;
use super::sessions::Sessions;
use super::{Defaults, revise};

/// While the reports stay the same, partitions are looked at every so many heartbeats.
const HEARTBEATS_A_REVIEW: u32 = 2;

/// The links between active brokers that are reported broken.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct BrokenLinks {
    /// From, to.
    links: BTreeSet<(NodeId, NodeId)>,
    /// At how many of them each broker is one end.
    ends: BTreeMap<NodeId, usize>,
}

/// How well a replica would do as its partition's leader. More is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fitness {
    /// Its broken links with the other replicas, in either direction: a broker has tried only
    /// those that it has led.
    with_replicas: Reverse<usize>,
    with_anyone: Reverse<usize>,
    /// The replicas that it is known not to reach.
    to_replicas: Reverse<usize>,
}

impl BrokenLinks {
    pub(super) fn new(image: &Image, sessions: &Sessions) -> Self {
        let counts = |&(from, to): &(NodeId, NodeId)| {
            from != to && image.is_active(from) && image.is_active(to)
        };
        let links = BTreeSet::from_iter(sessions.unreachable().filter(counts));
        let mut ends = BTreeMap::new();
        let pairs = links.iter().map(|&(from, to)| [from.min(to), from.max(to)]);
        for node in BTreeSet::from_iter(pairs).into_iter().flatten() {
            *ends.entry(node).or_default() += 1;
        }
        Self { links, ends }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub(super) fn has(&self, from: NodeId, to: NodeId) -> bool {
        self.links.contains(&(from, to))
    }

    fn fitness(&self, partition: &Partition, node: NodeId) -> Fitness {
        let count = |is_broken: &dyn Fn(NodeId) -> bool| {
            Reverse(partition.replicas.iter().filter(|&&it| is_broken(it)).count())
        };
        Fitness {
            with_replicas: count(&|other| self.has(node, other) || self.has(other, node)),
            with_anyone: Reverse(self.ends.get(&node).copied().unwrap_or(0)),
            to_replicas: count(&|other| self.has(node, other)),
        }
    }

    /// Whether `node` would lead the partition as well as its leader does, with the same ISR.
    pub(super) fn allow_leader(&self, partition: &Partition, node: NodeId) -> bool {
        let is_no_worse = |leader| self.fitness(partition, node) >= self.fitness(partition, leader);
        self.links.is_empty()
            || partition.leader.is_none_or(is_no_worse)
                && !partition.isr.iter().any(|&other| self.has(node, other))
    }

    /// Revises a partition whose `leader` cannot reach all of its replicas.
    fn work_around(
        &self,
        revision: &mut Revision,
        leader: NodeId,
        may_lead: impl Fn(NodeId) -> bool,
    ) {
        let old = revision.partition().clone();
        let is_complete = |node: &NodeId| old.isr.contains(node) || old.eligible.contains(node);
        let others = old.replicas.iter().copied().filter(|it| is_complete(it) && may_lead(*it));
        // The first of the best, so the leader if none is better.
        let candidates = [leader].into_iter().chain(others);
        let best = candidates.min_by_key(|&node| Reverse(self.fitness(&old, node)));
        let best = best.unwrap_or(leader);
        if best != leader {
            if !old.isr.contains(&best) {
                revision.withdraw(leader);
            }
            revision.elect(best);
        }
        for &node in old.isr.iter().filter(|&&node| node != best) {
            // The new leader would take seconds to find that it cannot reach this one either. If it
            // can, the replica is back at once.
            let is_suspect =
                if self.has(leader, best) { node == leader } else { self.has(leader, node) };
            let can_spare = revision.partition().isr.len() > old.min_isr.into();
            if self.has(best, node) || is_suspect && can_spare {
                revision.withdraw(node);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Reachability {
    reviewed: BrokenLinks,
    next_review: Duration,
}

impl Reachability {
    pub(super) fn tick(
        &mut self,
        draft: &mut MetadataDraft,
        settings: &Settings,
        sessions: &Sessions,
    ) {
        let (broken, now) = (BrokenLinks::new(draft.image(), sessions), sessions.awake());
        let is_due = broken != self.reviewed || now >= self.next_review;
        self.reviewed = broken;
        let broken = &self.reviewed;
        if !is_due || broken.links.is_empty() {
            return;
        }
        self.next_review = now + settings.heartbeat_interval * HEARTBEATS_A_REVIEW;
        let (image, defaults) = (draft.image().clone(), Defaults::new(settings, draft.image()));
        let may_lead =
            |node| image.is_active(node) && sessions.is_heard(node) && sessions.has_room(node);
        for (id, partition) in image.partitions() {
            if let Some(leader) = partition.leader
                && partition.replicas.iter().any(|&it| broken.has(leader, it))
            {
                revise(draft, &defaults, id, |revision| {
                    broken.work_around(revision, leader, may_lead);
                });
            }
        }
    }
}
