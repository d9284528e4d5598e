//! Counts over all partitions, kept up as records are applied so that nobody has to scan for them.

use imbl::OrdMap;
use skidway_records::NodeId;

use super::Partition;

/// How much is assigned to a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Its replicas.
    pub replicas: usize,
    /// Those that are preferred leaders.
    pub preferred: usize,
    /// Those that lead.
    pub leaders: usize,
    /// Those that are outside the ISR, and are not still being built by a reassignment.
    pub out_of_sync: usize,
    /// Those that a reassignment will remove.
    pub removing: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) partitions: usize,
    pub(super) leaderless: usize,
    pub(super) reassigning: usize,
    /// Only for brokers that have a replica.
    pub(super) loads: OrdMap<NodeId, Load>,
}

impl Totals {
    pub(super) fn add(&mut self, partition: &Partition) {
        self.count(partition, |total, counts| *total += usize::from(counts));
    }

    pub(super) fn remove(&mut self, partition: &Partition) {
        self.count(partition, |total, counts| *total -= usize::from(counts));
    }

    fn count(&mut self, partition: &Partition, step: impl Fn(&mut usize, bool)) {
        let Partition { replicas, isr, adding, removing, leader, .. } = partition;
        step(&mut self.partitions, true);
        step(&mut self.leaderless, leader.is_none());
        step(&mut self.reassigning, partition.is_reassigning());
        for (position, node) in replicas.iter().enumerate() {
            let load = self.loads.entry(*node).or_default();
            step(&mut load.replicas, true);
            step(&mut load.preferred, position == 0);
            step(&mut load.leaders, *leader == Some(*node));
            step(&mut load.out_of_sync, !isr.contains(node) && !adding.contains(node));
            step(&mut load.removing, removing.contains(node));
            if load.replicas == 0 {
                self.loads.remove(node);
            }
        }
    }
}
