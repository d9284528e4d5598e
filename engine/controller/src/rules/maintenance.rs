//! What the controller does unasked: it gives leadership back, rebuilds and adds replicas,
//! spreads them over racks, and forgets replicas that no longer matter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skidway_metadata::{
    AssignedBy, FormatVersion, Image, MetadataDraft, Nodes, Partition, PartitionEpoch, Topic,
};
use skidway_records::{NodeId, PartitionId};
use skidway_settings::Settings;

use super::reachability::BrokenLinks;
use super::sessions::Sessions;
use super::watchlist::Watchlist;
use super::{Defaults, Racks, ReplicaPlacer, numbers, revise};
use crate::admin::count_rebuilt_replicas;

/// Heartbeat intervals between two rounds.
const HEARTBEATS_A_ROUND: u32 = 4;
/// Clients must look up each new leader, so they are given a while between large changes.
const HANDOVERS_A_ROUND: usize = 1000;
/// How many replicas may be under construction on one broker before no more are started there.
const BUILDS_A_BROKER: usize = 32;
/// Moves between racks take only part of that, so that they never hold up healing.
const BUILDS_FOR_RACKS: usize = BUILDS_A_BROKER / 2;
/// How much longer than `flush.ms` a broker that makes progress is given to flush.
const FLUSH_MARGIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Maintenance {
    next_round: Duration,
    watchlist: Option<Watchlist>,
    /// Since when each healthy partition with last-known replicas has been in its present state.
    settling: BTreeMap<PartitionId, (PartitionEpoch, Duration)>,
}

impl Maintenance {
    /// Lets go of metadata that would grow old.
    pub(super) fn stand_by(&mut self) {
        self.watchlist = None;
    }

    /// Gives the number of partitions that it began to heal.
    pub(super) fn tick(
        &mut self,
        draft: &mut MetadataDraft,
        settings: &Settings,
        sessions: &Sessions,
        rng: &mut fastrand::Rng,
    ) -> u64 {
        let now = sessions.awake();
        if now < self.next_round {
            return 0;
        }
        self.next_round = now + settings.heartbeat_interval * HEARTBEATS_A_ROUND;
        // With one broker there is nothing to move.
        if draft.image().brokers().nth(1).is_none() {
            self.stand_by();
            return 0;
        }
        let mut watchlist = self.watchlist.take().unwrap_or_default();
        watchlist.follow(draft.image());
        let (image, defaults) = (draft.image().clone(), Defaults::new(settings, draft.image()));
        if settings.auto_leader_rebalance {
            restore_preferred_leaders(draft, &defaults, sessions, &watchlist);
        }
        count_rebuilt_replicas(draft, &defaults, watchlist.partitions(&image));
        let mut builder = Builder::new(draft.image(), &watchlist, sessions, settings.heal_after);
        let heals = builder.heal_and_grow(draft, &defaults, rng);
        builder.spread_over_racks(draft, &defaults, rng);
        self.forget_last_known(draft, &defaults, &watchlist, now);
        self.watchlist = Some(watchlist);
        heals
    }

    /// A replica that left the ISR matters until the others have surely flushed what it holds.
    /// After that, a comparison of logs need not wait for it.
    fn forget_last_known(
        &mut self,
        draft: &mut MetadataDraft,
        defaults: &Defaults,
        watchlist: &Watchlist,
        now: Duration,
    ) {
        let earlier = std::mem::take(&mut self.settling);
        for topic in watchlist.topics(&draft.image().clone()) {
            for (id, partition) in watchlist.of(topic) {
                if partition.last_known.is_empty() || partition.is_under_min_isr() {
                    continue;
                }
                let since = earlier.get(&id).filter(|it| it.0 == partition.epoch);
                let since = since.map_or(now, |it| it.1);
                let rules = defaults.for_topic(topic);
                if now - since >= rules.flush_interval.saturating_add(FLUSH_MARGIN) {
                    revise(draft, defaults, id, |it| it.forget_last_known());
                } else {
                    self.settling.insert(id, (partition.epoch, since));
                }
            }
        }
    }
}

