//! The regular check of a shard's disks and replicas, for what no event announces.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skidway_shard::MetricCell;
use skidway_storage::Counters;

use crate::replicas::ShardReplicas;
use crate::replication::sender::Reachability;

/// Call it after every `interval`. It gives the brokers that the shard cannot replicate to.
pub fn inspect(shard: &Rc<ShardReplicas>, interval: Duration) -> Reachability {
    let (now, status) = (shard.env.host.now(), shard.env.status());
    let is_stalled = !shard.stores.main_makes_progress();
    status.disk_stalled.store(is_stalled, Relaxed);
    if !is_stalled {
        status.progressed_at.store(now.as_nanos(), Relaxed);
    }
    let reachability = shard.services.senders.review(interval);
    shard.stores.watch_for_hangs(interval);
    status.without_room.store(shard.stores.without_room(), Relaxed);
    shard.first_batches.expire(now);
    inspect_partitions(shard);
    shard.services.traffic.forget_deleted_topics(&shard.env.view().image);
    measure(shard);
    reachability
}

fn inspect_partitions(shard: &Rc<ShardReplicas>) {
    let (partitions, now) = (shard.topics.local(), shard.env.host.now());
    let [mut leaders, mut under_replicated, mut damaged, mut bytes] = [0; 4];
    let (mut under_min_isr, mut follower_lag, mut suspended, mut replicated) = (0, 0, 0, 0);
    for partition in &partitions {
        partition.inspect(now);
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
    let metrics = shard.env.metrics();
    metrics.partitions.set(partitions.len() as u64);
    metrics.suspended_replicas.set(suspended);
    shard.env.status().replicated.store(replicated, Relaxed);
    metrics.leaders.set(leaders);
    metrics.under_replicated_partitions.set(under_replicated);
    metrics.under_min_isr_partitions.set(under_min_isr);
    metrics.follower_lag.set(follower_lag as u64);
    metrics.damaged_partitions.set(damaged);
    let diverged = partitions.iter().filter(|it| it.has_diverged());
    metrics.diverged_partitions.set(diverged.count() as u64);
    metrics.log_bytes.set(bytes);
}

fn measure(shard: &ShardReplicas) {
    let (metrics, stores) = (shard.env.metrics(), &shard.stores);
    let sum = |metric: &MetricCell, counter: fn(Counters) -> u64| metric.set(stores.sum(counter));
    sum(&metrics.truncations, |it| it.truncations);
    sum(&metrics.damage_found, |it| it.damage_found);
    sum(&metrics.repairs, |it| it.repairs);
    sum(&metrics.journal_writes, |it| it.journal_rounds);
    sum(&metrics.journal_recycles, |it| it.journal_recycles);
    sum(&metrics.segment_writes, |it| it.segment_writes);
    sum(&metrics.disk_written_bytes, |it| it.journal_bytes + it.segment_bytes);
    sum(&metrics.disk_read_bytes, |it| it.disk_read_bytes);
    sum(&metrics.checkpoints, |it| it.checkpoints);
    sum(&metrics.segments_removed, |it| it.segments_removed);
    sum(&metrics.compactions, |it| it.compactions);
    sum(&metrics.compacted_bytes, |it| it.compacted_bytes);
    sum(&metrics.producers_spilled, |it| it.producers_spilled);
    sum(&metrics.producer_lookups, |it| it.producer_lookups);
    metrics.disk_full.set(stores.is_any_full().into());
    sum(&metrics.unwritten_bytes, |it| it.dirty_bytes);
    sum(&metrics.log_memory_bytes, |it| it.memory_bytes);
    metrics.reply_memory_bytes.set(shard.env.reply_memory.used() as u64);
}
