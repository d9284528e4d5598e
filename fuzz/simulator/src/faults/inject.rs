//! Each kind of fault.

use std::time::Duration;

use skidway_host::ThreadRole;
use skidway_records::NodeId;
use skidway_sim::{DiskOperation, Outage, SimMachine};

use super::{Nemesis, Repair};
use crate::history::Time;
use crate::plan::{Plan, one_in, one_of, up_to};
use crate::workload::RunEnv;
use crate::{Status, Violation};

macro_rules! faults {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Fault {
            $($variant,)+
        }

        impl Fault {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("fault: ", $name),)+
                }
            }
        }
    };
}

faults! {
    Crash = "crash",
    CrashAll = "crash of all nodes",
    PowerLoss = "power loss",
    PowerLossOnAll = "power loss on all nodes",
    PowerLossOnAllButOne = "power loss on all but one broker",
    InterruptedRecovery = "crash or power loss during recovery",
    ShutDown = "orderly shutdown",
    LongAbsence = "long absence",
    Pause = "pause",
    PausedThread = "pause of one thread",
    ClockJump = "clock jump",
    Isolate = "node cut off from its peers",
    CutOneWay = "one-way partition",
    BlockDialling = "dialling fails one way",
    CutLinks = "partition of some links",
    Delay = "network delay",
    Reset = "connection reset",
    SlowLookups = "slow name lookups",
    SlowDisk = "slow disk",
    StalledDisk = "stalled disk",
    FullDisk = "full disk",
    FailedOperation = "failed read, write or flush",
    FailedDirectory = "failed data directory",
    FlippedBit = "flipped bit",
    ShortenedFile = "shortened file",
    WipedDisk = "wiped disk",
    OldCopy = "snapshot of a disk",
    Remount = "disk mounted again",
    MovedReplicas = "replicas moved between shards",
    MovedBetweenDisks = "replicas moved between disks",
    FillingDirectory = "filling data directory",
}

impl Fault {
    pub(super) fn suits(self, plan: &Plan) -> bool {
        match self {
            Self::FlippedBit | Self::ShortenedFile | Self::WipedDisk => plan.redundant,
            Self::OldCopy => plan.redundant,
            Self::FailedDirectory => plan.multi_dir_node.is_some(),
            Self::MovedBetweenDisks | Self::FillingDirectory => plan.multi_dir_node.is_some(),
            Self::PowerLossOnAllButOne | Self::LongAbsence | Self::Isolate => plan.nodes.len() > 1,
            _ => true,
        }
    }
}

