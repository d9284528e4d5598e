//! Which shard holds which replica. It is this node's own affair, and no file depends on it.

use std::collections::BTreeMap;

use skidway_records::TopicId;

/// What a node has to do for one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// It is the preferred leader, and so usually leads.
    Lead,
    Follow,
}

/// Keeps shards even in both replicas and leaders. A replica stays where it was first put.
pub(super) struct Placement {
    topics: BTreeMap<TopicId, Vec<Option<(usize, Duty)>>>,
    /// For each shard, how many it has of each duty.
    loads: Vec<[usize; 2]>,
}

impl Placement {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            topics: BTreeMap::new(),
            loads: vec![[0; 2]; shards],
        }
    }

    /// The shard for each of a topic's partitions that this node has a duty to.
    pub(super) fn place(
        &mut self,
        topic: TopicId,
        duties: impl Iterator<Item = Option<Duty>>,
    ) -> Vec<Option<usize>> {
        let mut before = self.topics.remove(&topic).unwrap_or_default().into_iter();
        let place = |duty: Option<Duty>| {
            let known = before.next().flatten();
            if let Some((shard, duty)) = known {
                self.loads[shard][duty as usize] -= 1;
            }
            let duty = duty?;
            let shard = known.map_or_else(|| self.lightest(duty), |(shard, _)| shard);
            self.loads[shard][duty as usize] += 1;
            Some((shard, duty))
        };
        let placed: Vec<_> = duties.map(place).collect();
        let owners = placed.iter().map(|it| it.map(|(shard, _)| shard)).collect();
        self.topics.insert(topic, placed);
        owners
    }

    pub(super) fn forget(&mut self, topic: TopicId) {
        for (shard, duty) in self.topics.remove(&topic).into_iter().flatten().flatten() {
            self.loads[shard][duty as usize] -= 1;
        }
    }

    fn lightest(&self, duty: Duty) -> usize {
        let weight = |&shard: &usize| {
            let load = self.loads[shard];
            (load[duty as usize], load[0] + load[1])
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
        let mut placement = Placement::new(3);
        let duties = [Duty::Lead, Duty::Follow, Duty::Follow].map(Some);
        placement.place(topic(1), duties.into_iter().cycle().take(90));
        assert_eq!(placement.loads, [[10, 20]; 3]);
    }

    #[test]
    fn a_replica_stays_put_and_new_ones_fill_the_gaps() {
        let mut placement = Placement::new(2);
        let (lead, follow) = (Some(Duty::Lead), Some(Duty::Follow));
        placement.place(topic(1), [lead].into_iter());
        let first = placement.place(topic(2), [lead, None].into_iter());
        assert_eq!(first, [Some(1), None]);

        placement.forget(topic(1));
        let second = placement.place(topic(2), [follow, follow].into_iter());
        assert_eq!(second, [Some(1), Some(0)]);
    }
}
