//! A name server that is slow to answer.

use skidway_records::NodeId;

use super::{Nemesis, Repair};
use crate::history::Time;
use crate::plan::{one_in, one_of, up_to};
use crate::workload::RunEnv;

impl Nemesis<'_> {
    /// Slows the lookups of `node`, and at times of a clients' machine, to beyond any limit on
    /// connecting. The node then has to dial all its peers again, and knows no address if it crashes.
    pub(super) fn slow_lookups(&mut self, node: NodeId, until: Time) {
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
}
