//! The shard on which a replica is opened. No file depends on it, and the replica may move later.
//!
//! A leader's connection to a follower arrives on the shard with the same number. So nodes with
//! equally many shards each work out the same shard for a replicated partition, from its topic alone.

use std::collections::BTreeMap;

use skidway_metadata::{Partition, Topic};
use skidway_records::{NodeId, PartitionId, TopicId};

pub(super) struct ShardAssignment {
    topics: BTreeMap<TopicId, Vec<PlannedReplica>>,
    /// For each shard, what was opened on it and is still on the node.
    loads: Vec<Load>,
}

#[derive(Clone, Copy)]
struct PlannedReplica {
    shard: u16,
    /// If this node has opened it, whether as the preferred leader.
    opened_to_lead: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    leaders: u32,
    replicas: u32,
}

/// What each broker has of one topic, by shard.
struct TopicLoads {
    shards: usize,
    by_broker: BTreeMap<NodeId, Vec<Load>>,
}

impl TopicLoads {
    fn add(&mut self, partition: &Partition, shard: usize) {
        for (rank, &node) in partition.replicas.iter().enumerate() {
            let loads = self.by_broker.entry(node);
            let load = &mut loads.or_insert_with(|| vec![Load::default(); self.shards])[shard];
            load.leaders += u32::from(rank == 0);
            load.replicas += 1;
        }
    }

    /// Where the partition's leader leads the fewest, and then its brokers have the fewest. Among
    /// equals, the next from the shard `first`.
    fn lightest(&self, partition: &Partition, first: usize) -> usize {
        let of = |node| self.by_broker.get(node);
        let leader = partition.replicas.first().and_then(of);
        let all = Vec::from_iter(partition.replicas.iter().filter_map(of));
        let load = |&shard: &usize| Load {
            leaders: leader.map_or(0, |it| it[shard].leaders),
            replicas: all.iter().map(|it| it[shard].replicas).sum(),
        };
        (first..self.shards).chain(0..first).min_by_key(load).expect("a broker has a shard")
    }
}

impl ShardAssignment {
    pub(super) fn new(shards: usize) -> Self {
        Self { topics: BTreeMap::new(), loads: vec![Load::default(); shards] }
    }

    /// Chooses shards for a topic's new partitions, whether or not this node has them, so that each
    /// broker's shards are even in the topic's leaders and in its replicas.
    pub(super) fn plan(&mut self, topic: &Topic) {
        let (shards, plan) = (self.loads.len(), self.topics.entry(topic.id).or_default());
        if plan.len() == topic.partitions.len() {
            return;
        }
        // Ids are random, which spreads small topics.
        let first = (topic.id.0.as_u128() % shards as u128) as usize;
        if shards == 1 || topic.partitions.len() == 1 {
            let replica = PlannedReplica { shard: first as u16, opened_to_lead: None };
            return plan.resize(topic.partitions.len(), replica);
        }
        let mut loads = TopicLoads { shards, by_broker: BTreeMap::new() };
        for (index, partition) in topic.partitions.iter().enumerate() {
            if index == plan.len() {
                let shard = loads.lightest(partition, (first + index) % shards) as u16;
                plan.push(PlannedReplica { shard, opened_to_lead: None });
            }
            loads.add(partition, plan[index].shard.into());
        }
    }

    /// The shard on which `node`, which is this one, opens its replica of a planned partition.
    pub(super) fn open(&mut self, node: NodeId, id: PartitionId, partition: &Partition) -> usize {
        let plan = self.topics.get_mut(&id.topic).expect("the topic is planned");
        let planned = &mut plan[id.index as usize];
        // With no other node to agree with, it can fill a gap that other topics have left.
        if partition.replicas.len() == 1 {
            let lightest = (0..self.loads.len()).min_by_key(|&shard| self.loads[shard]);
            planned.shard = lightest.expect("a broker has a shard") as u16;
        }
        let leads = partition.replicas.first() == Some(&node);
        planned.opened_to_lead = Some(leads);
        let load = &mut self.loads[usize::from(planned.shard)];
        load.leaders += u32::from(leads);
        load.replicas += 1;
        planned.shard.into()
    }

    pub(super) fn close(&mut self, id: PartitionId) {
        if let Some(plan) = self.topics.get_mut(&id.topic) {
            plan[id.index as usize].close(&mut self.loads);
        }
    }

    pub(super) fn forget(&mut self, topic: TopicId) {
        for mut planned in self.topics.remove(&topic).into_iter().flatten() {
            planned.close(&mut self.loads);
        }
    }
}

impl PlannedReplica {
    fn close(&mut self, loads: &mut [Load]) {
        if let Some(leads) = self.opened_to_lead.take() {
            let load = &mut loads[usize::from(self.shard)];
            load.leaders -= u32::from(leads);
            load.replicas -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Its partitions are led by `brokers` in turn, and followed by the next ones.
    fn topic(number: u128, partitions: i32, replicas: i32, brokers: i32) -> Topic {
        let partition = |index| {
            let replicas = (index..index + replicas).map(|it| NodeId(it % brokers)).collect();
            Arc::new(Partition { replicas, ..Partition::default() })
        };
        let id = TopicId(uuid::Uuid::from_u128(number));
        Topic { id, partitions: (0..partitions).map(partition).collect(), ..Topic::default() }
    }

    /// The shard of each partition that `node` has.
    fn open_all(placement: &mut ShardAssignment, node: i32, topic: &Topic) -> Vec<Option<usize>> {
        placement.plan(topic);
        let node = NodeId(node);
        let open = |(id, it): (_, &Arc<Partition>)| {
            it.replicas.contains(&node).then(|| placement.open(node, id, it))
        };
        topic.iter().map(open).collect()
    }

    #[test]
    fn shards_are_even_also_when_leaders_come_in_step_with_them() {
        for (brokers, shards, partitions) in [(3, 3, 90), (4, 2, 40), (3, 64, 64), (30, 64, 3000)] {
            let mut placement = ShardAssignment::new(shards);
            open_all(&mut placement, 0, &topic(1, partitions, 3, brokers));
            let spread = |count: fn(&Load) -> u32| {
                let counts = || placement.loads.iter().map(count);
                counts().max().unwrap() - counts().min().unwrap()
            };
            assert!(spread(|it| it.leaders) <= 1, "{:?}", placement.loads);
            assert!(spread(|it| it.replicas) <= 2, "{:?}", placement.loads);
        }
    }

    #[test]
    fn equal_nodes_agree_whatever_else_they_hold_and_whenever_they_started() {
        let (mut running, mut restarted) = (ShardAssignment::new(8), ShardAssignment::new(8));
        open_all(&mut running, 0, &topic(1, 5, 1, 1));
        running.plan(&topic(2, 10, 3, 3));
        let grown = topic(2, 25, 3, 3);
        assert_eq!(open_all(&mut running, 0, &grown), open_all(&mut restarted, 1, &grown));
    }

    #[test]
    fn partitions_without_followers_fill_the_gaps() {
        let mut placement = ShardAssignment::new(2);
        let topics = [2, 4, 6].map(|number| topic(number, 1, 1, 1));
        assert_eq!(open_all(&mut placement, 0, &topics[0]), [Some(0)]);
        assert_eq!(open_all(&mut placement, 0, &topics[1]), [Some(1)]);
        placement.forget(topics[1].id);
        assert_eq!(open_all(&mut placement, 0, &topics[2]), [Some(1)]);
    }
}
