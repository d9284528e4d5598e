//! Which replicas should move to another of their node's shards.
//!
//! A follower belongs on the shard that has its leader's connection. Apart from that, a shard that
//! stays far above the mean load gives replicas to the least loaded. Loads are bytes a second.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::{NodeId, PartitionId};

/// The most moves in one decision.
pub const MOVES_AT_ONCE: usize = 64;

/// A replica that was moved for its load stays for this long.
const COOLDOWN: Duration = Duration::from_secs(30);

/// A shard must be hot for this long before it gives up a leader.
const LEADER_PATIENCE: Duration = Duration::from_secs(3);
/// Nodes wait up to three of these longer. Two hot partitions that share a shard do so on all their
/// nodes, and if both leaders moved at once, they could meet again.
const STAGGER: Duration = Duration::from_secs(3);
/// A follower that leaves its connection costs a crossing for each frame, so leaders go first.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(18);

/// The loads at which the balancer begins to care.
#[derive(Clone, Copy, Debug)]
pub struct LoadThresholds {
    /// A replica with less never moves.
    pub busy_replica: u64,
    /// A shard with less counts as idle. Followers stay if together they have less.
    pub busy_shard: u64,
    /// A shard with less gives up no replica, however idle the others are.
    pub hot_shard: u64,
}

impl LoadThresholds {
    /// For logs that grow by chunks of `bytes`. A core fills several hundred of those a second.
    pub fn for_chunks_of(bytes: usize) -> Self {
        let chunk = bytes as u64;
        Self { busy_replica: (chunk / 128).max(1), busy_shard: chunk, hot_shard: 64 * chunk }
    }
}

/// A replica that could move.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaLoad {
    /// The partition.
    pub id: PartitionId,
    /// Its part of its shard's load.
    pub load: u64,
    /// For a follower, the shard that has its leader's connection.
    pub connection: Option<usize>,
}

/// What one shard does.
#[derive(Clone, Debug, Default)]
pub struct ShardLoad {
    /// The load of all its replicas.
    pub total: u64,
    /// The busiest of them.
    pub replicas: Vec<ReplicaLoad>,
}

/// A decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaMove {
    /// The partition.
    pub id: PartitionId,
    /// The shard that has its replica.
    pub from: usize,
    /// The shard that should.
    pub to: usize,
}

/// Call [`Balancer::decide`] regularly, once the loads show the outcome of its last moves.
///
/// A shard is hot above 5/4 of the mean, but takes followers back up to 9/8 of it. A move for load
/// must gain an eighth, but a follower stays away to gain a sixteenth. These gaps keep a load that
/// wavers from sending a replica back and forth.
#[derive(Debug)]
pub struct Balancer {
    node: usize,
    thresholds: LoadThresholds,
    hot_since: BTreeMap<usize, Instant>,
    moved_at: BTreeMap<PartitionId, Instant>,
}

impl Balancer {
    /// For the shards of `node`.
    pub fn new(node: NodeId, thresholds: LoadThresholds) -> Self {
        let node = node.0.unsigned_abs() as usize;
        Self { node, thresholds, hot_since: BTreeMap::new(), moved_at: BTreeMap::new() }
    }

    /// Whether it remembers nothing.
    pub fn is_at_rest(&self) -> bool {
        self.hot_since.is_empty() && self.moved_at.is_empty()
    }

    /// The moves to make now, given each shard's load.
    pub fn decide(&mut self, now: Instant, shards: &[ShardLoad]) -> Vec<ReplicaMove> {
        self.moved_at.retain(|_, &mut at| now - at < COOLDOWN);
        let mut loads = Vec::from_iter(shards.iter().map(|it| it.total));
        let mean = loads.iter().sum::<u64>() / loads.len() as u64;
        let least_hot = self.thresholds.hot_shard;
        let (warm, hot) = ((least_hot * 3 / 4).max(mean * 9 / 8), least_hot.max(mean * 5 / 4));
        let moves = self.follow_connections(shards, &mut loads, warm);
        self.hot_since.retain(|&shard, _| loads[shard] > hot);
        for shard in (0..loads.len()).filter(|&shard| loads[shard] > hot) {
            self.hot_since.entry(shard).or_insert(now);
        }
        if moves.is_empty() { self.spread(now, shards, &mut loads, hot) } else { moves }
    }

