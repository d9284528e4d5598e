//! Going on from one node's copy of the metadata, when the majority of the voters is gone for good.
//!
//! A partition keeps its assignment, but the replicas on other brokers count as being added, as in
//! a reassignment. `min.insync.replicas` leaves those out, so the survivor takes `acks=all` writes
//! alone, and the minimum rises again as they join the ISR.

use std::sync::Arc;

use skidway_metadata::{
    BrokerEpoch, BrokerState, Image, Incarnation, MetadataDraft, MetadataRecord, Nodes, Partition,
    PartitionEpoch,
};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, ProducerId};
use skidway_settings::Settings;
use uuid::Uuid;

use crate::rules::{Defaults, reconcile_all, revise};

/// More leader epochs of one partition, or broker epochs, than the lost voters can have given out.
const SKIPPED_EPOCHS: i32 = 1_000_000;
const SKIPPED_PRODUCER_IDS: i64 = 1 << 40;

/// Takes the place of a broker's own incarnation when the cluster is recovered without it.
const LOST: Incarnation = Incarnation(Uuid::max());

/// The metadata that a survivor goes on from, and what it costs.
#[derive(Debug)]
pub struct Recovered {
    /// Every broker is fenced, and the survivor is the next leader of all partitions that it holds.
    pub image: Image,
    /// The partitions whose replica on the survivor was not known to hold every committed record.
    pub out_of_sync: Vec<PartitionId>,
    /// The partitions that have no replica on the survivor. They wait for their brokers.
    pub absent: Vec<PartitionId>,
}

/// Makes the logs of `survivor` the truth. `latest` is the newest metadata that it has.
///
/// Clients and logs may hold numbers that were given out after `latest`, so each counter skips
/// ahead. It also stays ahead of the clock, so that a backup which is recovered again later does
/// not repeat the numbers of its first recovery.
pub fn recover(latest: &Image, survivor: NodeId, unix_millis: i64) -> Recovered {
    // A clock that is far off must not use the leader epochs up.
    let least_leader_epoch = (unix_millis / 10_000).clamp(0, 1 << 30) as i32;
    let least_counter = i64::from(least_leader_epoch) * 10_000_000;
    let mut draft = MetadataDraft::new(latest);
    let next_producer_id = latest.next_producer_id().0 + SKIPPED_PRODUCER_IDS;
    let next_broker_epoch = latest.next_broker_epoch().0 + i64::from(SKIPPED_EPOCHS);
    draft.push(MetadataRecord::CountersSet {
        next_producer_id: ProducerId(next_producer_id.max(least_counter)),
        next_broker_epoch: BrokerEpoch(next_broker_epoch.max(least_counter)),
    });
    mark_other_brokers_lost(&mut draft, survivor);
    // Only an active broker can be elected.
    draft.push(MetadataRecord::BrokerChanged { id: survivor, state: BrokerState::Active });

    // The node applies its own settings when it becomes the active controller.
    let settings = Settings::default();
    let defaults = Defaults::new(&settings, draft.image());
    let (mut out_of_sync, mut absent) = (Vec::new(), Vec::new());
    for (id, old) in latest.topics().flat_map(|topic| topic.iter()) {
        let leader_epoch = (old.leader_epoch.0 + SKIPPED_EPOCHS).max(least_leader_epoch);
        let mut partition = leaderless(old, LeaderEpoch(leader_epoch));
        let is_held = old.replicas.contains(&survivor) && latest.broker(survivor).is_some();
        if is_held {
            rebuild_from(&mut partition, survivor);
        }
        let partition = Arc::new(partition);
        draft.push(MetadataRecord::PartitionSet { id, partition });
        if is_held {
            revise(&mut draft, &defaults, id, |it| it.elect_uncleanly(survivor));
            let is_complete = old.isr.contains(&survivor) || old.eligible.contains(&survivor);
            out_of_sync.extend((!is_complete && old.replicas.len() > 1).then_some(id));
        } else {
            absent.push(id);
        }
    }
    draft.push(MetadataRecord::BrokerChanged { id: survivor, state: BrokerState::Fenced });
    reconcile_all(&mut draft, &settings);
    Recovered { image: draft.finish().0, out_of_sync, absent }
}

/// They stay registered, so that topics can still be created with their usual replication factor.
fn mark_other_brokers_lost(draft: &mut MetadataDraft, survivor: NodeId) {
    for broker in draft.image().clone().brokers() {
        if broker.id != survivor {
            let mut profile = broker.profile.clone();
            profile.incarnation = LOST;
            let (id, epoch) = (broker.id, draft.image().next_broker_epoch());
            draft.push(MetadataRecord::BrokerRegistered { id, epoch, profile });
        }
    }
}

/// Whether the cluster was recovered without the broker, which has not registered since.
pub(super) fn is_lost_in_recovery(image: &Image, node: NodeId) -> bool {
    image.broker(node).is_some_and(|it| it.profile.incarnation == LOST)
}

/// The ISR may have changed since `old`, so only a comparison of logs shows which one is complete.
fn leaderless(old: &Partition, leader_epoch: LeaderEpoch) -> Partition {
    let followers = old.isr.iter().filter(|&&node| Some(node) != old.leader);
    let believed = old.leader.iter().chain(followers).chain(&old.eligible);
    let others = old.replicas.iter().filter(|&&node| !old.counts_on(node));
    Partition {
        isr: Nodes::new(),
        eligible: Nodes::new(),
        unconfirmed: Nodes::new(),
        last_known: believed.chain(&old.last_known).chain(others).copied().collect(),
        leader: None,
        is_balancing: false,
        leader_epoch,
        epoch: PartitionEpoch(old.epoch.0 + 1),
        ..old.clone()
    }
}

/// Has every other replica copied from `survivor`. A move that was under way keeps its target.
fn rebuild_from(partition: &mut Partition, survivor: NodeId) {
    let target = partition.target();
    partition.removing.retain(|node| *node == survivor);
    partition.replicas = target.iter().chain(&partition.removing).copied().collect();
    partition.adding = target.into_iter().filter(|&it| it != survivor).collect();
    partition.last_known = Nodes::from_iter([survivor]);
    partition.offline.clear();
}

/// Counts rebuilt replicas towards `min.insync.replicas` while others still lack their brokers,
/// which may never come. `partitions` has at least those that are being reassigned.
pub(crate) fn count_rebuilt_replicas<'a>(
    draft: &mut MetadataDraft,
    defaults: &Defaults,
    partitions: impl Iterator<Item = (PartitionId, &'a Arc<Partition>)>,
) {
    let image = draft.image().clone();
    if !image.brokers().any(|it| is_lost_in_recovery(&image, it.id)) {
        return;
    }
    for (id, partition) in partitions {
        let adds = |such: &dyn Fn(NodeId) -> bool| partition.adding.iter().copied().any(such);
        if partition.removing.is_empty()
            && adds(&|node| is_lost_in_recovery(&image, node))
            && adds(&|node| partition.isr.contains(&node))
        {
            revise(draft, defaults, id, |it| it.keep_added_replicas_in_sync());
        }
    }
}