fn restore_preferred_leaders(
    draft: &mut MetadataDraft,
    defaults: &Defaults,
    sessions: &Sessions,
    watchlist: &Watchlist,
) {
    let image = draft.image().clone();
    let broken = BrokenLinks::new(&image, sessions);
    let due = watchlist.partitions(&image).filter_map(|(id, partition)| {
        let preferred = *partition.replicas.first()?;
        let due = partition.leader != Some(preferred)
            && partition.isr.contains(&preferred)
            && sessions.is_steady(preferred)
            && sessions.has_room(preferred)
            && broken.allow_leader(partition, preferred);
        due.then_some((id, preferred))
    });
    for (id, preferred) in due.take(HANDOVERS_A_ROUND) {
        revise(draft, defaults, id, |it| it.elect(preferred));
    }
}

/// The position of the replica in the fullest rack that gives way to one on `to`: the preferred
/// leader if its broker has too many of those, or else the follower on the busiest broker.
fn replica_to_move(
    latest: &Image,
    racks: &Racks,
    replicas: &[NodeId],
    to: NodeId,
    leaving: &BTreeMap<NodeId, usize>,
) -> usize {
    let is_surplus = |&position: &usize| racks.is_in_fullest_rack(replicas, replicas[position]);
    if is_surplus(&0) && latest.load(to).preferred + 1 < latest.load(replicas[0]).preferred {
        return 0;
    }
    let staying = |&position: &usize| {
        let node = replicas[position];
        latest.load(node).replicas - leaving.get(&node).unwrap_or(&0)
    };
    let followers = (1..replicas.len()).filter(is_surplus);
    followers.max_by_key(staying).unwrap_or(0)
}

/// One round of starting new replicas, in place of lost or doubled-up ones, or beside too few.
struct Builder<'a> {
    image: Image,
    watchlist: &'a Watchlist,
    sessions: &'a Sessions,
    heal_after: Option<Duration>,
    building: BTreeMap<NodeId, usize>,
}

impl<'a> Builder<'a> {
    fn new(
        image: &Image,
        watchlist: &'a Watchlist,
        sessions: &'a Sessions,
        heal_after: Option<Duration>,
    ) -> Self {
        let mut building = BTreeMap::new();
        for &node in watchlist.partitions(image).flat_map(|(_, it)| &it.adding) {
            *building.entry(node).or_default() += 1;
        }
        Self { image: image.clone(), watchlist, sessions, heal_after, building }
    }

    fn heal_and_grow(
        &mut self,
        draft: &mut MetadataDraft,
        defaults: &Defaults,
        rng: &mut fastrand::Rng,
    ) -> u64 {
        let (image, mut heals) = (self.image.clone(), 0);
        let can_work =
            |this: &Self| image.brokers().any(|broker| this.can_take(broker.id, BUILDS_A_BROKER));
        let watchlist = self.watchlist;
        for topic in watchlist.topics(&image) {
            let wanting = watchlist.of(topic).filter(|(_, it)| self.wants_replicas(topic, it));
            let wanting: Vec<_> = wanting.collect();
            if wanting.is_empty() || !can_work(self) {
                continue;
            }
            let before = draft.image().clone();
            let mut placement = ReplicaPlacer::new(&before, Some(topic), rng);
            for (id, partition) in wanting {
                let target = self.choose(draft.image(), topic, partition, &mut placement);
                if target != partition.target() {
                    let (name, index, nodes) = (&topic.name, id.index, numbers(&target));
                    tracing::info!("moving {name}-{index} to brokers {nodes:?}");
                    let is_healed = self.has_lost(partition);
                    revise(draft, defaults, id, |it| {
                        it.reassign(&target);
                        if is_healed && partition.assigned_by == AssignedBy::Operator {
                            it.set_assigned_by(AssignedBy::Unknown);
                        }
                    });
                    heals += u64::from(is_healed);
                }
            }
        }
        heals
    }

