//! Where replicas should go. These rules do no I/O, and the same layout gives the same plan.
//!
//! The goals, most important first: a partition spans as many racks as it can; each topic is spread
//! evenly over the brokers; all topics together are spread evenly. Replicas are balanced first,
//! then preferred leaders, which need no copying. Given a choice, the smallest partition moves.

use std::collections::{BTreeMap, BTreeSet};

use skidway_client::TopicPartition;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) brokers: BTreeMap<i32, Broker>,
    pub(super) partitions: Vec<Assignment>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Broker {
    /// Those without one share a rack, as they do when the controller places a topic.
    pub(super) rack: Option<String>,
    pub(super) is_live: bool,
    pub(super) is_cordoned: bool,
}

impl Broker {
    pub(super) fn takes_replicas(&self) -> bool {
        self.is_live && !self.is_cordoned
    }
}

#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub(super) id: TopicPartition,
    /// The preferred leader comes first.
    pub(super) replicas: Vec<i32>,
    pub(super) in_sync: Vec<i32>,
    pub(super) bytes: u64,
    /// Whether [`rebalance`] must leave it alone.
    pub(super) is_pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub(super) id: TopicPartition,
    pub(super) from: Vec<i32>,
    pub(super) to: Vec<i32>,
    /// The size of one replica.
    pub(super) bytes: u64,
}

impl Move {
    /// The brokers that must copy the partition.
    pub(super) fn adding(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }

    pub(super) fn bytes_to_copy(&self) -> u64 {
        self.bytes.saturating_mul(self.adding().count() as u64)
    }
}

pub(crate) enum Goal {
    /// Of these topics, or of all if there are none.
    Rebalance(Vec<String>),
    Drain(Vec<i32>),
    /// Give each partition of this topic this many replicas.
    Resize(String, usize),
}

pub(super) fn bytes_to_copy(moves: &[Move]) -> u64 {
    moves.iter().map(Move::bytes_to_copy).fold(0, u64::saturating_add)
}

/// The moves that balance the live brokers.
pub(super) fn rebalance(layout: &Layout) -> Vec<Move> {
    let mut plan = Planner::new(layout);
    let is_free =
        |it: &Assignment| !it.is_pinned && it.replicas.iter().all(|id| plan.live.contains(id));
    let free =
        Vec::from_iter((0..layout.partitions.len()).filter(|&it| is_free(&layout.partitions[it])));
    free.iter().for_each(|&index| plan.spread_over_racks(index));
    plan.even_out(&free);
    plan.recount(Measure::Leaders);
    plan.even_out(&free);
    plan.into_moves()
}

/// The moves that empty `drained`, or else a partition for which too few brokers would be left.
pub(super) fn drain<'a>(layout: &'a Layout, drained: &[i32]) -> Result<Vec<Move>, &'a Assignment> {
    let mut plan = Planner::new(layout);
    plan.live.retain(|id| !drained.contains(id));
    let mut moved = Vec::new();
    for (index, partition) in layout.partitions.iter().enumerate() {
        let leaving = Vec::from_iter(partition.replicas.iter().filter(|id| drained.contains(id)));
        moved.extend((!leaving.is_empty()).then_some(index));
        for &from in leaving {
            let staying = |id: i32| !drained.contains(&id);
            let to = plan.best_broker(index, staying).ok_or(partition)?;
            plan.shift(index, from, to);
        }
    }
    plan.recount(Measure::Leaders);
    plan.even_out(&moved);
    Ok(plan.into_moves())
}

/// The moves that give each partition of `topic` `count` replicas, or else a partition for which
/// there are too few brokers. Replicas are only added or only removed.
pub(super) fn resize<'a>(
    layout: &'a Layout,
    topic: &str,
    count: usize,
) -> Result<Vec<Move>, &'a Assignment> {
    let mut plan = Planner::new(layout);
    let partitions = layout.partitions.iter().enumerate();
    for (index, partition) in partitions.filter(|(_, it)| it.id.topic() == topic) {
        while plan.replicas[index].len() < count {
            let to = plan.best_broker(index, |_| true).ok_or(partition)?;
            plan.replicas[index].push(to);
            plan.count(index, to, 1);
        }
        while plan.replicas[index].len() > count
            && let Some(from) = plan.least_needed(index)
        {
            plan.replicas[index].retain(|&id| id != from);
            plan.count(index, from, -1);
        }
    }
    Ok(plan.into_moves())
}

