use skidway_records::TopicId;
use uuid::Uuid;

use super::*;

const MIB: u64 = 1 << 20;
const HOT: u64 = 64 * MIB;

#[derive(Clone, Copy)]
struct Replica {
    shard: usize,
    load: u64,
    connection: Option<usize>,
    moves: usize,
}

fn leader(shard: usize, load: u64) -> Replica {
    Replica { shard, load, connection: None, moves: 0 }
}

fn follower(shard: usize, load: u64, connection: usize) -> Replica {
    Replica { connection: Some(connection), ..leader(shard, load) }
}

/// A node whose moves all succeed at once.
struct Node {
    balancer: Balancer,
    now: Instant,
    shards: usize,
    replicas: Vec<Replica>,
    /// By how many percent a load may be measured too high or too low.
    noise: u64,
    rng: fastrand::Rng,
}

impl Node {
    fn new(shards: usize, replicas: impl IntoIterator<Item = Replica>) -> Self {
        Self {
            balancer: Balancer::new(NodeId(4), LoadThresholds::for_chunks_of(1 << 20)),
            now: Instant::default(),
            shards,
            replicas: replicas.into_iter().collect(),
            noise: 0,
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn loads(&mut self) -> Vec<ShardLoad> {
        let mut shards = vec![ShardLoad::default(); self.shards];
        for (index, replica) in (0..).zip(&self.replicas) {
            let id = PartitionId { topic: TopicId(Uuid::max()), index };
            let load = replica.load * self.rng.u64(100 - self.noise..=100 + self.noise) / 100;
            let shard = &mut shards[replica.shard];
            shard.total += load;
            shard.replicas.push(ReplicaLoad { id, load, connection: replica.connection });
        }
        shards
    }

    /// Decides once a second, and gives the number of moves.
    fn run(&mut self, seconds: usize) -> usize {
        let mut count = 0;
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            let loads = self.loads();
            let moves = self.balancer.decide(self.now, &loads);
            assert!(moves.len() <= MOVES_AT_ONCE);
            for ReplicaMove { id, from, to } in moves {
                let replica = &mut self.replicas[id.index as usize];
                assert!(replica.shard == from && from != to);
                (replica.shard, replica.moves, count) = (to, replica.moves + 1, count + 1);
            }
        }
        count
    }

    fn owners(&self) -> Vec<usize> {
        self.replicas.iter().map(|it| it.shard).collect()
    }
}

#[test]
fn two_hot_partitions_part_but_not_for_a_burst() {
    let mut node = Node::new(64, [leader(5, HOT); 2]);
    assert_eq!(node.run(2), 0);
    assert_eq!(node.run(600), 1);
    assert_ne!(node.owners()[0], node.owners()[1]);
}

#[test]
fn a_light_load_and_a_lone_hot_partition_stay() {
    assert_eq!(Node::new(8, [leader(0, HOT / 8); 8]).run(600), 0);
    assert_eq!(Node::new(8, [leader(0, 10 * HOT)]).run(600), 0);
    assert_eq!(Node::new(1, [leader(0, HOT); 8]).run(600), 0);
}

#[test]
fn a_leader_moves_rather_than_a_follower() {
    let mut node = Node::new(4, [follower(1, HOT, 1), leader(1, HOT)]);
    assert_eq!(node.run(600), 1);
    assert_eq!(node.owners()[0], 1);
}

#[test]
fn hot_followers_swap_to_reach_their_connections() {
    let mut node = Node::new(2, [follower(0, HOT, 1), follower(1, HOT, 0)]);
    assert_eq!(node.run(1), 2);
    assert_eq!((node.run(600), node.owners()), (0, vec![1, 0]));
}

#[test]
fn followers_of_a_smaller_node_use_all_shards_when_they_need_them() {
    let mut node = Node::new(8, [follower(0, HOT, 0); 8]);
    assert_eq!(node.run(600), 7);
    assert!(node.loads().iter().all(|it| it.total == HOT));
}

#[test]
fn after_a_failover_the_busiest_followers_move_first_and_idle_ones_never() {
    let load = |index: u64| if index < 200 { (200 - index) * MIB / 1024 + MIB / 8 } else { 100 };
    let mut node = Node::new(4, (0..1000).map(|index| follower(0, load(index), 1)));
    assert_eq!(node.run(1), MOVES_AT_ONCE);
    assert_eq!(node.owners()[..MOVES_AT_ONCE], [1; MOVES_AT_ONCE]);
    node.run(60);
    assert_eq!(node.owners(), [vec![1; 200], vec![0; 800]].concat());
}

#[test]
fn any_steady_load_ends_up_balanced_and_at_rest() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (shards, count) = (rng.usize(2..=16), rng.usize(1..40));
        let (crowded, connected) = (rng.usize(1..=shards), rng.usize(1..=shards));
        let replica = |_| Replica {
            connection: rng.bool().then(|| rng.usize(..connected)),
            ..leader(rng.usize(..crowded), rng.u64(..4 * HOT) >> rng.u32(..8))
        };
        let mut node = Node::new(shards, Vec::from_iter((0..count).map(replica)));
        node.run(240);
        assert_eq!(node.run(60), 0, "seed {seed}");

        let loads = node.loads();
        let totals = || loads.iter().map(|it| it.total);
        let (least, mean) = (totals().min().unwrap(), totals().sum::<u64>() / shards as u64);
        for shard in loads.iter().filter(|it| it.total > HOT.max(mean * 5 / 4)) {
            let could_move = |it: &ReplicaLoad| {
                it.load > shard.total / 100 && least + it.load < shard.total * 3 / 4
            };
            assert!(!shard.replicas.iter().any(could_move), "seed {seed}");
        }

        node.noise = 2;
        node.replicas.iter_mut().for_each(|it| it.moves = 0);
        node.run(300);
        let most = node.replicas.iter().map(|it| it.moves).max();
        assert!(most <= Some(3), "seed {seed}: a replica moved {most:?} times in ten cooldowns");
    }
}
