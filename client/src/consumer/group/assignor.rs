//! How the leader of a classic group assigns the partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::sticky;
use crate::TopicPartition;

/// `partition.assignment.strategy`: how a classic group assigns its partitions. Each has the same
/// name and guarantees as in Java, so that both clients can be in one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Splits each topic into consecutive ranges. Topics of equal size are split the same way.
    Range,
    /// Assigns all partitions to the members in turn.
    RoundRobin,
    /// Balances as evenly as the subscriptions allow, and moves as few partitions as it can. As the
    /// consumer's only assignor, it keeps reading the other partitions during a rebalance.
    CooperativeSticky,
}

/// What the leader knows of a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub(super) member_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) topics: BTreeSet<Arc<str>>,
    pub(super) owned: Vec<TopicPartition>,
    /// The generation in which `owned` was assigned to it.
    pub(super) generation: i32,
}

/// How many partitions each topic has.
pub(super) type PartitionCounts = BTreeMap<Arc<str>, i32>;

impl Assignor {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// Sorts the members, and returns each one's partitions in that order.
    pub(super) fn assign(
        self,
        members: &mut [Subscription],
        counts: &PartitionCounts,
    ) -> Vec<Vec<TopicPartition>> {
        // A static member's id changes when it restarts, and its partitions should not.
        members.sort_by_cached_key(|member| {
            let instance = member.instance_id.clone();
            (instance.is_none(), instance, member.member_id.clone())
        });
        match self {
            Self::Range => range(members, counts),
            Self::RoundRobin => round_robin(members, counts),
            Self::CooperativeSticky => sticky::assign(members, counts),
        }
    }
}

/// The indexes of the members that subscribe to a topic.
pub(super) fn subscribers(members: &[Subscription], topic: &str) -> Vec<usize> {
    let subscribes = |&index: &usize| members[index].topics.contains(topic);
    (0..members.len()).filter(subscribes).collect()
}

pub(super) fn partitions_of(topic: &Arc<str>, count: i32) -> impl Iterator<Item = TopicPartition> {
    (0..count).map(|index| TopicPartition::new(Arc::clone(topic), index))
}

fn range(members: &[Subscription], counts: &PartitionCounts) -> Vec<Vec<TopicPartition>> {
    let mut shares = vec![Vec::new(); members.len()];
    for (topic, &count) in counts {
        let takers = subscribers(members, topic);
        let mut partitions = partitions_of(topic, count);
        for (rank, &taker) in takers.iter().enumerate() {
            let (each, extra) = (count as usize / takers.len(), count as usize % takers.len());
            shares[taker].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
        }
    }
    shares
}

fn round_robin(members: &[Subscription], counts: &PartitionCounts) -> Vec<Vec<TopicPartition>> {
    let mut shares = vec![Vec::new(); members.len()];
    let mut next = 0;
    for (topic, &count) in counts {
        let takers = subscribers(members, topic);
        let first = takers.partition_point(|&taker| taker < next);
        let turns = takers.iter().cycle().skip(first);
        for (partition, &taker) in partitions_of(topic, count).zip(turns) {
            shares[taker].push(partition);
            next = taker + 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests;
