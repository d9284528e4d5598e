//! The faults of a run. Each seed enables some kinds, and lets them overlap.
//!
//! To stay within Skidway's guarantees, only one node's files are ever destroyed or damaged, and
//! only if everything has a second copy. `exposure` tracks when unflushed records may be lost.

mod availability;
pub(crate) mod balancing;
mod disk_moves;
mod exposure;
mod inject;
mod moves;
mod repair;
mod rollback;

use std::time::Duration;

use fastrand::Rng;
use skidway_records::NodeId;

use self::exposure::Exposure;
use self::inject::Fault;
use self::repair::{Repair, Repairs};
use crate::plan::{one_in, one_of, up_to};
use crate::workload::RunEnv;
use crate::{Check, Cluster, Metadata, Violation};

/// Injects faults into a cluster, and repairs them. The name is Jepsen's.
pub(crate) struct Nemesis<'a> {
    pub(crate) cluster: &'a mut Cluster,
    env: &'a RunEnv,
    rng: Rng,
    /// The one node whose files may be destroyed.
    victim: NodeId,
    /// Whether replicas also move between shards just before and just after other faults begin.
    moves_around_faults: bool,
    repairs: Repairs,
    exposure: Exposure,
}

impl<'a> Nemesis<'a> {
    pub(crate) fn new(cluster: &'a mut Cluster, env: &'a RunEnv, mut rng: Rng) -> Self {
        Self {
            victim: env.plan.multi_dir_node.unwrap_or(one_of(&mut rng, &cluster.ids())),
            moves_around_faults: rng.bool(),
            cluster,
            env,
            rng,
            repairs: Repairs::default(),
            exposure: Exposure::default(),
        }
    }

    /// Injects a seeded number of faults, and then ends them all.
    pub(crate) fn inject_faults(&mut self) -> Result<(), Violation> {
        if self.env.plan.checks_availability {
            self.check_availability()?;
        }
        let (plan, rng) = (&self.env.plan, &mut self.rng);
        let mut faults: Vec<_> = Fault::ALL.iter().copied().filter(|it| it.suits(plan)).collect();
        rng.shuffle(&mut faults);
        faults.truncate(rng.usize(2..=10));
        for _ in 0..self.rng.usize(2..=10) {
            let quiet_time = self.draw_length();
            self.wait(quiet_time)?;
            if one_in(&mut self.rng, 10) {
                self.recover()?;
            }
            let fault = one_of(&mut self.rng, &faults);
            self.inject(fault)?;
            self.move_during_fault()?;
        }
        let quiet_time = self.draw_length();
        self.wait(quiet_time)?;
        self.env.end_faults();
        self.repairs.make_all_due();
        Ok(())
    }

    /// How long a fault or a quiet time lasts: very short, or long enough to detect a failure.
    fn draw_length(&mut self) -> Duration {
        let session = self.env.plan.session;
        match self.rng.u32(..4) {
            0 => up_to(&mut self.rng, session / 4),
            1 | 2 => session * self.rng.u32(..100) / 100,
            _ => session * self.rng.u32(100..300) / 100,
        }
    }

    pub(crate) fn wait(&mut self, duration: Duration) -> Result<(), Violation> {
        self.repairs.run_for(duration, self.cluster, self.env, &mut self.rng)
    }

    /// Waits until `condition` holds, as it must when no fault is in force.
    pub(crate) fn expect<T>(
        &mut self,
        mut condition: impl FnMut(&Self) -> Result<T, String>,
    ) -> Result<T, Violation> {
        let deadline = self.env.now() + Cluster::TIMEOUT;
        loop {
            match condition(self) {
                Ok(value) => return Ok(value),
                Err(why) if self.env.now() > deadline => return Err(Check::Recovers.fails(why)),
                Err(_) => self.wait(self.env.plan.session / 6)?,
            }
        }
    }

    /// Ends every fault, and waits until every node is up and every replica in sync.
    pub(crate) fn recover(&mut self) -> Result<Metadata, Violation> {
        self.repairs.make_all_due();
        let metadata = self.expect(|nemesis| {
            if nemesis.repairs.are_done() {
                nemesis.cluster.settled()
            } else {
                Err("a node that was asked to stop goes on, or one keeps failing".into())
            }
        })?;
        self.exposure.all_in_sync();
        Ok(metadata)
    }

    /// Lets `flush.ms` pass, after which nothing is unflushed, and then cuts the power everywhere.
    pub(crate) fn cut_power_at_rest(&mut self) -> Result<(), Violation> {
        self.wait(self.env.plan.flush_interval + Duration::from_millis(200))?;
        tracing::info!("fault: power loss on all nodes at rest");
        for node in self.cluster.ids() {
            self.cluster.lose_power(node);
            self.repairs.at(self.env.now(), Repair::Start(node));
        }
        Ok(())
    }
}
