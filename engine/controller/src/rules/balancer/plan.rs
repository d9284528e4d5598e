//! Which replica or leadership to move next.
//!
//! A broker's load has several measures, each as a share of the average broker's. A move must lower
//! the sum of the squares of those shares, so moves come to an end. Its two brokers must also
//! differ by the threshold beyond the replica's own load, so the opposite move needs a swing of
//! twice that. Replicas are evened first, and then preferred leaders, which moves no replica.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use skidway_metadata::{BrokerUsage, DiskUsage, Load, Nodes, ReplicaUsage, Usage};
use skidway_records::{NodeId, PartitionId, TopicId};
use skidway_settings::Settings;

/// While the average broker has less than these, the measure counts for that much less. So an idle
/// cluster is balanced by count.
const LEAST_BYTES: f64 = (256 << 20) as f64;
const LEAST_RATE: f64 = (1 << 20) as f64;
/// Bytes and traffic vary, so a move must pay even if its replica takes half as much again.
const CAUTION: Shares = [1.0, 1.5, 1.5];
/// How far below the limit a target's disks must stay, so that it does not shed in its turn.
const DISK_MARGIN: f64 = 0.1;
/// Disks that differ by no more than this are equally full.
const DISK_TOLERANCE: f64 = 0.01;
/// A replica smaller than this part of the disks is not worth shedding.
const LEAST_SHED: f64 = 1e-5;

/// A count, bytes and traffic, each as a share of the average broker's.
type Shares = [f64; 3];

/// What a plan is told of an active broker.
pub(super) struct BrokerInput<'a> {
    pub(super) id: NodeId,
    pub(super) rack: Option<&'a str>,
    /// Whether it may be given anything.
    pub(super) accepts: bool,
    pub(super) assigned: Load,
    pub(super) usage: &'a BrokerUsage,
}

/// A partition that may move.
#[derive(Clone, Debug)]
pub(super) struct Movable {
    pub(super) replicas: Nodes,
    /// The brokers that it may not move to.
    pub(super) barred: Nodes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Move {
    pub(super) partition: PartitionId,
    pub(super) from: NodeId,
    pub(super) to: NodeId,
    pub(super) bytes: u64,
    pub(super) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Disk { percent: u64 },
    Replicas,
    Bytes,
    Writes,
    Leaders,
    LeaderTraffic,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Move(Move),
    /// One broker had nothing to give. Ask again.
    Searching,
    Done,
}

/// The brokers as they will be once the moves so far are over.
#[derive(Debug)]
pub(super) struct Plan {
    brokers: Vec<Broker>,
    stage: Stage,
    /// By stage: what the average broker has of each measure.
    averages: [Shares; 2],
    threshold: f64,
    disk_limit: f64,
    moves_leaders: bool,
    /// The brokers, by index, that have nothing to give in this stage.
    exhausted: BTreeSet<usize>,
    moved: BTreeSet<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Replicas,
    Leaders,
}

#[derive(Debug)]
struct Broker {
    id: NodeId,
    rack: Option<String>,
    accepts: bool,
    /// By stage, in absolute figures.
    load: [Shares; 2],
    disk: Option<DiskUsage>,
    sample: Vec<ReplicaUsage>,
    /// By stage: how many of the sample are of each topic.
    of_topic: BTreeMap<TopicId, [u32; 2]>,
}

impl Move {
    pub(super) fn is_of_leader(&self) -> bool {
        matches!(self.reason, Reason::Leaders | Reason::LeaderTraffic)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk { percent } => write!(f, "to relieve disks that are {percent}% full"),
            Self::Replicas => f.write_str("to even out the number of replicas"),
            Self::Bytes => f.write_str("to even out the stored bytes"),
            Self::Writes => f.write_str("to even out the write traffic"),
            Self::Leaders => f.write_str("to even out the number of leaders"),
            Self::LeaderTraffic => f.write_str("to even out the clients' traffic"),
        }
    }
}

impl Stage {
    fn measures(self, count: usize, usage: Usage) -> Shares {
        match self {
            Self::Replicas => [count as f64, usage.bytes as f64, usage.write_rate as f64],
            Self::Leaders => [count as f64, 0.0, usage.leader_rate as f64],
        }
    }
}

impl Broker {
    fn new(input: &BrokerInput) -> Self {
        let BrokerUsage { total, disk, sample } = input.usage;
        let mut of_topic = BTreeMap::<_, [u32; 2]>::new();
        for replica in sample {
            let [replicas, leaders] = of_topic.entry(replica.partition.topic).or_default();
            *replicas += 1;
            *leaders += u32::from(replica.leads);
        }
        Self {
            id: input.id,
            rack: input.rack.map(Into::into),
            accepts: input.accepts,
            load: [
                Stage::Replicas.measures(input.assigned.replicas, *total),
                Stage::Leaders.measures(input.assigned.preferred, *total),
            ],
            disk: *disk,
            sample: sample.clone(),
            of_topic,
        }
    }

