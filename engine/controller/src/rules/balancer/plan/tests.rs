//! Seeded clusters, in which each move takes effect at once.

use std::cell::Cell;

use fastrand::Rng;
use uuid::Uuid;

use super::*;

const GIB: u64 = 1 << 30;
const MIB: u64 = 1 << 20;

#[derive(Clone)]
struct Model {
    racks: Vec<String>,
    /// Each broker's capacity, and what other files take of it.
    disks: Vec<(u64, u64)>,
    closed: BTreeSet<usize>,
    partitions: Vec<ModelPartition>,
}

#[derive(Clone)]
struct ModelPartition {
    state: Movable,
    usage: Usage,
    is_by_hand: bool,
}

fn id(index: usize) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(index as u128 % 3)), index: index as i32 }
}

impl Model {
    /// Empty partitions on the first `old` of `brokers`, which have one rack and large disks.
    fn idle(brokers: usize, old: usize, partitions: usize, replicas: usize) -> Self {
        let partition = |index: usize| {
            let nodes = (0..replicas).map(|place| NodeId(((index / 3 + place) % old) as i32));
            let state = Movable { replicas: nodes.collect(), barred: Nodes::new() };
            ModelPartition { state, usage: Usage::default(), is_by_hand: false }
        };
        Self {
            racks: vec![String::new(); brokers],
            disks: vec![(10_000 * GIB, 0); brokers],
            closed: BTreeSet::new(),
            partitions: (0..partitions).map(partition).collect(),
        }
    }

    fn draw(rng: &mut Rng) -> Self {
        let brokers = rng.usize(2..=7);
        let old = rng.usize(1..=brokers);
        let mut model = Self::idle(brokers, old, rng.usize(1..=30), rng.usize(1..=old.min(3)));
        let racks = rng.u32(1..=3);
        model.racks.fill_with(|| rng.u32(..racks).to_string());
        for partition in &mut model.partitions {
            let mut skewed = |most: u64| rng.u64(..most) >> rng.u32(..8);
            let (bytes, write_rate) = (skewed(20 * GIB), skewed(20 * MIB));
            partition.usage =
                Usage { bytes, write_rate, leader_rate: write_rate + skewed(50 * MIB) };
            partition.is_by_hand = rng.u32(..6) == 0;
        }
        for broker in 0..brokers {
            let used = model.usage(broker).total.bytes + GIB;
            model.disks[broker] = (used * 100 / rng.u64(2..=99) + rng.u64(..2) * 50 * GIB, GIB);
            model.closed.extend((rng.u32(..8) == 0).then_some(broker));
        }
        model
    }

    fn held(&self, broker: usize) -> impl Iterator<Item = (usize, &ModelPartition)> {
        let all = self.partitions.iter().enumerate();
        all.filter(move |(_, it)| it.state.replicas.contains(&NodeId(broker as i32)))
    }

    fn assigned(&self, broker: usize) -> Load {
        let led = self.held(broker).filter(|(_, it)| it.state.replicas[0].0 == broker as i32);
        Load { replicas: self.held(broker).count(), preferred: led.count(), ..Load::default() }
    }

    fn usage(&self, broker: usize) -> BrokerUsage {
        let mut report = BrokerUsage::default();
        for (index, partition) in self.held(broker) {
            let leads = partition.state.replicas[0].0 == broker as i32;
            let leader_rate = partition.usage.leader_rate * u64::from(leads);
            let usage = Usage { leader_rate, ..partition.usage };
            report.total.bytes += usage.bytes;
            report.total.write_rate += usage.write_rate;
            report.total.leader_rate += usage.leader_rate;
            report.sample.push(ReplicaUsage { partition: id(index), usage, leads });
        }
        report.sample.truncate(BrokerUsage::MAX_SAMPLE);
        let (capacity, others) = self.disks[broker];
        let used = others + report.total.bytes;
        report.disk = Some(DiskUsage { capacity, used, room: capacity - used });
        report
    }

    fn fullness(&self, broker: NodeId) -> f64 {
        let disk = self.usage(broker.0 as usize).disk.unwrap();
        disk.used as f64 / disk.capacity as f64
    }

    fn racks_of(&self, index: usize) -> usize {
        let replicas = self.partitions[index].state.replicas.iter();
        BTreeSet::from_iter(replicas.map(|node| &self.racks[node.0 as usize])).len()
    }

    fn plan(&self) -> Plan {
        let usages = Vec::from_iter((0..self.racks.len()).map(|broker| self.usage(broker)));
        let input = |(broker, usage): (usize, _)| BrokerInput {
            id: NodeId(broker as i32),
            rack: Some(&self.racks[broker]),
            accepts: !self.closed.contains(&broker),
            assigned: self.assigned(broker),
            usage,
        };
        Plan::new(&Vec::from_iter(usages.iter().enumerate().map(input)), &Settings::default())
    }

    fn movable(&self, id: PartitionId) -> Option<Movable> {
        let partition = &self.partitions[id.index as usize];
        (!partition.is_by_hand).then(|| partition.state.clone())
    }

