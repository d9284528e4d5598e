//! The one way in which a partition changes, so that its invariants are kept in one place.
//!
//! A replica is *complete* if it holds every record below the high watermark. Members of `isr` and
//! `eligible` are, and only they lead without a comparison of logs or an unclean election.

use std::sync::Arc;

use skidway_metadata::{
    AssignedBy, BrokerState, FormatVersion, Image, MetadataDraft, MetadataRecord, Nodes, Partition,
    PartitionEpoch,
};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, TopicId};
use skidway_settings::Settings;

use super::policy::{Defaults, TopicRules};

/// A partition's next state, while it is being decided.
pub(crate) struct Revision<'a> {
    image: &'a Image,
    rules: TopicRules,
    next: Partition,
    new_leader_epoch: bool,
    new_partition_epoch: bool,
    allows_loss: bool,
}

/// Lets `change` revise a partition, draws the consequences, and records the outcome if it differs.
pub(crate) fn revise(
    draft: &mut MetadataDraft,
    defaults: &Defaults,
    id: PartitionId,
    change: impl FnOnce(&mut Revision),
) {
    if let Some(topic) = draft.image().topic(id.topic) {
        revise_under(draft, defaults.for_topic(topic), id, change);
    }
}

fn revise_under(
    draft: &mut MetadataDraft,
    rules: TopicRules,
    id: PartitionId,
    change: impl FnOnce(&mut Revision),
) {
    let image = draft.image();
    let Some(old) = image.partition(id) else {
        return;
    };
    let mut revision = Revision {
        image,
        rules,
        next: Partition::clone(old),
        new_leader_epoch: false,
        new_partition_epoch: false,
        allows_loss: false,
    };
    change(&mut revision);
    if let Some(partition) = revision.finish(old) {
        let topic = image.topic(id.topic).map_or("", |topic| &topic.name);
        tracing::debug!("{topic}-{} becomes {partition:?}", id.index);
        let partition = Arc::new(partition);
        draft.push(MetadataRecord::PartitionSet { id, partition });
    }
}

/// Brings a topic in line with its configs and the brokers' states, after letting `change` revise
/// each of its partitions.
pub(crate) fn reconcile(
    draft: &mut MetadataDraft,
    defaults: &Defaults,
    id: TopicId,
    mut change: impl FnMut(PartitionId, &mut Revision),
) {
    let Some(topic) = draft.image().topic(id) else {
        return;
    };
    let (rules, count) = (defaults.for_topic(topic), topic.partitions.len());
    if rules.write_caching && !topic.has_cached_writes {
        draft.push(MetadataRecord::TopicChanged {
            id,
            grows: topic.grows,
            has_cached_writes: true,
        });
    }
    for index in (0..).take(count) {
        let id = PartitionId { topic: id, index };
        revise_under(draft, rules, id, |revision| change(id, revision));
    }
}

/// Brings every topic in line with its configs and the brokers' states.
pub(crate) fn reconcile_all(draft: &mut MetadataDraft, settings: &Settings) {
    let defaults = Defaults::new(settings, draft.image());
    let topics: Vec<_> = draft.image().topics().map(|topic| topic.id).collect();
    for topic in topics {
        reconcile(draft, &defaults, topic, |_, _| {});
    }
}

