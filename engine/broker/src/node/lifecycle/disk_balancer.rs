//! Which replicas a filling disk sheds to the node's other disks. It does no I/O.
//!
//! A replica's *weight* is its size and what it will grow by soon. A disk's *level* is what it will
//! then hold, as a part of its size. Every move lowers the higher level of its two disks by a good
//! margin, or at least does not swap their order. So under steady loads the moves come to an end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skidway_host::{Instant, Space};
use skidway_records::PartitionId;
use skidway_settings::Settings;

/// How far ahead growth counts.
const HORIZON: Duration = Duration::from_secs(600);
/// A disk sheds only to one whose level is lower by this much.
const GAP: f64 = 0.1;
/// A replica that was chosen is not chosen again for this long, even if its move failed.
const REST: Duration = Duration::from_secs(3600);
const MOVES_PER_ROUND: usize = 64;

/// What the settings decide.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// A disk is filling from the `high` level on, until it is below the `low` one.
    high: f64,
    low: f64,
    /// How long a replica stays off the disk that it has left.
    cooldown: Duration,
}

impl Limits {
    pub(super) fn new(settings: &Settings) -> Self {
        // Below the level at which the broker would shed replicas to other brokers.
        let high = (settings.balancer_disk_limit_percent - 5) as f64 / 100.0;
        Self { high, low: high - GAP, cooldown: settings.balancer_cooldown }
    }
}

/// One file system, with all the node's working directories that are on it.
pub(super) struct DiskLoad {
    /// The indexes of those directories.
    pub(super) directories: Vec<usize>,
    /// One of them that may get replicas, if any may.
    pub(super) target: Option<usize>,
    pub(super) space: Space,
}

impl DiskLoad {
    fn used(&self) -> u64 {
        self.space.total.saturating_sub(self.space.available)
    }
}

pub(super) struct ReplicaLoad {
    pub(super) id: PartitionId,
    pub(super) directory: usize,
    pub(super) bytes: u64,
    /// The bytes that are appended to it each second.
    pub(super) traffic: u64,
    pub(super) may_move: bool,
}

impl ReplicaLoad {
    fn growth(&self) -> u64 {
        self.traffic.saturating_mul(HORIZON.as_secs())
    }

    fn weight(&self) -> u64 {
        self.bytes.saturating_add(self.growth())
    }
}

#[derive(Default)]
pub(super) struct DiskBalancer {
    /// The directories whose disk is filling.
    filling: BTreeSet<usize>,
    /// When each replica was last chosen, and the directory that it was in.
    chosen: BTreeMap<PartitionId, (Instant, usize)>,
}

/// A disk as it will be after the moves that are planned so far.
struct PlannedDisk<'a> {
    load: &'a DiskLoad,
    level: f64,
}

impl PlannedDisk<'_> {
    fn share(&self, bytes: u64) -> f64 {
        bytes as f64 / self.load.space.total.max(1) as f64
    }

    /// Whether this disk should give `to` a replica of this weight.
    fn gains_by(&self, weight: u64, to: &Self, low: f64) -> bool {
        let (ours, theirs) = (self.level - self.share(weight), to.level + to.share(weight));
        self.level >= low && self.level - to.level >= GAP && (theirs <= ours || theirs < low - GAP)
    }
}

impl DiskBalancer {
    /// Whether any of `disks` is full enough for its replicas to be worth a look.
    pub(super) fn needs_replicas(limits: Limits, disks: &[DiskLoad]) -> bool {
        let is_half_full =
            |it: &DiskLoad| it.used() as f64 >= it.space.total as f64 * limits.high / 2.0;
        disks.len() > 1 && disks.iter().any(is_half_full)
    }

    pub(super) fn filling(&self) -> &BTreeSet<usize> {
        &self.filling
    }

    /// Gives replicas with their new directories. Call it again only once those moves have ended.
    pub(super) fn decide(
        &mut self,
        now: Instant,
        limits: Limits,
        loads: &[DiskLoad],
        replicas: &[ReplicaLoad],
    ) -> Vec<(PartitionId, usize)> {
        let rest = REST.min(limits.cooldown);
        self.chosen.retain(|_, &mut (at, _)| now - at < limits.cooldown);
        let mut disks = Vec::from_iter(loads.iter().map(|load| {
            let held = replicas.iter().filter(|it| load.directories.contains(&it.directory));
            let bytes = held.fold(load.used(), |sum, it| sum.saturating_add(it.growth()));
            PlannedDisk { load, level: bytes as f64 / load.space.total.max(1) as f64 }
        }));
        let is_filling = |disk: &&PlannedDisk| {
            let was = disk.load.directories.iter().any(|it| self.filling.contains(it));
            disk.level >= if was { limits.low } else { limits.high }
        };
        let filling = disks.iter().filter(is_filling).flat_map(|it| &it.load.directories);
        self.filling = filling.copied().collect();

        let is_candidate = |it: &&ReplicaLoad| {
            let has_rested = self.chosen.get(&it.id).is_none_or(|&(at, _)| now - at >= rest);
            it.may_move && has_rested && it.weight() > 0 && self.filling.contains(&it.directory)
        };
        let mut candidates = Vec::from_iter(replicas.iter().filter(is_candidate));
        candidates.sort_by_key(|it| (Reverse(it.weight()), it.id));
        let mut moves = Vec::new();
        for replica in candidates {
            let left = self.chosen.get(&replica.id).map(|&(_, directory)| directory);
            if let Some(directory) = plan(&mut disks, replica, left, limits.low) {
                self.chosen.insert(replica.id, (now, replica.directory));
                moves.push((replica.id, directory));
            }
            if moves.len() == MOVES_PER_ROUND {
                break;
            }
        }
        moves
    }
}