/// What is being counted and evened.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    Replicas,
    Leaders,
}

/// Each broker's count of something.
type Loads = BTreeMap<i32, usize>;

struct Planner<'a> {
    layout: &'a Layout,
    /// The brokers that may be given replicas.
    live: Vec<i32>,
    /// Each partition's replicas, as planned so far.
    replicas: Vec<Vec<i32>>,
    measure: Measure,
    of_all: Loads,
    of_topic: BTreeMap<&'a str, Loads>,
}

impl<'a> Planner<'a> {
    fn new(layout: &'a Layout) -> Self {
        let live = layout.brokers.iter().filter(|(_, broker)| broker.takes_replicas());
        let mut plan = Self {
            layout,
            live: live.map(|(&id, _)| id).collect(),
            replicas: layout.partitions.iter().map(|it| it.replicas.clone()).collect(),
            measure: Measure::Replicas,
            of_all: Loads::new(),
            of_topic: BTreeMap::new(),
        };
        plan.recount(Measure::Replicas);
        plan
    }

    fn recount(&mut self, measure: Measure) {
        (self.measure, self.of_all, self.of_topic) = (measure, Loads::new(), BTreeMap::new());
        for index in 0..self.replicas.len() {
            for id in self.holders(index).to_vec() {
                self.count(index, id, 1);
            }
        }
    }

    fn count(&mut self, index: usize, broker: i32, change: isize) {
        let topic = self.topic(index);
        for loads in [&mut self.of_all, self.of_topic.entry(topic).or_default()] {
            let load = loads.entry(broker).or_default();
            *load = load.strict_add_signed(change);
        }
    }

