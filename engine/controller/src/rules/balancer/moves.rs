//! The balancer's moves, from their start to their end, and the memory of where each came from.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_metadata::{
    BrokerUsage, Image, MetadataDraft, Nodes, Partition, PartitionEpoch, Topic,
};
use skidway_records::{NodeId, PartitionId};
use skidway_settings::Settings;

use super::plan::{Movable, Move};
use crate::rules::reachability::BrokenLinks;
use crate::rules::sessions::Sessions;
use crate::rules::{Defaults, revise};

/// A partition that has left this many brokers rests until the cooldown is over.
const MOST_MOVES_IN_A_COOLDOWN: usize = 4;
/// A move is given up after this, plus [`SLOWNESS`] times what its bytes should take.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const SLOWNESS: u64 = 4;
/// A copy that is not flushed this soon is not waited for.
const LONGEST_FLUSH: Duration = Duration::from_secs(60);
/// How much longer than `flush.ms` a new replica is given to flush its copy.
const FLUSH_MARGIN: Duration = Duration::from_secs(2);

/// The settings that the controller started with, and those in force.
type BothSettings<'a> = (&'a Settings, &'a Settings);

#[derive(Debug)]
pub(super) struct Moves {
    running: BTreeMap<PartitionId, Running>,
    /// When this controller last moved each partition. Any other may have been moved just before
    /// `activated`.
    moved_at: BTreeMap<PartitionId, Duration>,
    activated: Duration,
}

#[derive(Debug)]
struct Running {
    began: Duration,
    /// Not known if an earlier controller began it.
    bytes: Option<u64>,
    /// Since when the partition has been in this state, with all that stay in sync.
    in_sync: Option<(PartitionEpoch, Duration)>,
}

impl Moves {
    /// Takes over from the last controller.
    pub(super) fn load(image: &Image, now: Duration) -> Self {
        let running = image.partitions().filter(|(_, it)| it.is_balancing);
        let running =
            running.map(|(id, _)| (id, Running { began: now, bytes: None, in_sync: None }));
        Self { running: running.collect(), moved_at: BTreeMap::new(), activated: now }
    }

    pub(super) fn len(&self) -> usize {
        self.running.len()
    }

    /// What a plan must know of the partition, if that may move now.
    pub(super) fn movable(
        &self,
        image: &Image,
        settings: &Settings,
        id: PartitionId,
        now: Duration,
    ) -> Option<Movable> {
        let topic = image.topic(id.topic)?;
        let partition = topic.partition(id.index)?;
        let barred = self.recently_left(id, partition, settings, now);
        // Until its copy is flushed, one power loss could take all that the old replica had kept.
        let is_fragile = || {
            partition.replicas.len() == 1
                && topic.has_cached_writes
                && settings.topic(&*topic.configs).flush_interval > LONGEST_FLUSH
        };
        let may_move = topic.allows_balancing(partition, settings)
            && !partition.is_reassigning()
            && partition.isr.len() == partition.replicas.len()
            && barred.len() < MOST_MOVES_IN_A_COOLDOWN
            && !is_fragile();
        may_move.then(|| Movable { replicas: partition.replicas.clone(), barred })
    }

    pub(super) fn start(
        &mut self,
        draft: &mut MetadataDraft,
        (initial, settings): BothSettings,
        next: &Move,
        now: Duration,
    ) {
        let Move { partition: id, from, to, bytes, reason } = *next;
        let image = draft.image().clone();
        let (Some(topic), Some(partition)) = (image.topic(id.topic), image.partition(id)) else {
            return;
        };
        let mut left = self.recently_left(id, partition, settings, now);
        if !left.contains(&from) {
            left.push(from);
        }
        let what = if next.is_of_leader() { "the leadership" } else { "a replica" };
        let (name, index) = (&topic.name, id.index);
        tracing::info!(
            "balancer: moving {what} of {name}-{index} from broker {from} to {to}, {reason}"
        );
        revise(draft, &Defaults::new(initial, &image), id, |it| {
            it.set_balanced_from(left);
            if next.is_of_leader() { it.prefer(to) } else { it.start_balancing(from, to) }
        });
        if !next.is_of_leader() {
            self.running.insert(id, Running { began: now, bytes: Some(bytes), in_sync: None });
        }
        self.moved_at.insert(id, now);
        if self.moved_at.len() > 2 * image.partition_count() {
            self.moved_at.retain(|&id, _| image.partition(id).is_some());
        }
    }