    /// Moves one replica of each healthy partition that is doubled up in a rack.
    fn spread_over_racks(
        &mut self,
        draft: &mut MetadataDraft,
        defaults: &Defaults,
        rng: &mut fastrand::Rng,
    ) {
        let image = draft.image().clone();
        // Older metadata can't tell an operator's assignment from the controller's.
        if image.format() < FormatVersion::V2 {
            return;
        }
        let (watchlist, racks) = (self.watchlist, &self.watchlist.racks);
        let mut leaving = BTreeMap::new();
        for topic in watchlist.topics(&image) {
            let is_due = |(_, it): &(_, &Arc<Partition>)| {
                let is_settled = it.isr.len() == it.replicas.len() && !it.is_reassigning();
                let mut better = racks.better_brokers(&it.replicas);
                is_settled
                    && it.assigned_by != AssignedBy::Operator
                    && better.any(|node| self.can_take_for_racks(node))
            };
            let due = Vec::from_iter(watchlist.of(topic).filter(is_due));
            if due.is_empty() {
                continue;
            }
            let mut placement = ReplicaPlacer::new(&image, Some(topic), rng);
            for (id, partition) in due {
                let replicas = &partition.replicas;
                let better = racks.better_brokers(replicas);
                let open = Nodes::from_iter(better.filter(|&node| self.can_take_for_racks(node)));
                if open.is_empty() {
                    continue;
                }
                let to = placement.replica(replicas, |node| open.contains(&node));
                let to = to.expect("they are registered, and no replicas");
                let position = replica_to_move(draft.image(), racks, replicas, to, &leaving);
                let mut target = replicas.clone();
                let from = std::mem::replace(&mut target[position], to);
                *leaving.entry(from).or_default() += 1;
                *self.building.entry(to).or_default() += 1;
                let (name, index) = (&topic.name, id.index);
                tracing::info!("moving {name}-{index} from broker {from} to {to}, in another rack");
                revise(draft, defaults, id, |it| it.reassign(&target));
            }
        }
    }

    /// Only a live leader can vouch for what a new replica copies.
    fn wants_replicas(&self, topic: &Topic, partition: &Partition) -> bool {
        let is_whole = partition.isr.len() == partition.replicas.len();
        partition.leader.is_some()
            && (self.grows(topic, partition) || (!is_whole && self.has_lost(partition)))
    }

    fn has_lost(&self, partition: &Partition) -> bool {
        partition.target().iter().any(|&node| self.is_lost(partition, node))
    }

    fn grows(&self, topic: &Topic, partition: &Partition) -> bool {
        topic.grows
            && partition.replicas.len() < self.watchlist.full_size
            && !partition.is_reassigning()
    }

    /// A broker rebuilds an offline replica by itself, so long as one of its disks has room.
    fn is_lost(&self, partition: &Partition, node: NodeId) -> bool {
        self.heal_after.is_some_and(|delay| {
            if self.image.is_active(node) {
                partition.offline.contains(&node) && self.sessions.is_full(node)
            } else {
                self.image.broker(node).is_none() || self.sessions.silence(node) >= delay
            }
        })
    }

    fn can_take_for_racks(&self, node: NodeId) -> bool {
        self.can_take(node, BUILDS_FOR_RACKS) && self.sessions.is_steady(node)
    }

    fn can_take(&self, node: NodeId, most_builds: usize) -> bool {
        self.image.is_active(node)
            && !self.image.is_cordoned(node)
            && self.sessions.has_room(node)
            && self.building.get(&node).is_none_or(|&n| n < most_builds)
    }

    fn choose(
        &mut self,
        latest: &Image,
        topic: &Topic,
        partition: &Partition,
        placement: &mut ReplicaPlacer,
    ) -> Nodes {
        let mut target = partition.target();
        for position in 0..target.len() {
            if self.is_lost(partition, target[position]) {
                let staying: Nodes =
                    target.iter().copied().filter(|&it| !self.is_lost(partition, it)).collect();
                target[position] =
                    self.pick(placement, partition, &staying).unwrap_or(target[position]);
            }
        }
        while self.grows(topic, partition)
            && target.len() < self.watchlist.full_size
            && let Some(node) = self.pick(placement, partition, &target)
        {
            // Or the first broker of a cluster that grew would lead everything for good.
            let leads = latest.load(node).preferred + 1 < latest.load(target[0]).preferred;
            target.insert(if leads { 0 } else { target.len() }, node);
        }
        target
    }

    fn pick(
        &mut self,
        placement: &mut ReplicaPlacer,
        partition: &Partition,
        beside: &[NodeId],
    ) -> Option<NodeId> {
        // The pace must not sway the choice, or a busy broker's rack would be passed over.
        // One that is only restarting is waited for too, while the partition takes records.
        let can_wait = self.heal_after.is_some() && !partition.is_under_min_isr();
        let fit = |node| {
            if self.image.is_active(node) {
                self.sessions.has_room(node)
            } else {
                can_wait && !self.is_lost(partition, node)
            }
        };
        let node =
            placement.replica(beside, fit).filter(|&it| self.can_take(it, BUILDS_A_BROKER))?;
        *self.building.entry(node).or_default() += 1;
        Some(node)
    }
}
