//! Against a model of one partition's logs, under random faults: no leader ever lacks a committed
//! record, so long as one replica that was in sync with it has kept it.

use std::collections::BTreeSet;

use super::*;

const BROKERS: i32 = 4;

/// A record: the epoch that it was written in, and a number of its own.
type Entry = (i32, u32);

#[derive(Clone, Default)]
struct Disk {
    log: Vec<Entry>,
    flushed: usize,
    /// The leader epoch in which it last lined up with a leader, in this run.
    followed: Option<LeaderEpoch>,
    /// Its log at an earlier generation.
    copy: Vec<Entry>,
    loss: Loss,
}

/// The worst that happened since its broker last registered.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    #[default]
    Nothing,
    /// None, but it did not stop cleanly.
    Crash,
    Power,
    Cut,
    OldCopy,
    Wiped,
}

struct Model {
    rig: Rig,
    rng: fastrand::Rng,
    id: PartitionId,
    caching: bool,
    disks: BTreeMap<i32, Disk>,
    written: u32,
    committed: Vec<Entry>,
    /// The replicas that have been in the ISR since the last commit.
    witnesses: BTreeSet<i32>,
    comparisons: usize,
}

#[test]
fn no_leader_lacks_a_committed_record() {
    let (mut comparisons, mut committed) = (0, 0);
    for seed in 0..40 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..120 {
            model.step();
            model.check();
        }
        model.recover();
        comparisons += model.comparisons;
        committed += model.committed.len();
    }
    assert!(comparisons > 40 && committed > 400, "{comparisons}, {committed}");
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(BROKERS);
        let caching = rng.bool();
        // So long that nobody is forgotten: the model's disks don't flush by themselves.
        let pairs = [("write.caching", &*caching.to_string()), ("flush.ms", "86400000")];
        Self {
            id: rig.partition_on(&[1, 2, 3][..rng.usize(2..=3)], &pairs),
            disks: (1..=BROKERS).map(|node| (node, Disk::default())).collect(),
            rig,
            rng,
            caching,
            written: 0,
            committed: Vec::new(),
            witnesses: BTreeSet::new(),
            comparisons: 0,
        }
    }

    fn step(&mut self) {
        let node = self.rng.i32(1..=BROKERS);
        let running = self.rig.running.contains_key(&node);
        match self.rng.u32(0..40) {
            0..12 if !running => self.start(node),
            0..5 => self.append(),
            5..12 => (1..=BROKERS).for_each(|node| self.replicate(node)),
            12..17 => self.commit(),
            17..22 => self.change_isr(node),
            22..24 if running => self.flush(node),
            24..28 => (1..=BROKERS).for_each(|node| self.report(node)),
            28 => self.rig.run(SESSION),
            29 => {
                let loss = [Loss::Nothing, Loss::Crash][self.rng.usize(..2)];
                self.stop(node, loss);
            }
            38 if self.rng.bool() => self.stop(node, Loss::OldCopy),
            38 => self.disk(node).copy = self.disks[&node].log.clone(),
            30 => self.stop(node, Loss::Power),
            31 | 37 => self.black_out(node),
            32 => self.stop(node, Loss::Cut),
            33 => self.stop(node, Loss::Wiped),
            34 if running => {
                let remains = [RemainingLog::Whole, RemainingLog::Part, RemainingLog::Offline];
                self.rig.resign(node, self.id, remains[self.rng.usize(..3)]);
            }
            35 => self.configure(),
            36 => self.reassign(),
            _ => self.work(),
        }
    }

    /// A spell without faults, which leaves the next ones something to lose.
    fn work(&mut self) {
        for _ in 0..2 {
            self.append();
            for node in 1..=BROKERS {
                self.replicate(node);
                self.change_isr(node);
            }
            self.commit();
            self.check();
        }
    }

    /// One broker crashes and stays away. The others lose power, and are soon back.
    fn black_out(&mut self, spared: i32) {
        self.work();
        let others = || (1..=BROKERS).filter(move |&node| node != spared);
        self.stop(spared, Loss::Nothing);
        others().for_each(|node| self.stop(node, Loss::Power));
        self.start(spared);
        self.stop(spared, Loss::Nothing);
        others().for_each(|node| self.start(node));
        others().for_each(|node| self.report(node));
    }

    fn check(&mut self) {
        let state = self.rig.state(self.id);
        for (node, disk) in &mut self.disks {
            if !state.replicas.contains(&NodeId(*node)) {
                (disk.log, disk.flushed) = (Vec::new(), 0);
                self.witnesses.remove(node);
            }
        }
        self.witnesses.extend(sorted(&state.isr));
        if let Some(leader) = self.leader() {
            assert!(self.disks[&leader].log.starts_with(&self.committed), "{state:?}");
        }
    }

    /// Once all brokers are back, the partition has a leader.
    fn recover(&mut self) {
        (1..=BROKERS).for_each(|node| self.start(node));
        (1..=BROKERS).for_each(|node| self.report(node));
        assert!(self.leader().is_some(), "{:?}", self.rig.state(self.id));
        self.check();
    }

    fn leader(&self) -> Option<i32> {
        let leader = self.rig.leader(self.id);
        leader.filter(|node| self.rig.running.contains_key(node))
    }

    fn disk(&mut self, node: i32) -> &mut Disk {
        self.disks.get_mut(&node).unwrap()
    }

    fn flush(&mut self, node: i32) {
        self.disk(node).flushed = self.disks[&node].log.len();
    }

    fn start(&mut self, node: i32) {
        let id = self.id;
        self.disk(node).followed = None;
        self.flush(node);
        match std::mem::take(&mut self.disk(node).loss) {
            Loss::Nothing => self.rig.start(node),
            Loss::Crash => self.rig.start_after_crash(node),
            Loss::OldCopy => self.rig.start_from_old_copy(node),
            Loss::Power => self.rig.start_after_power_loss(node),
            Loss::Cut => self.rig.start_with(node, |it| it.damaged.push(id)),
            Loss::Wiped => self.rig.start_wiped(node),
        }
    }

    fn stop(&mut self, node: i32, loss: Loss) {
        let mut disk = self.disks[&node].clone();
        let kept = match loss {
            Loss::Nothing | Loss::Crash => disk.log.len(),
            Loss::OldCopy => {
                disk.log = disk.copy.clone();
                disk.log.len()
            }
            Loss::Power => self.rng.usize(disk.flushed..=disk.log.len()),
            Loss::Cut => self.rng.usize(..=disk.log.len()),
            Loss::Wiped => 0,
        };
        disk.log.truncate(kept);
        (disk.flushed, disk.loss) = (disk.flushed.min(kept), disk.loss.max(loss));
        // The end of a move drops replicas on the word of others, whose loss may not be known yet.
        let is_moving = self.rig.state(self.id).is_reassigning();
        let holds = |it: &i32| {
            let log = if *it == node { &disk.log } else { &self.disks[it].log };
            log.starts_with(&self.committed)
        };
        if loss <= Loss::Crash || (!is_moving && self.witnesses.iter().any(holds)) {
            self.disks.insert(node, disk);
            self.rig.running.remove(&node);
        }
    }

    fn append(&mut self) {
        if let Some(leader) = self.leader() {
            self.written += 1;
            let entry = (self.rig.state(self.id).leader_epoch.0, self.written);
            self.disk(leader).log.push(entry);
        }
    }

    fn replicate(&mut self, node: i32) {
        let state = self.rig.state(self.id);
        let follows =
            self.rig.running.contains_key(&node) && state.replicas.contains(&NodeId(node));
        let Some(leader) = self.leader().filter(|_| follows && self.rng.u32(0..4) > 0) else {
            return;
        };
        let source = self.disks[&leader].log.clone();
        let shared = source.iter().zip(&self.disks[&node].log).take_while(|(a, b)| a == b).count();
        let end =
            if node == leader { source.len() } else { self.rng.usize(shared..source.len() + 4) };
        let flushes = !self.caching && self.rng.u32(0..4) > 0;
        let disk = self.disk(node);
        disk.log = source[..end.min(source.len())].to_vec();
        disk.flushed = if flushes { disk.log.len() } else { disk.flushed.min(shared) };
        disk.followed = Some(state.leader_epoch);
    }

    /// How much of the leader's log a replica has acknowledged in this epoch.
    fn acknowledged(&self, node: i32) -> Option<usize> {
        let disk = &self.disks[&node];
        let follows = self.rig.running.contains_key(&node)
            && disk.followed == Some(self.rig.state(self.id).leader_epoch);
        follows.then_some(if self.caching { disk.log.len() } else { disk.flushed })
    }

    fn commit(&mut self) {
        let state = self.rig.state(self.id);
        let watermark = state.isr.iter().map(|node| self.acknowledged(node.0)).min();
        if let (Some(leader), Some(Some(watermark))) = (self.leader(), watermark)
            && !state.is_under_min_isr()
            && watermark > self.committed.len()
        {
            self.committed = self.disks[&leader].log[..watermark].to_vec();
            self.witnesses.clear();
        }
    }

    fn change_isr(&mut self, node: i32) {
        let Some(leader) = self.leader().filter(|&leader| leader != node) else {
            return;
        };
        let mut isr = sorted(&self.rig.state(self.id).isr);
        if !isr.contains(&node) && self.acknowledged(node) >= Some(self.committed.len()) {
            isr.push(node);
        } else if self.rng.u32(0..4) == 0 {
            isr.retain(|&it| it != node || it == leader);
        }
        self.rig.set_isr(self.id, &isr);
    }

    fn report(&mut self, node: i32) {
        if !self.rig.running.contains_key(&node) || !self.rig.state(self.id).awaits_log_ends() {
            return;
        }
        let entries = &self.disks[&node].log;
        let mut epochs: Vec<_> = entries.iter().map(|entry| entry.0).zip(0..).collect();
        epochs.dedup_by_key(|&mut (epoch, _)| epoch);
        epochs.drain(..epochs.len().saturating_sub(LogEnd::MAX_EPOCHS));
        self.rig.report(node, self.id, log(&epochs, entries.len() as i64));
        self.comparisons += usize::from(self.rig.leader(self.id).is_some());
    }

    fn configure(&mut self) {
        let minimum = [("min.insync.replicas", &*self.rng.u32(1..=3).to_string())];
        self.rig.configure(ConfigResource::AllBrokers, &minimum).unwrap();
    }

    fn reassign(&mut self) {
        if self.disks.values().any(|disk| disk.loss != Loss::Nothing) {
            return;
        }
        let mut target = Vec::from_iter(1..=BROKERS);
        self.rng.shuffle(&mut target);
        if self.rng.bool() || self.rig.cancel(self.id).is_err() {
            self.rig.reassign(self.id, &target[..self.rng.usize(2..=3)]).unwrap();
        }
    }
}