    fn topic(&self, index: usize) -> &'a str {
        self.layout.partitions[index].id.topic()
    }

    /// The brokers for which a partition counts.
    fn holders(&self, index: usize) -> &[i32] {
        let replicas = &self.replicas[index];
        match self.measure {
            Measure::Replicas => replicas,
            Measure::Leaders => &replicas[..replicas.len().min(1)],
        }
    }

    /// A broker's load of one topic, or of all.
    fn load(&self, topic: Option<&str>, broker: i32) -> usize {
        let loads = topic.map_or(Some(&self.of_all), |topic| self.of_topic.get(topic));
        loads.and_then(|loads| loads.get(&broker)).copied().unwrap_or(0)
    }

    /// How many of a partition's replicas are in the rack of `broker`, among those for which
    /// `counts` is true.
    fn replicas_in_rack(&self, index: usize, broker: i32, counts: impl Fn(i32) -> bool) -> usize {
        let rack = |id| self.layout.brokers.get(&id).and_then(|it| it.rack.as_deref());
        let in_rack = self.replicas[index].iter().filter(|&&id| counts(id));
        in_rack.filter(|&&id| rack(id) == rack(broker)).count()
    }

    /// The best broker for one more replica beside those that are `staying`.
    fn best_broker(&self, index: usize, staying: impl Fn(i32) -> bool) -> Option<i32> {
        let free = self.live.iter().copied().filter(|id| !self.replicas[index].contains(id));
        free.min_by_key(|&id| {
            let loads = (self.load(Some(self.topic(index)), id), self.load(None, id));
            (self.replicas_in_rack(index, id, &staying), loads)
        })
    }

    /// The replica to remove. One that is in sync goes only when no other is left to go.
    fn least_needed(&self, index: usize) -> Option<i32> {
        let (partition, replicas) = (&self.layout.partitions[index], &self.replicas[index]);
        replicas.iter().copied().max_by_key(|&id| {
            let loads = (self.load(Some(self.topic(index)), id), self.load(None, id));
            let is_unfit = (!partition.in_sync.contains(&id), !self.live.contains(&id));
            (is_unfit, self.replicas_in_rack(index, id, |_| true), id != replicas[0], loads)
        })
    }

    fn may_shift(&self, index: usize, from: i32, to: i32) -> bool {
        let has_replica = self.replicas[index].contains(&to);
        let in_rack = |broker| self.replicas_in_rack(index, broker, |id| id != from);
        match self.measure {
            Measure::Replicas => !has_replica && in_rack(to) <= in_rack(from),
            Measure::Leaders => has_replica,
        }
    }

    fn shift(&mut self, index: usize, from: i32, to: i32) {
        // When moving a leader, both brokers are replicas already, and swap places.
        for id in &mut self.replicas[index] {
            if *id == from {
                *id = to;
            } else if *id == to {
                *id = from;
            }
        }
        self.count(index, from, -1);
        self.count(index, to, 1);
    }

    fn spread_over_racks(&mut self, index: usize) {
        loop {
            let gains = self.replicas[index].iter().filter_map(|&from| {
                let to = self.best_broker(index, |id| id != from)?;
                let in_rack = |broker| self.replicas_in_rack(index, broker, |id| id != from);
                (in_rack(to) < in_rack(from)).then_some((from, to))
            });
            match gains.max_by_key(|&(from, _)| self.load(None, from)) {
                Some((from, to)) => self.shift(index, from, to),
                None => return,
            }
        }
    }

    /// Shifts the `free` partitions until no single shift would make things more even.
    fn even_out(&mut self, free: &[usize]) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for &index in free {
            by_topic.entry(self.topic(index)).or_default().push(index);
        }
        loop {
            for (&topic, free) in &by_topic {
                self.level(Some(topic), free);
            }
            if !self.level(None, free) {
                return;
            }
        }
    }

    /// Shifts from the heaviest broker to the lightest that can take from it, for as long as two
    /// differ by more than one. Each shift lowers the sum of the loads' squares, so it ends.
    fn level(&mut self, topic: Option<&str>, free: &[usize]) -> bool {
        let mut held = BTreeMap::<i32, BTreeSet<(u64, usize)>>::new();
        for &index in free {
            let entry = (self.layout.partitions[index].bytes, index);
            for &id in self.holders(index) {
                held.entry(id).or_default().insert(entry);
            }
        }
        let mut changed = false;
        while let Some((from, to, entry)) = self.next_shift(topic, &held) {
            self.shift(entry.1, from, to);
            held.entry(from).or_default().remove(&entry);
            held.entry(to).or_default().insert(entry);
            changed = true;
        }
        changed
    }

    fn next_shift(
        &self,
        topic: Option<&str>,
        held: &BTreeMap<i32, BTreeSet<(u64, usize)>>,
    ) -> Option<(i32, i32, (u64, usize))> {
        let mut order = self.live.clone();
        order.sort_by_key(|&id| (self.load(topic, id), self.load(None, id)));
        let mut pairs = order.iter().rev().flat_map(|&from| {
            let lighter = move |&&to: &&i32| self.load(topic, to) + 1 < self.load(topic, from);
            order.iter().take_while(lighter).map(move |&to| (from, to))
        });
        pairs.find_map(|(from, to)| {
            let suits = |&&(_, index): &&(u64, usize)| {
                let load = |id| self.load(Some(self.topic(index)), id);
                load(to) < load(from) && self.may_shift(index, from, to)
            };
            Some((from, to, *held.get(&from)?.iter().find(suits)?))
        })
    }

    fn into_moves(self) -> Vec<Move> {
        let planned = self.layout.partitions.iter().zip(self.replicas);
        let changed = planned.filter(|(old, new)| old.replicas != *new);
        let moves = changed.map(|(old, to)| Move {
            id: old.id.clone(),
            from: old.replicas.clone(),
            to,
            bytes: old.bytes,
        });
        moves.collect()
    }
}

#[cfg(test)]
mod tests;