impl Nemesis<'_> {
    pub(super) fn inject(&mut self, fault: Fault) -> Result<(), Violation> {
        if fault == Fault::PowerLossOnAllButOne {
            self.recover()?;
        }
        let node = match fault {
            Fault::FlippedBit | Fault::ShortenedFile | Fault::WipedDisk => self.victim,
            Fault::FailedDirectory | Fault::FillingDirectory => self.victim,
            _ => one_of(&mut self.rng, &self.cluster.ids()),
        };
        let length = self.draw_length();
        self.env.before_fault.raise();
        self.move_before_fault();
        if self.rng.bool() {
            self.move_between_disks();
        }
        let head_start = up_to(&mut self.rng, Duration::from_millis(20));
        self.wait(head_start)?;

        tracing::info!("{} (node {node}, {length:?})", fault.name());
        self.env.count(fault.name(), 1);
        let until = self.env.now() + length;
        match fault {
            Fault::InterruptedRecovery => return self.interrupt_recovery(node, until),
            Fault::OldCopy => return self.restore_old_copies(),
            Fault::Remount => return self.remount(node),
            Fault::MovedReplicas => return self.keep_moving_replicas(until),
            Fault::MovedBetweenDisks => return self.keep_moving_between_disks(until),
            Fault::FillingDirectory => self.fill_directory(node, until),
            Fault::Crash => self.crash(&[node], until),
            Fault::CrashAll => self.crash(&self.cluster.ids(), until),
            Fault::LongAbsence => self.crash(&[node], until + 4 * self.env.plan.session),
            Fault::PowerLoss => self.cut_power(&[node], until, false),
            Fault::PowerLossOnAll => self.cut_power(&self.cluster.ids(), until, false),
            Fault::PowerLossOnAllButOne => self.cut_power_but_for_one(until),
            Fault::ShutDown => {
                self.cluster.node(node).ask_to_stop();
                self.repairs.stops(node, length);
            }
            Fault::Pause => {
                self.cluster.machine(node).pause();
                self.repairs.at(until, Repair::Resume(node));
            }
            Fault::PausedThread => self.pause_thread(node, until),
            Fault::SlowLookups => self.slow_lookups(node, until),
            Fault::ClockJump => self.jump_clock(node),
            Fault::Isolate
            | Fault::CutOneWay
            | Fault::BlockDialling
            | Fault::CutLinks
            | Fault::Delay
            | Fault::Reset => self.disturb_network(fault, node, until),
            Fault::SlowDisk | Fault::StalledDisk | Fault::FullDisk | Fault::FailedOperation => {
                self.disturb_disk(fault, node, until);
            }
            Fault::FailedDirectory => self.fail_directory(node, until),
            Fault::FlippedBit | Fault::ShortenedFile => self.damage_file(fault, until),
            Fault::WipedDisk => {
                self.crash(&[node], until);
                self.cluster.wipe(node);
                self.may_lose_data(node, self.env.now());
            }
        }
        Ok(())
    }

    pub(super) fn may_lose_data(&mut self, node: NodeId, until: Time) {
        self.exposure.lose(self.env, &[node], until, false);
    }

    /// Nodes come back one by one, the last of them by `until`.
    fn start_by(&mut self, nodes: &[NodeId], until: Time) {
        for &node in nodes {
            let early = (until - self.env.now()) * self.rng.u32(..50) / 100;
            self.repairs.at(until - early, Repair::Start(node));
        }
    }

    fn crash(&mut self, nodes: &[NodeId], until: Time) {
        nodes.iter().for_each(|&node| self.cluster.crash(node));
        self.start_by(nodes, until);
    }

    fn cut_power(&mut self, nodes: &[NodeId], until: Time, in_sync: bool) {
        self.exposure.lose(self.env, nodes, self.env.now(), in_sync);
        nodes.iter().for_each(|&node| self.cluster.lose_power(node));
        self.start_by(nodes, until);
    }

    fn cut_power_but_for_one(&mut self, until: Time) {
        let spared = one_of(&mut self.rng, &self.env.brokers);
        let nodes = self.cluster.others(spared);
        tracing::info!("node {spared} keeps its power");
        self.cut_power(&nodes, until, true);
    }

    fn interrupt_recovery(&mut self, node: NodeId, until: Time) -> Result<(), Violation> {
        let again = self.rng.u32(1..=3);
        for remaining in (0..=again).rev() {
            let now = self.env.now();
            let until = if remaining == 0 { until.max(now) } else { now };
            if self.rng.bool() {
                self.crash(&[node], until)
            } else {
                self.cut_power(&[node], until, false)
            }
            let progress = Duration::from_micros(self.rng.u64(..15_000));
            self.wait(progress)?;
        }
        Ok(())
    }

    /// The node's other threads go on, as they do when another program takes one core.
    fn pause_thread(&mut self, id: NodeId, until: Time) {
        let node = self.cluster.node(id);
        if node.status() != Status::Running {
            return;
        }
        let mut roles = vec![ThreadRole::Controller];
        if self.env.plan.nodes.len() > 1 {
            roles.push(ThreadRole::Lifecycle);
        }
        if node.spec.is_broker() {
            roles.extend([(); 3].map(|()| ThreadRole::Shard(self.rng.usize(..node.spec.shards))));
        }
        let role = one_of(&mut self.rng, &roles);
        tracing::info!("  {role:?}");
        node.machine.set_thread_paused(role, true);
        self.repairs.at(until, Repair::Resume(id));
    }

    /// Jumps stay far below the hour by which a producer's timestamps may lead a broker's clock.
    fn jump_clock(&mut self, node: NodeId) {
        let jump = up_to(&mut self.rng, Duration::from_secs(120));
        self.env.history.borrow_mut().clock_skew += jump;
        let sign = if self.rng.bool() { 1 } else { -1 };
        self.cluster.machine(node).jump_clock(sign * jump.as_millis() as i64);
    }

    fn disturb_network(&mut self, fault: Fault, node: NodeId, until: Time) {
        let (sim, here) = (self.cluster.sim(), self.cluster.machine(node));
        let peers = self.cluster.nodes().filter(|peer| peer.spec.id != node);
        let mut others: Vec<SimMachine> = peers.map(|peer| peer.machine.clone()).collect();
        if fault != Fault::Isolate {
            others.extend(RunEnv::MACHINES.map(|name| sim.machine(name)));
            self.rng.shuffle(&mut others);
            others.truncate(self.rng.usize(1..=others.len()));
        }
        let (network, outbound) = (sim.network(), self.rng.bool());
        let delay = up_to(&mut self.rng, 2 * self.env.plan.session);
        for other in others {
            let (from, to) = if outbound { (here, &other) } else { (&other, here) };
            tracing::info!("  from {} to {}", from.name(), to.name());
            match fault {
                Fault::CutOneWay => network.cut_one_way(from, to),
                Fault::BlockDialling => network.block_dialling(from, to),
                Fault::Delay => network.delay(from, to, delay),
                Fault::Reset => network.reset_connections(from, to),
                _ => network.cut(from, to),
            }
            if fault != Fault::Reset {
                self.repairs.at(until, Repair::Heal(here.clone(), other));
            }
        }
    }

    /// Slows the lookups of `node`, and at times of a clients' machine, to beyond any limit on
    /// connecting. The node then has to dial all its peers again, and knows no address if it crashes.
    fn slow_lookups(&mut self, node: NodeId, until: Time) {
        let time = up_to(&mut self.rng, 4 * self.env.plan.session);
        let (sim, here) = (self.cluster.sim(), self.cluster.machine(node));
        let mut machines = vec![here.clone()];
        if one_in(&mut self.rng, 3) {
            machines.push(sim.machine(one_of(&mut self.rng, &RunEnv::MACHINES)));
        }
        for machine in machines {
            tracing::info!("  {time:?} on {}", machine.name());
            sim.network().set_lookup_time(&machine, time);
            self.repairs.at(until + time, Repair::MendLookups(machine));
        }
        if self.rng.bool() {
            for peer in self.cluster.nodes() {
                sim.network().reset_connections(here, &peer.machine);
            }
        } else {
            self.cluster.crash(node);
            self.repairs.at(until, Repair::Start(node));
        }
    }

    fn disturb_disk(&mut self, fault: Fault, node: NodeId, until: Time) {
        let disk = self.cluster.machine(node).disk();
        match fault {
            Fault::SlowDisk => {
                disk.set_latency(Duration::ZERO..up_to(&mut self.rng, Duration::from_millis(300)))
            }
            Fault::StalledDisk => disk.stall(until - self.env.now()),
            Fault::FullDisk => {
                disk.set_capacity(Some(disk.used() + one_of(&mut self.rng, &[0, 4096, 40_000])));
                self.repairs.disk_fails(node);
            }
            _ => {
                use DiskOperation::{Flush, FlushDir, Read, Write};
                let operation = one_of(&mut self.rng, &[Read, Write, Write, Flush, FlushDir]);
                tracing::info!("  the next {operation:?}");
                disk.fail_next(operation);
                self.repairs.disk_fails(node);
                if operation == Flush {
                    self.may_lose_data(node, until + Duration::from_millis(1));
                }
            }
        }
        let may_fail = matches!(fault, Fault::FullDisk | Fault::FailedOperation);
        if may_fail && self.env.plan.multi_dir_node == Some(node) {
            self.may_lose_data(node, until + Duration::from_millis(1));
        }
        self.repairs.at(until, Repair::MendDisk(node));
    }

    fn fail_directory(&mut self, node: NodeId, until: Time) {
        let dir = one_of(&mut self.rng, &Plan::OTHER_DIRS);
        tracing::info!("  {dir}");
        self.cluster.machine(node).disk().cut_off(dir, Outage::Errors);
        self.may_lose_data(node, until + Duration::from_millis(1));
        self.repairs.directory_fails(node, until);
    }

    /// Damages one of the victim's files, while the node runs or while it is down.
    fn damage_file(&mut self, fault: Fault, until: Time) {
        let node = self.victim;
        if !one_in(&mut self.rng, 3) {
            self.crash(&[node], until);
        }
        let disk = self.cluster.machine(node).disk();
        let mut files = disk.files();
        let wants_log = self.rng.bool();
        files.retain(|(path, len)| {
            *len > 0 && (!wants_log || path.extension() == Some("log".as_ref()))
        });
        let Some((path, _)) = self.rng.choice(files) else {
            return;
        };
        // The zeros that pad or preallocate a file are not worth damaging.
        let contents = disk.read(&path).expect("it was listed");
        let used = contents.iter().rposition(|&byte| byte != 0).unwrap_or(0) as u64 + 1;
        let at = self.rng.u64(..used);
        tracing::info!("  {path:?} at byte {at} of {used}");
        match fault {
            Fault::FlippedBit => disk.flip_bit(&path, at * 8 + self.rng.u64(..8)),
            _ => disk.shorten(&path, at),
        }
        self.exposure.damage(node);
        self.may_lose_data(node, self.env.now());
        self.repairs.files_damaged(node);
    }
}