    /// Completes the moves that are ready, and gives up those that are in trouble. Says how many it
    /// gave up.
    pub(super) fn review<'a>(
        &mut self,
        draft: &mut MetadataDraft,
        (initial, settings): BothSettings,
        sessions: &Sessions,
        usage: impl Fn(NodeId) -> Option<&'a BrokerUsage>,
    ) -> u64 {
        if self.running.is_empty() {
            return 0;
        }
        let (image, now, mut abandoned) = (draft.image().clone(), sessions.awake(), 0);
        let defaults = Defaults::new(initial, &image);
        let broken = BrokenLinks::new(&image, sessions);
        self.running.retain(|&id, running| {
            // It may have been deleted, or reassigned by an operator or by healing.
            let Some((topic, partition, (from, to))) = find(&image, id) else {
                return false;
            };
            let is_too_full = |it: &BrokerUsage| {
                let limit = settings.balancer_disk_limit_percent as f64 / 100.0;
                it.disk.is_some_and(|it| it.used as f64 > it.capacity as f64 * limit)
            };
            let bytes = running.bytes.or(usage(from).map(|it| it.total.bytes));
            let is_overdue =
                bytes.is_some_and(|it| now - running.began > allowed_time(it, settings));
            let trouble = if !image.has_usable_replica(partition, to) {
                Some("that broker or its disk is down")
            } else if sessions.is_full(to) || usage(to).is_some_and(is_too_full) {
                Some("that broker's disks are too full")
            } else if image.is_cordoned(to) {
                Some("that broker is cordoned")
            } else if partition.leader.is_some_and(|leader| broken.has(leader, to)) {
                Some("the leader cannot reach that broker")
            } else if !settings.balancer_enabled || !topic.allows_balancing(partition, settings) {
                Some("balancing was switched off")
            } else {
                (is_overdue && !partition.isr.contains(&to)).then_some("it takes too long")
            };
            if trouble.is_some_and(|why| abandon(draft, &defaults, id, why, is_overdue)) {
                abandoned += 1;
                return false;
            }
            let flush = defaults.for_topic(topic).flush_interval.min(LONGEST_FLUSH) + FLUSH_MARGIN;
            let wait = if topic.has_cached_writes { flush } else { Duration::ZERO };
            let is_ready = running.in_sync_for(partition, from, now).is_some_and(|it| it >= wait);
            if is_ready {
                let (name, index) = (&topic.name, id.index);
                tracing::info!("balancer: moved {name}-{index} from broker {from} to {to}");
                revise(draft, &defaults, id, |it| it.finish_balancing());
                self.moved_at.insert(id, now);
            }
            !is_ready
        });
        abandoned
    }

    /// Gives up every move for which that is safe, and says how many.
    pub(super) fn abandon_all(
        &self,
        draft: &mut MetadataDraft,
        initial: &Settings,
        why: &str,
    ) -> u64 {
        let defaults = Defaults::new(initial, draft.image());
        let ids = self.running.keys();
        ids.filter(|&&id| abandon(draft, &defaults, id, why, false)).count() as u64
    }

    /// The brokers to which the partition may not return yet.
    fn recently_left(
        &self,
        id: PartitionId,
        partition: &Partition,
        settings: &Settings,
        now: Duration,
    ) -> Nodes {
        let moved_at = self.moved_at.get(&id).copied().unwrap_or(self.activated);
        let is_recent = now - moved_at < settings.balancer_cooldown;
        if is_recent { partition.balanced_from.clone() } else { Nodes::new() }
    }
}

impl Running {
    /// For how long every replica but the one on `from` has been in sync, if they are.
    fn in_sync_for(
        &mut self,
        partition: &Partition,
        from: NodeId,
        now: Duration,
    ) -> Option<Duration> {
        let earlier = self.in_sync.filter(|it| it.0 == partition.epoch);
        let since = earlier.unwrap_or((partition.epoch, now));
        self.in_sync = partition.is_in_sync_without(from).then_some(since);
        self.in_sync.map(|(_, since)| now - since)
    }
}

fn allowed_time(bytes: u64, settings: &Settings) -> Duration {
    let rate = settings.balancer_rate.min(settings.catch_up_rate);
    let share = (rate / settings.balancer_max_moves as u64).max(1);
    PATIENCE.saturating_add(Duration::from_secs((bytes / share).saturating_mul(SLOWNESS)))
}

fn find(image: &Image, id: PartitionId) -> Option<(&Topic, &Partition, (NodeId, NodeId))> {
    let (topic, partition) = (image.topic(id.topic)?, image.partition(id)?);
    Some((topic, partition, partition.balancing_move()?))
}

/// Goes back to the old replicas, unless the new one may be needed by now. Says whether it did.
fn abandon(
    draft: &mut MetadataDraft,
    defaults: &Defaults,
    id: PartitionId,
    why: &str,
    bars_target: bool,
) -> bool {
    let image = draft.image().clone();
    let Some((topic, partition, (_, to))) = find(&image, id) else {
        return false;
    };
    if partition.counts_on(to) && !partition.is_in_sync_without(to) {
        return false;
    }
    let (name, index) = (&topic.name, id.index);
    tracing::info!("balancer: giving up the move of {name}-{index} to broker {to}: {why}");
    revise(draft, defaults, id, |it| {
        it.cancel_reassignment();
        let mut barred = it.partition().balanced_from.clone();
        barred.extend(bars_target.then_some(to));
        it.set_balanced_from(barred);
    });
    true
}
