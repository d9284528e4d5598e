//! Which runs have the cluster balance itself, and what gives it work.

use fastrand::Rng;
use skidway_records::NodeId;

use super::{Plan, one_of};
use crate::NodeSpec;

/// One seed in this many has it, unless it is large or begins with a lasting fault.
const BALANCES_EVERY: u64 = 3;

/// The balancer is quick enough to start moves between two faults. With its default delay, in other
/// runs, it seldom does anything.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BalancingPlan {
    /// It joins once the topics exist, as the faults begin.
    pub(crate) new_broker: NodeId,
    /// Its disk is beyond [`BalancingPlan::DISK_LIMIT`].
    pub(crate) filling_broker: Option<NodeId>,
}

impl BalancingPlan {
    /// A percentage so low that a disk beyond it still takes all that the clients write.
    pub(crate) const DISK_LIMIT: u64 = 20;
    /// The intervals between usage reports in one session timeout.
    pub(crate) const REPORTS_A_SESSION: u32 = 10;

    /// Adds the new broker and the settings. It draws from the seed alone, so all else in the plan
    /// stays as it is.
    pub(super) fn add_to(plan: &mut Plan, seed: u64) {
        let is_suited = plan.nodes.len() > 1 && plan.large.is_none() && !plan.checks_availability;
        if !is_suited || seed % BALANCES_EVERY != 1 {
            return;
        }
        let rng = &mut Rng::with_seed(seed).fork();
        let id = plan.nodes.len() as i32 + 1;
        let mut node = plan.nodes[0].clone().set("broker.rack", format!("rack{}", id % 3));
        let own = NodeSpec::member(id, &[]);
        node.id = own.id;
        for name in ["node.id", "listen", "peer.listen", "process.roles", "log.dirs"] {
            node = node.set(name, &own.settings[name]);
        }
        plan.nodes.push(node);
        let session = plan.session.as_millis() as u64;
        let settings = [
            ("balancer.delay.ms", one_of(rng, &[0, session / 4])),
            ("balancer.interval.ms", session / u64::from(Self::REPORTS_A_SESSION)),
            ("balancer.max.moves", one_of(rng, &[1, 4, 4])),
            ("balancer.rate", one_of(rng, &[100_000, 400_000, 1 << 27])),
            ("balancer.disk.limit.percent", Self::DISK_LIMIT),
        ];
        for node in &mut plan.nodes {
            node.settings.extend(settings.map(|(name, value)| (name.into(), value.to_string())));
        }
        let filling_broker = rng.bool().then(|| NodeId(rng.i32(1..=2)));
        plan.balancing = Some(Self { new_broker: NodeId(id), filling_broker });
    }
}