/// The directory that `replica` should move to, if any, not on the disk that it has `left`. `disks` then count it there.
fn plan(
    disks: &mut [PlannedDisk],
    replica: &ReplicaLoad,
    left: Option<usize>,
    low: f64,
) -> Option<usize> {
    let weight = replica.weight();
    let from = disks.iter().position(|it| it.load.directories.contains(&replica.directory))?;
    let level_after = |to: usize| disks[to].level + disks[to].share(weight);
    let targets = (0..disks.len()).filter(|&to| {
        let DiskLoad { directories, target, space } = disks[to].load;
        let is_open = target.is_some() && left.is_none_or(|it| !directories.contains(&it));
        is_open && replica.bytes < space.available && disks[from].gains_by(weight, &disks[to], low)
    });
    let to = targets.min_by(|&a, &b| level_after(a).total_cmp(&level_after(b)))?;
    disks[from].level -= disks[from].share(weight);
    disks[to].level += disks[to].share(weight);
    disks[to].load.target
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skidway_records::TopicId;

    use super::*;

    const SIZE: u64 = 1_000_000;

    fn limits() -> Limits {
        Limits::new(&Settings::default())
    }

    /// Disks of equal size with one directory each, and nothing on them but `replicas`.
    struct Node {
        balancer: DiskBalancer,
        disks: usize,
        replicas: Vec<ReplicaLoad>,
        now: Instant,
    }

    impl Node {
        /// Each replica has its directory, its size in hundredths of a disk, and its traffic.
        fn new(disks: usize, replicas: &[(usize, u64, u64)]) -> Self {
            let replica = |(index, &(directory, percent, traffic)): (usize, &(_, u64, _))| {
                let id = PartitionId { topic: TopicId::default(), index: index as i32 };
                ReplicaLoad { id, directory, bytes: percent * SIZE / 100, traffic, may_move: true }
            };
            let replicas = replicas.iter().enumerate().map(replica).collect();
            Self { balancer: DiskBalancer::default(), disks, replicas, now: Instant::default() }
        }

        fn loads(&self) -> Vec<DiskLoad> {
            let load = |index| {
                let held = self.replicas.iter().filter(|it| it.directory == index);
                let available = SIZE.saturating_sub(held.map(|it| it.bytes).sum());
                let space = Space { total: SIZE, available };
                DiskLoad { directories: vec![index], target: Some(index), space }
            };
            (0..self.disks).map(load).collect()
        }

        /// A round so long after the last that every replica has rested.
        fn round_with(&mut self, loads: &[DiskLoad]) -> Vec<(i32, usize)> {
            self.now += REST;
            let moves = self.balancer.decide(self.now, limits(), loads, &self.replicas);
            moves.iter().for_each(|&(id, to)| self.replicas[id.index as usize].directory = to);
            moves.into_iter().map(|(id, to)| (id.index, to)).collect()
        }

        fn round(&mut self) -> Vec<(i32, usize)> {
            self.round_with(&self.loads())
        }
    }

    #[test]
    fn a_disk_sheds_from_the_high_level_down_to_the_low_one() {
        assert_eq!(Node::new(2, &[(0, 6, 0); 13]).round(), []);
        let mut node = Node::new(2, &[(0, 6, 0); 14]);
        assert_eq!(node.round(), [(0, 1), (1, 1), (2, 1)]);
        assert_eq!(node.round(), []);
        assert!(node.balancer.filling().is_empty());
    }

    #[test]
    fn traffic_counts_as_bytes_to_come() {
        let mut node = Node::new(2, &[(0, 30, 0), (0, 29, 0), (0, 1, SIZE * 32 / 100 / 600)]);
        assert_eq!(node.round(), [(2, 1)]);
    }

    #[test]
    fn a_replica_that_would_only_fill_the_other_disk_stays() {
        assert_eq!(Node::new(2, &[(0, 85, 0)]).round(), []);
        assert_eq!(Node::new(2, &[(0, 84, 0), (0, 1, 0), (1, 78, 0)]).round(), []);
    }

    #[test]
    fn pinned_replicas_stay_and_cordoned_disks_get_none() {
        let mut node = Node::new(3, &[(0, 30, 0), (0, 29, 0), (0, 28, 0), (2, 10, 0)]);
        node.replicas[0].may_move = false;
        let mut loads = node.loads();
        loads[1].target = None;
        assert_eq!(node.round_with(&loads), [(1, 2)]);
    }

    #[test]
    fn a_replica_whose_move_failed_rests() {
        let mut node = Node::new(2, &[(0, 40, 0), (0, 45, 0)]);
        let loads = node.loads();
        let mut round = || node.balancer.decide(node.now, limits(), &loads, &node.replicas).len();
        assert_eq!([round(), round(), round()], [1, 1, 0]);
    }

    proptest! {
        #[test]
        fn steady_loads_settle_and_no_replica_goes_back(
            replicas in prop::collection::vec((0..4_usize, 0..25_u64, 0..100_u64), 0..24),
        ) {
            let mut node = Node::new(4, &replicas);
            let (mut left, mut rounds) = (BTreeMap::new(), 0);
            loop {
                let before = Vec::from_iter(node.replicas.iter().map(|it| it.directory));
                let moves = node.round();
                if moves.is_empty() {
                    break;
                }
                for (index, to) in moves {
                    prop_assert_ne!(left.insert(index, before[index as usize]), Some(to));
                }
                rounds += 1;
                prop_assert!(rounds < 20);
            }
        }
    }
}
