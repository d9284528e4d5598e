//! Watches the balancer's moves in the nodes' metadata, and checks where they end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use skidway_broker::StatsSnapshot;
use skidway_metadata::{AssignedBy, Image, Load, Partition, PartitionEpoch};
use skidway_records::{NodeId, PartitionId};

use super::{Check, Violation, require};
use crate::Cluster;
use crate::plan::BalancingPlan;
use crate::workload::RunEnv;

/// The size from which a replica is surely worth shedding from a simulated disk.
const WORTH_SHEDDING: u64 = 10_000;

#[derive(Default)]
pub(crate) struct BalancingHistory {
    partitions: BTreeMap<PartitionId, PartitionMoves>,
    /// The partitions of [`BalancingHistory::BY_HAND`], as they were once assigned.
    by_hand: BTreeMap<PartitionId, Arc<Partition>>,
    /// Each node's metadata when it was last looked at.
    seen: BTreeMap<NodeId, Image>,
}

struct PartitionMoves {
    latest: Arc<Partition>,
    /// The brokers from which the balancer took a replica.
    left: BTreeSet<NodeId>,
    /// Those from which it took the leadership.
    led: BTreeSet<NodeId>,
}

impl BalancingHistory {
    /// A topic that is assigned by hand before the faults, and that clients leave alone.
    pub(crate) const BY_HAND: &str = "by-hand";

    pub(crate) fn assigned_by_hand(&mut self, cluster: &Cluster) {
        let image = image_of(cluster, cluster.running_brokers()[0]).expect("it is ready");
        let topic = image.topic_named(Self::BY_HAND).expect("it was created");
        self.by_hand = topic.iter().map(|(id, it)| (id, Arc::clone(it))).collect();
    }

    pub(crate) fn is_any_moving(&self) -> bool {
        let mut images = self.seen.values();
        images.any(|image| image.reassigning_partitions() > 0)
    }

    /// Takes in the changes since the last call. It may miss a move that began and ended between.
    pub(crate) fn observe(&mut self, cluster: &Cluster, env: &RunEnv) -> Result<(), Violation> {
        for node in cluster.ids() {
            let Some(image) = image_of(cluster, node) else {
                continue;
            };
            let earlier = self.seen.insert(node, image.clone()).unwrap_or_default();
            for delta in image.changes_since(&earlier) {
                for (id, _, partition) in delta.iter() {
                    let name = &image.topic(id.topic).expect("it has partitions").name;
                    self.advance(id, partition, env).map_err(|mut violation| {
                        violation.detail = format!("{name}-{} {}", id.index, violation.detail);
                        violation
                    })?;
                }
            }
        }
        Ok(())
    }

    fn advance(
        &mut self,
        id: PartitionId,
        now: &Arc<Partition>,
        env: &RunEnv,
    ) -> Result<(), Violation> {
        let fresh = || {
            let latest = Arc::new(Partition { epoch: PartitionEpoch(-1), ..Partition::default() });
            PartitionMoves { latest, left: BTreeSet::new(), led: BTreeSet::new() }
        };
        let moves = self.partitions.entry(id).or_insert_with(fresh);
        if now.epoch <= moves.latest.epoch {
            return Ok(());
        }
        let before = std::mem::replace(&mut moves.latest, Arc::clone(now));
        if let Some(assigned) = self.by_hand.get(&id).filter(|it| it.epoch < now.epoch) {
            let stays = !now.is_balancing && now.balanced_from == assigned.balanced_from;
            require!(Check::AssignmentsStay, stays, "was {assigned:?}, and is {now:?}");
        }
        if let Some((from, to)) =
            before.balancing_move().filter(|&it| now.balancing_move() != Some(it))
        {
            if now.replicas.contains(&to) && !now.replicas.contains(&from) {
                env.count("check: balancing moves seen to end", 1);
                moves.left.insert(from);
            }
            if env.has_faults() {
                env.count("check: balancing moves among the faults", 1);
            }
        }
        if let Some((_, to)) = now.balancing_move() {
            let is_by_hand = now.assigned_by == AssignedBy::Operator;
            require!(Check::AssignmentsStay, !is_by_hand, "is {now:?}");
            require!(Check::NoMoveBack, !moves.left.contains(&to), "returns to {to}: {now:?}");
        }
        let is_reordered = !before.is_reassigning()
            && !now.is_reassigning()
            && now.assigned_by == AssignedBy::Controller
            && BTreeSet::from_iter(&before.replicas) == BTreeSet::from_iter(&now.replicas)
            && before.replicas[0] != now.replicas[0];
        if is_reordered {
            let leader = now.replicas[0];
            require!(Check::NoMoveBack, !moves.led.contains(&leader), "is led by {leader} again");
            moves.led.insert(before.replicas[0]);
        }
        Ok(())
    }
}