    fn may_move(&self, replica: &ReplicaLoad) -> bool {
        replica.load >= self.thresholds.busy_replica && !self.moved_at.contains_key(&replica.id)
    }

    /// Sends followers to their connections, the busiest first. All are judged together, since two
    /// that must swap would each overload the other's shard.
    fn follow_connections(
        &self,
        shards: &[ShardLoad],
        loads: &mut [u64],
        warm: u64,
    ) -> Vec<ReplicaMove> {
        let mut moves = Vec::new();
        for (from, shard) in shards.iter().enumerate() {
            for replica in shard.replicas.iter().filter(|it| self.may_move(it)) {
                if let Some(to) = replica.connection.filter(|&to| to != from) {
                    moves.push((replica.load, ReplicaMove { id: replica.id, from, to }));
                }
            }
        }
        if moves.iter().map(|(load, _)| load).sum::<u64>() < self.thresholds.busy_shard {
            return Vec::new();
        }
        moves.sort_by_key(|&(load, _)| Reverse(load));
        for &(load, ReplicaMove { from, to, .. }) in &moves {
            loads[from] -= load;
            loads[to] += load;
        }
        let mut judged = 0;
        while judged != moves.len() {
            judged = moves.len();
            moves.retain(|&(load, ReplicaMove { from, to, .. })| {
                let stays = loads[to] > warm && loads[from] + load <= loads[to] * 15 / 16;
                if stays {
                    loads[from] += load;
                    loads[to] -= load;
                }
                !stays
            });
        }
        moves.into_iter().take(MOVES_AT_ONCE).map(|(_, it)| it).collect()
    }

    /// Moves replicas from the shards that have been above `hot` for long enough, the hottest first.
    fn spread(
        &mut self,
        now: Instant,
        shards: &[ShardLoad],
        loads: &mut [u64],
        hot: u64,
    ) -> Vec<ReplicaMove> {
        let mut sources = Vec::from_iter(self.hot_since.iter().map(|(&it, &at)| (it, now - at)));
        sources.sort_by_key(|&(shard, _)| Reverse(loads[shard]));
        let leader_patience = LEADER_PATIENCE + STAGGER * (self.node % 4) as u32;
        let mut moves = Vec::new();
        for (from, hot_for) in sources {
            while loads[from] > hot && moves.len() < MOVES_AT_ONCE {
                let to = self.least_loaded(loads);
                let is_worth_moving = |it: &&ReplicaLoad| {
                    let patience = it.connection.map_or(leader_patience, |_| FOLLOWER_PATIENCE);
                    let helps = it.load >= loads[from] / 256;
                    let fits = loads[to] + it.load <= loads[from] * 7 / 8;
                    hot_for >= patience && helps && fits && self.may_move(it)
                };
                let peak_after =
                    |it: &&ReplicaLoad| (loads[from] - it.load).max(loads[to] + it.load);
                let candidates = shards[from].replicas.iter().filter(is_worth_moving);
                let Some(replica) = candidates.min_by_key(peak_after) else {
                    break;
                };
                loads[from] -= replica.load;
                loads[to] += replica.load;
                self.moved_at.insert(replica.id, now);
                moves.push(ReplicaMove { id: replica.id, from, to });
            }
        }
        moves
    }

    /// Nodes settle ties differently, or all their leaders would move to the same shard.
    fn least_loaded(&self, loads: &[u64]) -> usize {
        let shards = (0..loads.len()).map(|step| (self.node + step) % loads.len());
        shards.min_by_key(|&shard| loads[shard]).expect("a broker has a shard")
    }
}

#[cfg(test)]
mod tests;
