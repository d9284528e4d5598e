//! The cooperative sticky assignor. A partition that must move is not assigned in this rebalance:
//! its owner releases it and joins again, and the next rebalance assigns it.

use std::collections::{BTreeMap, BTreeSet};

use super::assignor::{PartitionCounts, Subscription, partitions_of, subscribers};
use crate::TopicPartition;

/// Which member reports that it owns a partition.
struct Ownership {
    /// The latest generation in which any member reports it.
    generation: i32,
    /// The member that reports it in that generation. `None` if several do.
    owner: Option<usize>,
}

struct Plan<'a> {
    members: &'a [Subscription],
    /// Each member's partitions. Those it already owns come first, so they are moved last.
    shares: Vec<Vec<TopicPartition>>,
    /// Each member's number of partitions, and its index.
    loads: BTreeSet<(usize, usize)>,
}

pub(super) fn assign(
    members: &[Subscription],
    counts: &PartitionCounts,
) -> Vec<Vec<TopicPartition>> {
    let ownerships = ownerships(members);
    let mut plan = Plan {
        members,
        shares: vec![Vec::new(); members.len()],
        loads: (0..members.len()).map(|member| (0, member)).collect(),
    };
    // Topics with few subscribers go first, while those subscribers have room.
    let mut topics: Vec<_> = counts.iter().collect();
    topics.sort_by_cached_key(|(topic, _)| subscribers(members, topic).len());
    let mut free = Vec::new();
    for partition in topics.into_iter().flat_map(|(topic, &count)| partitions_of(topic, count)) {
        let owner = ownerships.get(&partition).and_then(|ownership| ownership.owner);
        match owner.filter(|&owner| plan.may_have(owner, &partition)) {
            Some(owner) => plan.give(owner, partition),
            None => free.push(partition),
        }
    }
    for partition in free {
        let mut by_load = plan.loads.iter().map(|&(_, member)| member);
        if let Some(member) = by_load.find(|&member| plan.may_have(member, &partition)) {
            plan.give(member, partition);
        }
    }
    while plan.even_out() {}

    for (member, share) in plan.shares.iter_mut().enumerate() {
        let is_free_to_take = |ownership: &Ownership| ownership.owner == Some(member);
        share.retain(|partition| ownerships.get(partition).is_none_or(is_free_to_take));
        share.sort();
    }
    plan.shares
}

fn ownerships(members: &[Subscription]) -> BTreeMap<&TopicPartition, Ownership> {
    let mut ownerships = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        let (generation, owner) = (member.generation, Some(index));
        for partition in &member.owned {
            let ownership = ownerships.entry(partition).or_insert(Ownership { generation, owner });
            if generation > ownership.generation {
                *ownership = Ownership { generation, owner };
            } else if generation == ownership.generation && ownership.owner != owner {
                ownership.owner = None;
            }
        }
    }
    ownerships
}

impl Plan<'_> {
    fn may_have(&self, member: usize, partition: &TopicPartition) -> bool {
        self.members[member].topics.contains(partition.topic())
    }

    fn give(&mut self, member: usize, partition: TopicPartition) {
        self.edit(member, |share| share.push(partition));
    }

    fn edit<T>(&mut self, member: usize, change: impl FnOnce(&mut Vec<TopicPartition>) -> T) -> T {
        let share = &mut self.shares[member];
        self.loads.remove(&(share.len(), member));
        let result = change(share);
        self.loads.insert((share.len(), member));
        result
    }

    /// Moves partitions from the most loaded members to the least. Returns whether any moved.
    fn even_out(&mut self) -> bool {
        let (mut stuck, mut moved) = (BTreeSet::new(), false);
        loop {
            let mut donors = self.loads.iter().rev();
            let Some(&(load, donor)) = donors.find(|(_, member)| !stuck.contains(member)) else {
                return moved;
            };
            let mut takers = self.loads.iter().take_while(|(less, _)| less + 1 < load);
            let found = takers.find_map(|&(_, taker)| {
                let mut offered = self.shares[donor].iter();
                Some((taker, offered.rposition(|it| self.may_have(taker, it))?))
            });
            let Some((taker, index)) = found else {
                stuck.insert(donor);
                continue;
            };
            let partition = self.edit(donor, |share| share.remove(index));
            self.give(taker, partition);
            moved = true;
        }
    }
}
