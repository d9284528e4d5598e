//! A topic and its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_records::{LeaderEpoch, NodeId, PartitionId, TopicId};
use skidway_settings::{BalancerScope, Settings};
use smallvec::SmallVec;

use super::Partitions;
use crate::PartitionEpoch;

/// A short list of brokers, none of them twice.
pub type Nodes = SmallVec<[NodeId; 4]>;

/// Settings that were given while the cluster ran, by name.
pub type Configs = BTreeMap<String, String>;

/// A topic as the metadata knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: Arc<str>,
    /// By index. One that didn't change between two images is the same allocation in both.
    pub partitions: Partitions,
    /// Its own settings.
    pub configs: Arc<Configs>,
    /// Nobody stated its replication factor, so it gets more replicas as brokers join.
    pub grows: bool,
    /// It has had `write.caching` at some time, so a power loss may take acknowledged records
    /// from a replica.
    pub has_cached_writes: bool,
}

impl Topic {
    /// Holds consumer groups' offsets.
    pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
    /// Holds the state of transactions.
    pub const TRANSACTION_STATE: &str = "__transaction_state";
    /// Kafka's tools call the metadata log by this name, so no topic has it.
    pub const METADATA_LOG: &str = "__cluster_metadata";

    /// Whether a topic of this name is written by brokers rather than by clients.
    pub fn is_internal_name(name: &str) -> bool {
        [Self::CONSUMER_OFFSETS, Self::TRANSACTION_STATE].contains(&name)
    }

    /// Whether it is written by brokers rather than by clients.
    pub fn is_internal(&self) -> bool {
        Self::is_internal_name(&self.name)
    }

    /// Whether the balancer may move this partition of the topic.
    pub fn allows_balancing(&self, partition: &Partition, settings: &Settings) -> bool {
        let scope = self.configs.get(BalancerScope::NAME).map(|it| BalancerScope::parse(it));
        match (scope.unwrap_or_default(), partition.assigned_by) {
            (BalancerScope::None, _) | (BalancerScope::Automatic, AssignedBy::Operator) => false,
            (BalancerScope::All, _) | (_, AssignedBy::Controller) => true,
            (_, AssignedBy::Unknown) => settings.balancer_moves_unknown,
        }
    }

    /// The partition with this index.
    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// Every partition, with its id.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        let topic = self.id;
        (0..).map(move |index| PartitionId { topic, index }).zip(&self.partitions)
    }
}

/// Who holds a partition and who leads it. `isr`, `eligible` and `last_known` share no member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// Every broker that should hold it, `adding` and `removing` included. The first is the
    /// preferred leader.
    pub replicas: Nodes,
    /// The replicas that an `acks=all` produce waits for. Empty exactly when there is no leader.
    pub isr: Nodes,
    /// Replicas that left the ISR but hold everything below the high watermark, because it stands
    /// still while the ISR is smaller than `min_isr`.
    pub eligible: Nodes,
    /// The eligible replicas whose broker has since restarted without a clean stop. A snapshot
    /// that is only seconds old looks the same, so their logs are compared before they lead.
    pub unconfirmed: Nodes,
    /// Replicas that may hold committed records which all others have lost, the most recently
    /// complete first. They are compared when no replica is known to be complete.
    pub last_known: Nodes,
    /// Replicas whose disk has failed, until they are back in the ISR or their broker starts with
    /// that disk again. Only an operator can make one lead before that.
    pub offline: Nodes,
    /// The replicas that a reassignment is building.
    pub adding: Nodes,
    /// The replicas that go when it ends.
    pub removing: Nodes,
    /// The leader.
    pub leader: Option<NodeId>,
    /// Rises whenever the leader changes, and whenever what it knows of a follower may be wrong.
    pub leader_epoch: LeaderEpoch,
    /// The latest leader epoch that may have begun without some committed record, by an unclean
    /// election or after a loss of power on a topic with `write.caching`. 0 if there was none.
    pub unclean_epoch: LeaderEpoch,
    /// Rises with every change.
    pub epoch: PartitionEpoch,
    /// The `min.insync.replicas` in force. It is kept here so that the leader and the controller
    /// never disagree on whether the high watermark may move with a given ISR.
    pub min_isr: u16,
    /// Who chose its replicas.
    pub assigned_by: AssignedBy,
    /// The reassignment under way is the balancer's: it is throttled, and only the balancer
    /// completes it.
    pub is_balancing: bool,
    /// The brokers from which the balancer lately took a replica or the leadership, so that no
    /// controller moves it back.
    pub balanced_from: Nodes,
}

/// Who chose a partition's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AssignedBy {
    /// Some of them may be an operator's choice: version 1 did not record that, or healing has
    /// changed it. The controller spreads them over racks, but does not balance them.
    #[default]
    Unknown,
    /// An operator, so the controller moves them only to heal.
    Operator,
    /// The controller, or a tool that plans as it does.
    Controller,
}

impl Partition {
    /// Whether the ISR is too small for `acks=all`, and for the high watermark to move.
    pub fn is_under_min_isr(&self) -> bool {
        self.isr.len() < usize::from(self.min_isr)
    }

    /// Whether a reassignment is under way.
    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The brokers from and to which the balancer is moving a replica.
    pub fn balancing_move(&self) -> Option<(NodeId, NodeId)> {
        self.is_balancing
            .then(|| self.removing.first().copied().zip(self.adding.first().copied()))?
    }

    /// Whether every replica is in the ISR, apart from `node`.
    pub fn is_in_sync_without(&self, node: NodeId) -> bool {
        self.replicas.iter().all(|it| *it == node || self.isr.contains(it))
    }

    /// Whether the controller needs every replica's log end to choose a leader.
    pub fn awaits_log_ends(&self) -> bool {
        self.leader.is_none() && (self.eligible.is_empty() || !self.unconfirmed.is_empty())
    }

    /// Whether the replica is, or may be, the only one that has some committed record.
    pub fn counts_on(&self, node: NodeId) -> bool {
        [&self.isr, &self.eligible, &self.last_known].iter().any(|nodes| nodes.contains(&node))
    }

    /// The replicas that it will have once any reassignment is over.
    pub fn target(&self) -> Nodes {
        let stays = |node: &NodeId| !self.removing.contains(node);
        self.replicas.iter().copied().filter(stays).collect()
    }
}