fn image_of(cluster: &Cluster, node: NodeId) -> Option<Image> {
    cluster.node(node).handle()?.image()
}

/// Checks that no move is left which the balancer should have made. The simulator's partitions are
/// so small and quiet that counts decide.
pub(crate) fn check_balance(cluster: &Cluster, env: &RunEnv) -> Result<(), Violation> {
    let image = &image_of(cluster, env.brokers[0]).expect("it is ready");
    let filling = env.plan.balancing.and_then(|it| it.filling_broker);
    let stats = filling.map(|node| stats_of(cluster, node));
    let stats = stats.as_ref().and_then(|it| it.get());
    let is_over_limit = stats.and_then(|it| it.disks[0].space).is_some_and(|space| {
        (space.total - space.available) * 100 > space.total * BalancingPlan::DISK_LIMIT
    });
    let is_uneven = |count: fn(Load) -> usize, from, to| {
        let total: usize = env.brokers.iter().map(|&node| count(image.load(node))).sum();
        let allowed = 1 + total * 15 / 100 / env.brokers.len();
        count(image.load(from)) > count(image.load(to)) + allowed
    };
    let moves_leaders = env.plan.nodes[0].settings["auto.leader.rebalance.enable"] == "true";
    let rack = |node| &image.broker(node).expect("it is registered").profile.rack;
    for (id, partition) in image.partitions() {
        let Partition { replicas, balanced_from, .. } = &**partition;
        if partition.assigned_by != AssignedBy::Controller || balanced_from.len() >= 4 {
            continue;
        }
        let name = format!("{}-{}", image.topic(id.topic).expect("it exists").name, id.index);
        let is_open = |to: &&NodeId| !balanced_from.contains(to) && !image.is_drained(**to);
        for &to in env.brokers.iter().filter(is_open) {
            if replicas.contains(&to) {
                let is_due = moves_leaders && is_uneven(|it| it.preferred, replicas[0], to);
                require!(Check::BalanceSettles, !is_due, "{to} should lead {name}: {partition:?}");
                continue;
            }
            for &from in replicas.iter().filter(|_| Some(to) != filling) {
                let beside = |node| {
                    replicas.iter().filter(|&&it| it != from && rack(it) == rack(node)).count()
                };
                let is_large = stats
                    .and_then(|it| it.replica(id))
                    .is_some_and(|it| it.bytes >= WORTH_SHEDDING);
                let must_shed = Some(from) == filling && is_over_limit && is_large;
                let is_due = must_shed || is_uneven(|it| it.replicas, from, to);
                require!(
                    Check::BalanceSettles,
                    !is_due || beside(to) > beside(from),
                    "{name} should move from {from} ({:?}) to {to} ({:?}): {partition:?}",
                    image.load(from),
                    image.load(to)
                );
            }
        }
    }
    env.count("check: balanced clusters", 1);
    Ok(())
}

fn stats_of(cluster: &Cluster, node: NodeId) -> Arc<OnceLock<StatsSnapshot>> {
    let stats = Arc::new(OnceLock::new());
    let recipient = Arc::clone(&stats);
    cluster.node(node).handle().expect("it runs").stats(move |it| drop(recipient.set(it)));
    cluster.sim().run_until(Cluster::TIMEOUT, || stats.get().is_some());
    stats
}