    /// The part of its disks that would be used with `more` bytes, or 0 if their size is unknown.
    fn fullness(&self, more: u64) -> f64 {
        self.disk.map_or(0.0, |it| it.used.saturating_add(more) as f64 / it.capacity as f64)
    }
}

impl Plan {
    pub(super) fn new(brokers: &[BrokerInput], settings: &Settings) -> Self {
        let brokers = Vec::from_iter(brokers.iter().map(Broker::new));
        let average = |stage: usize, measure: usize| {
            let sum: f64 = brokers.iter().map(|it| it.load[stage][measure]).sum();
            (sum / brokers.len().max(1) as f64).max([1.0, LEAST_BYTES, LEAST_RATE][measure])
        };
        Self {
            averages: [0, 1].map(|stage| [0, 1, 2].map(|measure| average(stage, measure))),
            brokers,
            stage: Stage::Replicas,
            threshold: settings.balancer_threshold_percent as f64 / 100.0,
            disk_limit: settings.balancer_disk_limit_percent as f64 / 100.0,
            moves_leaders: settings.auto_leader_rebalance,
            exhausted: BTreeSet::new(),
            moved: BTreeSet::new(),
        }
    }

    /// Looks through one broker's sample, so its cost does not depend on the number of partitions.
    pub(super) fn next(&mut self, movable: impl Fn(PartitionId) -> Option<Movable>) -> Step {
        let Some(source) = self.next_source() else {
            // Replicas that moved took leaderships with them, which only new reports show.
            if self.stage == Stage::Leaders || !self.moved.is_empty() || !self.moves_leaders {
                return Step::Done;
            }
            self.stage = Stage::Leaders;
            self.exhausted.clear();
            return Step::Searching;
        };
        let movable = |id| if self.moved.contains(&id) { None } else { movable(id) };
        let found = self.shed(source, movable).or_else(|| self.even_out(source, movable));
        let Some((replica, target, reason)) = found else {
            self.exhausted.insert(source);
            return Step::Searching;
        };
        self.apply(replica, source, target);
        let (from, to) = (self.brokers[source].id, self.brokers[target].id);
        let (partition, bytes) = (replica.partition, replica.usage.bytes);
        Step::Move(Move { partition, from, to, bytes, reason })
    }

    /// The broker whose disks are fullest beyond the limit, or else the one with the most load.
    fn next_source(&self) -> Option<usize> {
        let open = (0..self.brokers.len()).filter(|index| !self.exhausted.contains(index));
        let needy = open.filter(|&it| self.excess(it) > 0.0 || self.targets(it).next().is_some());
        let urgency = |&index: &usize| match self.excess(index) {
            0.0 => (false, self.load(index).iter().sum()),
            _ => (true, self.brokers[index].fullness(0)),
        };
        needy.max_by(|a, b| urgency(a).partial_cmp(&urgency(b)).expect("all are finite"))
    }

    /// The bytes by which the broker's disks are beyond the limit.
    fn excess(&self, index: usize) -> f64 {
        let disk = self.brokers[index].disk.filter(|_| self.stage == Stage::Replicas);
        disk.map_or(0.0, |it| (it.used as f64 - it.capacity as f64 * self.disk_limit).max(0.0))
    }

    fn shares(&self, measures: Shares) -> Shares {
        [0, 1, 2].map(|it| measures[it] / self.averages[self.stage as usize][it])
    }

    fn load(&self, index: usize) -> Shares {
        self.shares(self.brokers[index].load[self.stage as usize])
    }

    /// The brokers that have so much less than `source` of something that a move may pay, each with
    /// how much less it has.
    fn targets(&self, source: usize) -> impl Iterator<Item = (usize, Shares)> {
        let from = self.load(source);
        let accepting = (0..self.brokers.len()).filter(|&it| self.brokers[it].accepts);
        let gaps = accepting.map(move |index| {
            let to = self.load(index);
            (index, [0, 1, 2].map(|it| from[it] - to[it]))
        });
        gaps.filter(|(_, gap)| gap.iter().any(|&it| it > self.threshold))
    }

    /// The smallest replica that ends the excess, or else the largest, for the emptiest disks.
    fn shed(
        &self,
        source: usize,
        movable: impl Fn(PartitionId) -> Option<Movable>,
    ) -> Option<(ReplicaUsage, usize, Reason)> {
        let (broker, excess) = (&self.brokers[source], self.excess(source));
        let least = broker.disk.filter(|_| excess > 0.0)?.capacity as f64 * LEAST_SHED;
        let worthwhile = broker.sample.iter().filter(|it| it.usage.bytes as f64 >= least);
        let mut replicas = Vec::from_iter(worthwhile);
        replicas.sort_by_key(|it| {
            ((it.usage.bytes as f64) < excess, it.usage.bytes.abs_diff(excess as u64))
        });
        replicas.into_iter().find_map(|replica| {
            let (partition, bytes) = (movable(replica.partition)?, replica.usage.bytes);
            let open =
                (0..self.brokers.len()).filter(|&it| self.allows(&partition, bytes, source, it));
            let fullness = |&index: &usize| self.brokers[index].fullness(bytes);
            let target = open.min_by(|a, b| fullness(a).total_cmp(&fullness(b)))?;
            Some((*replica, target, Reason::Disk { percent: (broker.fullness(0) * 100.0) as u64 }))
        })
    }

