//! Seeded runs under every kind of fault. `QUORUM_SEEDS=FIRST..END` runs other seeds.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use skidway_metadata::Image;

use crate::cluster::{Cluster, DIR, Node, OFTEN, SECOND};

/// What the nodes have shown and answered.
#[derive(Default)]
struct History {
    images: BTreeMap<u64, Image>,
    answered: BTreeMap<String, u32>,
    /// How many words there are at least.
    floor: u32,
    asked: u32,
}

/// All nodes have the same image at the same index.
async fn watch(node: Node, history: Rc<RefCell<History>>) {
    loop {
        let (index, image) = (node.control.index(), node.control.image());
        assert_eq!(*history.borrow_mut().images.entry(index).or_insert(image.clone()), image);
        node.control.changed().until(|| node.control.index() != index).await;
        assert!(node.control.index() > index);
    }
}

/// Every answer takes in all answers given before its question.
async fn ask(node: Node, history: Rc<RefCell<History>>) {
    loop {
        history.borrow_mut().asked += 1;
        let History { asked, floor, .. } = *history.borrow();
        let word = if asked % 3 == 0 { String::new() } else { format!("word-{asked}") };
        if let Ok(position) = node.note(&word).await {
            assert!(position >= floor, "{word:?} got {position} after {floor}");
            let mut history = history.borrow_mut();
            history.floor = history.floor.max(position + u32::from(!word.is_empty()));
            history.answered.extend((!word.is_empty()).then_some((word, position)));
        }
        node.host.sleep(Duration::from_millis(node.host.system.random() % 800)).await;
    }
}

struct Run {
    cluster: Cluster,
    size: i32,
    random: Rng,
    history: Rc<RefCell<History>>,
}

impl Run {
    fn start(&mut self, id: i32) {
        if !self.cluster.nodes.contains_key(&id) {
            self.cluster.start(id);
            let node = self.cluster.node(id);
            node.host.spawn(watch(node.clone(), Rc::clone(&self.history)));
            node.host.spawn(ask(node.clone(), Rc::clone(&self.history)));
        }
    }

    fn pick(&mut self) -> i32 {
        let leader = self.cluster.nodes.iter().find(|(_, node)| node.control.is_active());
        let leader = leader.map(|(&id, _)| id).filter(|_| self.random.bool());
        leader.unwrap_or_else(|| self.random.i32(1..=self.size))
    }

    fn fault(&mut self) {
        let (id, other) = (self.pick(), self.random.i32(1..=self.size));
        let (machine, peer) = (self.cluster.machine(id), self.cluster.machine(other));
        let (network, while_) =
            (self.cluster.sim.network(), Duration::from_millis(self.random.u64(..3000)));
        match self.random.usize(..16) {
            0 => self.cluster.crash(id),
            1 => self.cluster.lose_power(id),
            2 if id == other => (1..=self.size).for_each(|id| self.cluster.lose_power(id)),
            3 if self.cluster.nodes.contains_key(&id) => machine.pause(),
            4 => network.isolate(&machine),
            5 if id != other => network.cut_one_way(&machine, &peer),
            6 if id != other => network.delay(&machine, &peer, while_ / 4),
            7 => network.reset_connections(&machine, &peer),
            8 => machine.disk().stall(while_),
            9 => machine.disk().set_latency(Duration::ZERO..while_ / 40 + SECOND / 1000),
            10 | 11 => network.heal_all(),
            12 => (1..=self.size).for_each(|id| self.cluster.machine(id).resume()),
            _ => (1..=self.size).for_each(|id| self.start(id)),
        }
    }

    /// One disk at a time, since a majority of the voters must keep theirs.
    fn lose_disk(&mut self) {
        let id = self.pick();
        let machine = self.cluster.machine(id);
        if self.random.bool() {
            return self.cluster.wipe(id);
        }
        self.cluster.lose_power(id);
        let name = ["head", "log-0", "log-1"][self.random.usize(..3)];
        let bit = 8 * 4096 * self.random.u64(..2) + self.random.u64(..600);
        machine.disk().flip_bit(format!("{DIR}/{name}"), bit);
    }

    fn mend(&mut self) {
        self.cluster.sim.network().heal_all();
        for id in 1..=self.size {
            self.cluster.machine(id).resume();
            self.cluster.machine(id).disk().mend();
            self.start(id);
        }
        self.cluster.settle();
        self.cluster.wait_for_voters(&self.cluster.voters);
        self.cluster.note(1, "").unwrap();
        self.cluster.assert_none_refused();
    }
}

fn run(seed: u64) -> (u64, usize) {
    let voters = if seed.is_multiple_of(4) { &[1, 2, 3, 4, 5][..] } else { &[1, 2, 3] };
    let mut cluster = Cluster::new(seed, voters);
    cluster.settings.extend((!seed.is_multiple_of(3)).then_some(OFTEN));
    let mut run = Run {
        size: voters.len() as i32 + 1,
        random: cluster.sim.rng(),
        history: Rc::default(),
        cluster,
    };
    run.mend();
    for _ in 0..3 {
        let disk_lost_at = run.random.usize(..20);
        for step in 0..12 {
            if step == disk_lost_at {
                run.lose_disk();
            }
            run.fault();
            let longest = [5, 100, 2500][run.random.usize(..3)];
            run.cluster.sim.run_for(Duration::from_millis(run.random.u64(..longest)));
        }
        run.mend();
    }
    let answered = run.history.borrow().answered.clone();
    run.cluster.note(1, "last").unwrap();
    run.cluster.settle();
    for node in run.cluster.nodes.values() {
        let words = node.words();
        assert!(answered.iter().all(|(word, position)| words.get(word) == Some(position)));
    }
    (run.cluster.sim.digest(), answered.len())
}

fn seeds() -> Range<u64> {
    let range = std::env::var("QUORUM_SEEDS").unwrap_or("0..24".into());
    let (first, end) = range.split_once("..").expect("QUORUM_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_answer_is_lost_or_stale_and_the_quorum_always_comes_back() {
    let answered: usize = seeds().map(|seed| run(seed).1).sum();
    assert!(answered > 10 * seeds().count(), "only {answered} answers");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..4 {
        assert_eq!(run(seed), run(seed));
    }
}
