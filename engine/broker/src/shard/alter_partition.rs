//! What a shard does unasked: it watches its replicas, and tells the controller what they need.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skidway_host::Signal;
use skidway_metadata::{IsrChange, LogReport, Request, Resignation};
use skidway_records::{LeaderEpoch, PartitionId};

use super::Shard;

const ROUND: Duration = Duration::from_millis(500);

/// Whatever is lost is noticed again by a later round.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// What is yet to be said to the controller: the latest word on each partition.
#[derive(Default)]
pub(crate) struct AlterPartitionQueue {
    unsent: RefCell<Unsent>,
    added: Signal,
}

#[derive(Default)]
struct Unsent {
    isr_changes: BTreeMap<PartitionId, IsrChange>,
    log_reports: BTreeMap<PartitionId, LogReport>,
    resignations: BTreeMap<PartitionId, Resignation>,
    rejections: BTreeMap<PartitionId, (PartitionId, LeaderEpoch)>,
}

impl AlterPartitionQueue {
    pub(super) fn start(shard: &Rc<Shard>) {
        shard.host.spawn(make_rounds(Rc::clone(shard)));
        shard.host.spawn(tell_controller(Rc::clone(shard)));
    }

    pub(crate) fn change_isr(&self, change: IsrChange) {
        (self.unsent.borrow_mut().isr_changes).insert(change.partition, change);
        self.added.raise();
    }

    pub(crate) fn report_log(&self, report: LogReport) {
        (self.unsent.borrow_mut().log_reports).insert(report.partition, report);
        self.added.raise();
    }

    pub(crate) fn reject_leader(&self, partition: PartitionId, epoch: LeaderEpoch) {
        (self.unsent.borrow_mut().rejections).insert(partition, (partition, epoch));
        self.added.raise();
    }

    pub(crate) fn resign(&self, resignation: Resignation) {
        (self.unsent.borrow_mut().resignations).insert(resignation.partition, resignation);
        self.added.raise();
    }
}

async fn tell_controller(shard: Rc<Shard>) {
    fn values<T>(map: BTreeMap<PartitionId, T>) -> Option<Vec<T>> {
        (!map.is_empty()).then(|| map.into_values().collect())
    }
    loop {
        let added = shard.alter_partition.added.next();
        let (unsent, sender) = (shard.alter_partition.unsent.take(), shard.sender());
        let requests = [
            values(unsent.resignations).map(|all| Request::Resign(sender, all)),
            values(unsent.rejections).map(|all| Request::RejectLeaders(sender, all)),
            values(unsent.log_reports).map(|all| Request::ReportLogEnds(sender, all)),
            values(unsent.isr_changes).map(|all| Request::ChangeIsr(sender, all)),
        ];
        for request in requests.into_iter().flatten() {
            let deadline = shard.host.now() + ASK_TIMEOUT;
            // The metadata shows what came of it, so the reply doesn't matter.
            let ask = move |control: Rc<skidway_controller::ControllerHandle>| async move {
                drop(control.ask(&request, deadline).await);
            };
            shard.on_controller(ask).await;
        }
        added.await;
    }
}

async fn make_rounds(shard: Rc<Shard>) {
    let interval = ROUND.min(shard.settings.replica_lag_time_max / 2);
    loop {
        let now = shard.host.now();
        let is_stalled = !shard.stores.main_makes_progress();
        shard.status().disk_stalled.store(is_stalled, Relaxed);
        if !is_stalled {
            shard.status().progressed_at.store(now.as_nanos(), Relaxed);
        }
        shard.review_senders(interval);
        shard.stores.watch_for_hangs(interval);
        (shard.status().without_room).store(shard.stores.without_room(), Relaxed);
        shard.first_batches.expire(now);
        inspect_partitions(&shard);
        shard.groups.review(&shard);
        shard.meters.forget_deleted_topics(&shard.view().image);
        shard.transactions.review(&shard);
        measure(&shard);
        shard.host.sleep(interval).await;
    }
}

fn inspect_partitions(shard: &Rc<Shard>) {
    let (partitions, now) = (shard.topics.local(), shard.host.now());
    let [mut leaders, mut under_replicated, mut damaged, mut bytes] = [0; 4];
    let (mut under_min_isr, mut follower_lag, mut suspended, mut replicated) = (0, 0, 0, 0);
    for partition in &partitions {
        partition.inspect(shard, now);
        if let Ok(leadership) = partition.leadership() {
            leaders += 1;
            under_replicated += u64::from(leadership.rules().is_under_replicated());
            under_min_isr += u64::from(!leadership.rules().has_min_isr());
            let least = leadership.rules().least_acknowledged();
            follower_lag = follower_lag.max(least.map_or(0, |held| partition.log.end() - held));
        }
        suspended += u64::from(partition.is_suspended());
        replicated += u64::from(partition.assignment().replicas.len() > 1);
        damaged += u64::from(partition.is_damaged());
        bytes += partition.log.size();
    }
    let metrics = shard.metrics();
    metrics.partitions.set(partitions.len() as u64);
    metrics.suspended_replicas.set(suspended);
    (shard.status().replicated).store(replicated, Relaxed);
    metrics.leaders.set(leaders);
    metrics.under_replicated_partitions.set(under_replicated);
    metrics.under_min_isr_partitions.set(under_min_isr);
    metrics.follower_lag.set(follower_lag as u64);
    metrics.damaged_partitions.set(damaged);
    let diverged = partitions.iter().filter(|it| it.has_diverged());
    metrics.diverged_partitions.set(diverged.count() as u64);
    metrics.log_bytes.set(bytes);
}

fn measure(shard: &Shard) {
    let (metrics, stores) = (shard.metrics(), &shard.stores);
    metrics.truncations.set(stores.sum(|it| it.truncations));
    metrics.damage_found.set(stores.sum(|it| it.damage_found));
    metrics.repairs.set(stores.sum(|it| it.repairs));
    metrics
        .journal_writes
        .set(stores.sum(|it| it.journal_rounds));
    metrics
        .journal_recycles
        .set(stores.sum(|it| it.journal_recycles));
    metrics
        .segment_writes
        .set(stores.sum(|it| it.segment_writes));
    (metrics.disk_written_bytes).set(stores.sum(|it| it.journal_bytes + it.segment_bytes));
    metrics
        .disk_read_bytes
        .set(stores.sum(|it| it.disk_read_bytes));
    metrics.checkpoints.set(stores.sum(|it| it.checkpoints));
    metrics
        .segments_removed
        .set(stores.sum(|it| it.segments_removed));
    metrics.compactions.set(stores.sum(|it| it.compactions));
    metrics
        .compacted_bytes
        .set(stores.sum(|it| it.compacted_bytes));
    (metrics.producers_spilled).set(stores.sum(|it| it.producers_spilled));
    (metrics.producer_lookups).set(stores.sum(|it| it.producer_lookups));
    metrics.disk_full.set(stores.is_any_full().into());
    metrics.unwritten_bytes.set(stores.sum(|it| it.dirty_bytes));
    metrics
        .log_memory_bytes
        .set(stores.sum(|it| it.memory_bytes));
    (metrics.request_memory_bytes).set(shard.request_memory.used() as u64);
    (metrics.reply_memory_bytes).set(shard.reply_memory.used() as u64);
}
