//! Which shard holds which replica. It is this node's own affair, and no file depends on it.

use std::collections::BTreeMap;

use skidway_records::TopicId;

/// What a node has to do for one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReplicaRole {
    /// It is the preferred leader, and so usually leads.
    Lead,
    Follow,
}

/// Keeps shards even in both replicas and leaders. A replica stays where it was first put.
pub(super) struct ShardAssignment {
    topics: BTreeMap<TopicId, Vec<Option<(usize, ReplicaRole)>>>,
    /// For each shard, how many it has in each role.
    loads: Vec<[usize; 2]>,
}

impl ShardAssignment {
    pub(super) fn new(shards: usize) -> Self {
        Self { topics: BTreeMap::new(), loads: vec![[0; 2]; shards] }
    }

    /// The shard for each of a topic's partitions that this node has a replica of.
    pub(super) fn place(
        &mut self,
        topic: TopicId,
        roles: impl Iterator<Item = Option<ReplicaRole>>,
    ) -> Vec<Option<usize>> {
        let mut before = self.topics.remove(&topic).unwrap_or_default().into_iter();
        let place = |role: Option<ReplicaRole>| {
            let known = before.next().flatten();
            if let Some((shard, role)) = known {
                self.loads[shard][role as usize] -= 1;
            }
            let role = role?;
            let shard = known.map_or_else(|| self.lightest(role), |(shard, _)| shard);
            self.loads[shard][role as usize] += 1;
            Some((shard, role))
        };
        let placed: Vec<_> = roles.map(place).collect();
        let owners = placed.iter().map(|it| it.map(|(shard, _)| shard)).collect();
        self.topics.insert(topic, placed);
        owners
    }

    pub(super) fn forget(&mut self, topic: TopicId) {
        for (shard, role) in self.topics.remove(&topic).into_iter().flatten().flatten() {
            self.loads[shard][role as usize] -= 1;
        }
    }

    fn lightest(&self, role: ReplicaRole) -> usize {
        let weight = |&shard: &usize| {
            let load = self.loads[shard];
            (load[role as usize], load[0] + load[1])
        };
        let lightest = (0..self.loads.len()).min_by_key(weight);
        lightest.expect("a broker has a shard")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(number: u128) -> TopicId {
        TopicId(uuid::Uuid::from_u128(number))
    }

    #[test]
    fn leaders_are_spread_even_when_they_come_in_step_with_the_shards() {
        let mut placement = ShardAssignment::new(3);
        let roles = [ReplicaRole::Lead, ReplicaRole::Follow, ReplicaRole::Follow].map(Some);
        placement.place(topic(1), roles.into_iter().cycle().take(90));
        assert_eq!(placement.loads, [[10, 20]; 3]);
    }

    #[test]
    fn a_replica_stays_put_and_new_ones_fill_the_gaps() {
        let mut placement = ShardAssignment::new(2);
        let (lead, follow) = (Some(ReplicaRole::Lead), Some(ReplicaRole::Follow));
        placement.place(topic(1), [lead].into_iter());
        let first = placement.place(topic(2), [lead, None].into_iter());
        assert_eq!(first, [Some(1), None]);

        placement.forget(topic(1));
        let second = placement.place(topic(2), [follow, follow].into_iter());
        assert_eq!(second, [Some(1), Some(0)]);
    }
}