impl Revision<'_> {
    pub(crate) fn partition(&self) -> &Partition {
        &self.next
    }

    /// Makes a new partition epoch even if nothing else changes.
    pub(super) fn touch(&mut self) {
        self.new_partition_epoch = true;
    }

    /// Makes the leader start over with every follower.
    pub(super) fn renew_leader_epoch(&mut self) {
        self.new_leader_epoch = true;
    }

    /// Takes a replica out of the ISR. It is complete until the high watermark can move without it.
    pub(super) fn withdraw(&mut self, node: NodeId) {
        if remove(&mut self.next.isr, node) {
            self.next.eligible.insert(0, node);
        }
    }

    /// Puts a replica that has caught up in the ISR.
    pub(super) fn admit(&mut self, node: NodeId) {
        remove(&mut self.next.eligible, node);
        remove(&mut self.next.last_known, node);
        remove(&mut self.next.offline, node);
        if !self.next.isr.contains(&node) {
            self.next.isr.push(node);
        }
    }

    /// Stops counting a replica as complete.
    pub(super) fn distrust(&mut self, node: NodeId) {
        if remove(&mut self.next.isr, node) | remove(&mut self.next.eligible, node) {
            self.next.last_known.insert(0, node);
        }
    }

    /// Notes whether a replica's disk has failed.
    pub(super) fn set_offline(&mut self, node: NodeId, is_offline: bool) {
        remove(&mut self.next.offline, node);
        if is_offline && self.next.replicas.contains(&node) {
            self.distrust(node);
            self.next.offline.push(node);
            self.next.offline.sort();
        }
    }

    /// For a replica that is wiped or an old copy. A comparison of logs then waits for every other
    /// replica, however long ago it fell behind, and prefers it unless this one's log extends it.
    pub(super) fn rank_last(&mut self, node: NodeId) {
        self.distrust(node);
        for &other in &self.next.replicas {
            if !self.next.counts_on(other) && !self.next.adding.contains(&other) {
                self.next.last_known.push(other);
            }
        }
        remove(&mut self.next.last_known, node);
        self.next.last_known.push(node);
    }

    /// Keeps a replica from leading until its log has been compared with the others'.
    pub(super) fn require_comparison(&mut self, node: NodeId) {
        if self.image.format() >= FormatVersion::V2 && !self.next.unconfirmed.contains(&node) {
            self.next.unconfirmed.push(node);
        }
    }

    /// Lets followers give up committed records that the next leader lacks.
    pub(super) fn allow_loss(&mut self) {
        self.allows_loss = self.image.format() >= FormatVersion::V2;
        self.new_leader_epoch |= self.allows_loss;
    }

    pub(super) fn forget_last_known(&mut self) {
        self.next.last_known.clear();
    }

    /// Hands leadership to a member of the ISR, or to the best replica of a leaderless partition.
    pub(crate) fn elect(&mut self, node: NodeId) {
        self.admit(node);
        self.next.leader = Some(node);
    }

    /// Makes this replica's log the truth, whatever the others hold.
    pub(crate) fn elect_uncleanly(&mut self, node: NodeId) {
        self.next.eligible.clear();
        self.next.last_known.clear();
        self.allow_loss();
        self.elect(node);
    }

    /// Starts moving the partition to `target`, in place of any move under way.
    pub(crate) fn reassign(&mut self, target: &[NodeId]) {
        self.next.is_balancing = false;
        let old = self.next.clone();
        let is_new = |node: &NodeId| !old.replicas.contains(node) || old.adding.contains(node);
        // A replica that an earlier move began can go at once, unless it may be needed by now.
        let lingers =
            |node: &NodeId| !target.contains(node) && (!is_new(node) || old.counts_on(*node));
        self.next.removing = old.replicas.iter().copied().filter(lingers).collect();
        self.next.replicas = target.iter().chain(&self.next.removing).copied().collect();
        self.next.adding = self.next.replicas.iter().copied().filter(is_new).collect();
    }

    /// Notes who chose the replicas, if the metadata can say so.
    pub(crate) fn set_assigned_by(&mut self, assigned_by: AssignedBy) {
        if self.image.format() >= FormatVersion::V2 {
            self.next.assigned_by = assigned_by;
        }
    }

    /// Starts the balancer's move of one replica. It goes on until [`Revision::finish_balancing`].
    pub(super) fn start_balancing(&mut self, from: NodeId, to: NodeId) {
        let replace = |&node: &NodeId| if node == from { to } else { node };
        let target = Nodes::from_iter(self.next.replicas.iter().map(replace));
        self.reassign(&target);
        self.next.is_balancing = true;
        // A follower needs all records from before the epoch to join the ISR. Those include what
        // an only replica has acknowledged at `acks=1`.
        self.new_leader_epoch |= target.len() == 1;
    }

    /// Lets the balancer's move complete as any other does.
    pub(super) fn finish_balancing(&mut self) {
        self.next.is_balancing = false;
    }

    /// Makes a replica the preferred leader.
    pub(super) fn prefer(&mut self, node: NodeId) {
        if let Some(position) = self.next.replicas.iter().position(|&it| it == node) {
            self.next.replicas.swap(0, position);
        }
    }

    pub(super) fn set_balanced_from(&mut self, nodes: Nodes) {
        self.next.balanced_from = nodes;
    }

    /// Makes the new replicas that are in sync permanent, while the move waits for the others.
    pub(crate) fn keep_added_replicas_in_sync(&mut self) {
        self.next.adding.retain(|node| !self.next.isr.contains(node));
    }

    /// Goes back to the replicas from before the move.
    pub(crate) fn cancel_reassignment(&mut self) {
        if let Some((from, to)) = self.next.balancing_move() {
            // The old replica gets its place back, which may be the preferred leader's.
            let replicas = &mut self.next.replicas;
            let position = |node| replicas.iter().position(|&it| it == node);
            if let (Some(old), Some(new)) = (position(from), position(to)) {
                replicas.swap(old, new);
            }
            remove(&mut self.next.balanced_from, from);
            self.next.is_balancing = false;
        }
        self.next.removing = std::mem::take(&mut self.next.adding);
        self.drop_removed();
    }

    fn finish(mut self, old: &Partition) -> Option<Partition> {
        self.withdraw_inactive();
        self.choose_leader();
        self.complete_reassignment();
        let mut next = self.next;
        next.offline.retain(|node| next.replicas.contains(node));
        next.min_isr = self.rules.min_isr(next.replicas.len() - next.adding.len());
        if !next.is_under_min_isr() {
            let overtaken = std::mem::take(&mut next.eligible);
            next.last_known.insert_many(0, overtaken);
        }
        next.unconfirmed.retain(|node| next.eligible.contains(node));
        // A removed replica deletes its log, so what the leader knew of it must not outlive it.
        let lost_replica = old.replicas.iter().any(|node| !next.replicas.contains(node));
        if self.new_leader_epoch || next.leader != old.leader || lost_replica {
            next.leader_epoch = LeaderEpoch(old.leader_epoch.0 + 1);
        }
        if self.allows_loss {
            next.unclean_epoch = next.leader_epoch;
        }
        (self.new_partition_epoch || next != *old)
            .then(|| Partition { epoch: PartitionEpoch(old.epoch.0 + 1), ..next })
    }

    fn withdraw_inactive(&mut self) {
        let (image, leader) = (self.image, self.next.leader);
        for node in self.next.isr.clone() {
            if Some(node) != leader && !image.is_active(node) {
                self.withdraw(node);
            }
        }
        // The leader goes last and so comes first among the eligible: it alone may hold what was
        // acknowledged at `acks=1`.
        if let Some(leader) = leader {
            match image.state_of(leader) {
                BrokerState::Active => {}
                BrokerState::ShuttingDown if self.next.isr.len() == 1 => {}
                _ => self.withdraw(leader),
            }
        }
    }

    fn choose_leader(&mut self) {
        let (image, next) = (self.image, &mut self.next);
        if next.leader.is_some_and(|leader| next.isr.contains(&leader)) {
            return;
        }
        let resigned = next.leader.take();
        let in_sync = next.replicas.iter().filter(|node| next.isr.contains(node));
        let eligible = || next.eligible.iter().filter(|&&node| image.is_active(node));
        let has_rival = next.eligible.len() + next.last_known.len() > 1;
        let complete = in_sync
            .chain(eligible().filter(|node| !has_rival || !next.unconfirmed.contains(node)))
            .min_by_key(|&&node| Some(node) == resigned);
        if let Some(&node) = complete {
            return self.elect(node);
        }
        let has_usable_replica = |&node: &NodeId| image.has_usable_replica(next, node);
        let can_compare = eligible().next().is_some()
            || next.eligible.is_empty() && next.last_known.iter().all(has_usable_replica);
        if self.rules.unclean_election && !can_compare {
            let mut candidates = next.last_known.iter().chain(&next.replicas);
            if let Some(&node) = candidates.find(|node| has_usable_replica(node)) {
                self.elect_uncleanly(node);
            }
        }
    }

    fn complete_reassignment(&mut self) {
        if !self.next.is_reassigning() || self.next.is_balancing {
            return;
        }
        let (next, target) = (&self.next, self.next.target());
        let in_sync = |node: &&NodeId| next.isr.contains(node);
        let built = target.iter().all(|node| in_sync(&node) || !next.adding.contains(node));
        let needed = self.rules.min_isr(target.len());
        if built && target.iter().filter(in_sync).count() >= needed.into() {
            self.next.adding.clear();
            self.drop_removed();
            self.choose_leader();
        }
    }

    fn drop_removed(&mut self) {
        let next = &mut self.next;
        let removed = std::mem::take(&mut next.removing);
        for nodes in [&mut next.replicas, &mut next.isr, &mut next.eligible, &mut next.last_known] {
            nodes.retain(|node| !removed.contains(node));
        }
    }
}

/// Whether it was there.
fn remove(nodes: &mut Nodes, node: NodeId) -> bool {
    let position = nodes.iter().position(|&other| other == node);
    position.map(|position| nodes.remove(position)).is_some()
}
