//! Gives the balancer work before the faults, and waits for it to finish after them.

use skidway_records::NodeId;

use super::Nemesis;
use crate::check::{BalancingHistory, check_balance, require};
use crate::workload::RunEnv;
use crate::{Check, Cluster, NewTopic, Violation};

/// The balancer has finished if it does nothing for this many session timeouts.
const QUIET_SESSIONS: u32 = 4;

/// Assigns a topic by hand, as unevenly as can be. Then adds the new broker.
pub(crate) fn unbalance(cluster: &mut Cluster, env: &RunEnv) -> Result<(), Violation> {
    let Some(plan) = env.plan.balancing else {
        return Ok(());
    };
    env.count("run: balancing", 1);
    let (name, client, via) = (BalancingHistory::BY_HAND, cluster.client(), env.brokers[0]);
    let assign = async {
        client.create_topic(via, &NewTopic::named(name).partitions(3).replicas(2)).await?;
        for index in 0..3 {
            client.reassign(via, (name, index), Some(&env.brokers[..2])).await?;
        }
        Ok::<_, crate::ClientError>(())
    };
    cluster.block_on(assign).map_err(|error| Check::Recovers.fails(format!("{name}: {error}")))?;
    cluster.eventually(|| cluster.settled()).map_err(|why| Check::Recovers.fails(why))?;
    env.balancing.borrow_mut().assigned_by_hand(cluster);
    let spec = env.plan.nodes.iter().find(|it| it.id == plan.new_broker);
    cluster.add(spec.expect("it is in the plan").clone());
    cluster.eventually(|| cluster.settled()).map_err(|why| Check::Recovers.fails(why))?;
    Ok(())
}

/// Keeps the disk a quarter full as its files grow, which is beyond the limit but refuses no write.
pub(super) fn fill_disk(cluster: &Cluster, node: NodeId) {
    const LEAST_CAPACITY: u64 = 40 << 20;
    let disk = cluster.machine(node).disk();
    disk.set_capacity(Some((disk.used() * 4).max(LEAST_CAPACITY)));
}

impl Nemesis<'_> {
    /// Waits until the balancer's moves have ended, and checks what they led to.
    pub(crate) fn await_balance(&mut self) -> Result<(), Violation> {
        if self.env.plan.balancing.is_none() {
            return Ok(());
        }
        let deadline = self.env.now() + Cluster::TIMEOUT * 2;
        loop {
            let before = self.recover()?;
            self.wait(self.env.plan.session * QUIET_SESSIONS)?;
            let is_moving = self.env.balancing.borrow().is_any_moving();
            if !is_moving && self.cluster.settled().is_ok_and(|it| it == before) {
                return check_balance(self.cluster, self.env);
            }
            require!(Check::BalanceSettles, self.env.now() < deadline, "moves go on: {before:?}");
        }
    }
}