    /// Carries out one plan, and checks what must hold of every move. Nothing is barred, so only
    /// the planner's own rules keep moves from going back.
    fn run_plan(&mut self) -> Vec<Move> {
        let (mut plan, mut moves) = (self.plan(), Vec::new());
        loop {
            let next = match plan.next(|id| self.movable(id)) {
                Step::Done => return moves,
                Step::Searching => continue,
                Step::Move(next) => next,
            };
            let index = next.partition.index as usize;
            let racks = self.racks_of(index);
            let ModelPartition { state, is_by_hand, .. } = &mut self.partitions[index];
            assert!(!*is_by_hand && !self.closed.contains(&(next.to.0 as usize)), "{next:?}");
            let place = |node| state.replicas.iter().position(|&it| it == node);
            match (place(next.from).unwrap(), place(next.to)) {
                (0, Some(to)) if next.is_of_leader() => state.replicas.swap(0, to),
                (from, None) if !next.is_of_leader() => state.replicas[from] = next.to,
                _ => panic!("{next:?} does not fit {state:?}"),
            }
            assert!(self.racks_of(index) >= racks, "{next:?}");
            assert!(next.is_of_leader() || self.fullness(next.to) < 0.85, "{next:?}");
            moves.push(next);
        }
    }

    fn settle(&mut self) -> Vec<Move> {
        let mut all = Vec::new();
        for _ in 0..30 {
            match self.run_plan() {
                moves if moves.is_empty() => return all,
                moves => all.extend(moves),
            }
        }
        panic!("the moves do not end: {all:?}");
    }

    fn spread(&self, of: impl Fn(usize) -> u64) -> u64 {
        let each = || (0..self.racks.len()).map(&of);
        each().max().unwrap() - each().min().unwrap()
    }
}

#[test]
fn any_cluster_settles_and_keeps_its_racks_and_its_disks_below_the_limit() {
    let mut reasons = BTreeSet::new();
    for seed in 0..200 {
        println!("seed {seed}");
        let moves = Model::draw(&mut Rng::with_seed(seed)).settle();
        reasons.extend(moves.iter().map(|it| it.reason.to_string().replace(char::is_numeric, "")));
    }
    assert_eq!(reasons.len(), 6, "{reasons:?}");
}

#[test]
fn noisy_traffic_moves_nothing_back() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut model = Model::draw(rng);
        model.settle();
        let (steady, mut moves) = (model.clone(), Vec::<Move>::new());
        for _ in 0..15 {
            for (partition, steady) in model.partitions.iter_mut().zip(&steady.partitions) {
                let percent = rng.u64(95..=105);
                partition.usage.write_rate = steady.usage.write_rate * percent / 100;
                partition.usage.leader_rate = steady.usage.leader_rate * percent / 100;
            }
            moves.extend(model.run_plan());
        }
        for (place, one) in moves.iter().enumerate() {
            let undoes =
                |it: &Move| (it.partition, it.from, it.to) == (one.partition, one.to, one.from);
            assert!(!moves[place..].iter().any(undoes), "seed {seed}: {moves:?}");
        }
    }
}

#[test]
fn a_new_broker_in_an_idle_cluster_takes_its_share_of_each_topic_and_of_the_leaders() {
    let mut model = Model::idle(4, 3, 12, 3);
    let moves = model.settle();
    assert_eq!(moves.iter().filter(|it| !it.is_of_leader()).count(), 9);
    assert_eq!(model.spread(|broker| model.assigned(broker).replicas as u64), 0);
    assert_eq!(model.spread(|broker| model.assigned(broker).preferred as u64), 0);
    for topic in 0..3 {
        assert_eq!(model.held(3).filter(|(index, _)| index % 3 == topic).count(), 3);
    }
}

#[test]
fn brokers_with_equal_counts_are_evened_by_bytes_and_by_traffic() {
    let heavy = [
        (Usage { bytes: 10 * GIB, ..Usage::default() }, Reason::Bytes),
        (Usage { write_rate: 10 * MIB, ..Usage::default() }, Reason::Writes),
    ];
    for (usage, reason) in heavy {
        let mut model = Model::idle(2, 2, 12, 1);
        for index in Vec::from_iter(model.held(0).map(|it| it.0)) {
            model.partitions[index].usage = usage;
        }
        assert_eq!(model.settle()[0].reason, reason);
        let total = |broker| model.usage(broker).total;
        assert!(model.spread(|it| total(it).bytes) <= 2 * usage.bytes);
        assert!(model.spread(|it| total(it).write_rate) <= 2 * usage.write_rate);
    }
}

#[test]
fn a_filling_disk_sheds_only_what_it_must_and_only_where_there_is_room() {
    let mut model = Model::idle(3, 3, 18, 1);
    model.partitions.iter_mut().for_each(|it| it.usage.bytes = 5 * GIB);
    model.disks = vec![(100 * GIB, 62 * GIB), (100 * GIB, 44 * GIB), (100 * GIB, 0)];
    let moves = model.settle();
    let ends = Vec::from_iter(moves.iter().map(|it| (it.from.0, it.to.0)));
    assert_eq!((ends, moves[0].reason), (vec![(0, 2); 2], Reason::Disk { percent: 92 }));
}

#[test]
fn brokers_that_share_one_rather_full_disk_are_still_evened_out() {
    let mut model = Model::idle(4, 3, 12, 3);
    model.disks.fill((100 * GIB, 80 * GIB));
    model.settle();
    assert_eq!(model.assigned(3).replicas, 9);
}

#[test]
fn a_step_looks_at_one_sample_however_many_partitions_there_are() {
    let model = Model::idle(30, 29, 100_000, 1);
    let (mut plan, looked_at) = (model.plan(), Cell::new(0));
    let step = plan.next(|id| {
        looked_at.update(|count| count + 1);
        model.movable(id)
    });
    assert!(matches!(step, Step::Move(Move { to: NodeId(29), .. })), "{step:?}");
    assert_eq!(looked_at.get(), BrokerUsage::MAX_SAMPLE);
}