    /// The move with the most gain, where one that also spreads its topic counts for more.
    fn even_out(
        &self,
        source: usize,
        movable: impl Fn(PartitionId) -> Option<Movable>,
    ) -> Option<(ReplicaUsage, usize, Reason)> {
        let targets = Vec::from_iter(self.targets(source));
        let (mut best, mut best_score) = (None, 0.0);
        let sample = self.brokers[source].sample.iter();
        for replica in sample.filter(|it| it.leads || self.stage == Stage::Replicas) {
            let Some(partition) = movable(replica.partition) else {
                continue;
            };
            let weight = self.shares(self.stage.measures(1, replica.usage));
            let least = self.threshold * weight.iter().sum::<f64>();
            for &(target, gap) in &targets {
                let gains = [0, 1, 2].map(|it| weight[it] * (gap[it] - CAUTION[it] * weight[it]));
                let gain: f64 = gains.iter().sum();
                if gain < least || gain <= best_score {
                    continue;
                }
                let score = gain * self.topic_share(replica.partition.topic, source, target);
                if score > best_score
                    && self.allows(&partition, replica.usage.bytes, source, target)
                {
                    (best, best_score) = (Some((*replica, target, self.reason(gains))), score);
                }
            }
        }
        best
    }

    /// From 0 to 1: how much of what the two brokers have of the topic is on `source`.
    fn topic_share(&self, topic: TopicId, source: usize, target: usize) -> f64 {
        let [from, to] = [source, target].map(|index| {
            let counts = self.brokers[index].of_topic.get(&topic);
            f64::from(counts.map_or(0, |it| it[self.stage as usize]))
        });
        from / (from + to + 1.0)
    }

    fn reason(&self, [count, bytes, traffic]: Shares) -> Reason {
        match self.stage {
            Stage::Replicas if count >= bytes.max(traffic) => Reason::Replicas,
            Stage::Replicas if bytes >= traffic => Reason::Bytes,
            Stage::Replicas => Reason::Writes,
            Stage::Leaders if count >= traffic => Reason::Leaders,
            Stage::Leaders => Reason::LeaderTraffic,
        }
    }

    fn allows(&self, partition: &Movable, bytes: u64, source: usize, target: usize) -> bool {
        let (from, to, replicas) =
            (&self.brokers[source], &self.brokers[target], &partition.replicas);
        if !to.accepts || partition.barred.contains(&to.id) {
            return false;
        }
        if self.stage == Stage::Leaders {
            return replicas.first() == Some(&from.id) && replicas.contains(&to.id);
        }
        let beside = |broker: &Broker| {
            let staying =
                self.brokers.iter().filter(|it| it.id != from.id && replicas.contains(&it.id));
            staying.filter(|it| it.rack == broker.rack).count()
        };
        replicas.contains(&from.id)
            && !replicas.contains(&to.id)
            && to.fullness(bytes) <= self.most_fullness(from)
            // The broker chooses the directory, and the replica grows while it is copied.
            && to.disk.is_none_or(|it| bytes <= it.room / 4 * 3)
            && (from.rack == to.rack || beside(to) <= beside(from))
    }

    /// How full a move from `source` may leave its target. Within the margin, brokers that are
    /// equally full can still be evened out.
    fn most_fullness(&self, source: &Broker) -> f64 {
        let equal = source.fullness(0) + DISK_TOLERANCE;
        let equal = if equal < self.disk_limit { equal } else { 0.0 };
        equal.max(self.disk_limit - DISK_MARGIN)
    }

    fn apply(&mut self, replica: ReplicaUsage, source: usize, target: usize) {
        let (stage, id) = (self.stage as usize, replica.partition);
        for (measure, amount) in self.stage.measures(1, replica.usage).into_iter().enumerate() {
            self.brokers[source].load[stage][measure] -= amount;
            self.brokers[target].load[stage][measure] += amount;
        }
        let count = &mut self.brokers[source].of_topic.entry(id.topic).or_default()[stage];
        *count = count.saturating_sub(1);
        self.brokers[target].of_topic.entry(id.topic).or_default()[stage] += 1;
        let bytes = if self.stage == Stage::Replicas { replica.usage.bytes } else { 0 };
        if let Some(disk) = &mut self.brokers[source].disk {
            disk.used = disk.used.saturating_sub(bytes);
        }
        if let Some(disk) = &mut self.brokers[target].disk {
            disk.used = disk.used.saturating_add(bytes);
            disk.room = disk.room.saturating_sub(bytes);
        }
        self.moved.insert(id);
    }
}

#[cfg(test)]
mod tests;
