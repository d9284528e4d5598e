//! The regular check of a shard's disks and replicas, for what no event announces.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skidway_shard::MetricCell;
use skidway_storage::Counters;

use crate::moves::balancing::balance;
use crate::replicas::ShardReplicas;
use crate::replication::sender::Reachability;
use crate::rules::{ReplicaLoad, ShardLoad};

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
    shard.timers.tick();
    balance(shard, inspect_partitions(shard, interval));
    measure(shard);
    reachability
}

/// Gives the shard's load, if there is another shard to move replicas to.
fn inspect_partitions(shard: &ShardReplicas, interval: Duration) -> ShardLoad {
    let (env, queue) = (&shard.env, &shard.services.inspections);
    let (now, least_load) = (env.host.now(), shard.balancing.thresholds.busy_replica);
    let (mut follower_lag, mut shard_load) = (0, ShardLoad::default());
    // While the node may be cut off, a sender's silence decides which replicas are suspended.
    queue.inspect(env.contact.may_be_cut_off(), |partition| {
        let has_settled = partition.inspect(now);
        let least_held = partition.leadership().ok().and_then(|it| it.rules().least_acknowledged());
        follower_lag = follower_lag.max(least_held.map_or(0, |held| partition.log.end() - held));
        if env.node.shards.len() == 1 {
            return has_settled;
        }
        let load = partition.load.sample(interval, least_load);
        shard_load.total += load;
        if load >= least_load && partition.is_movable() {
            let connection = partition.receiver().map(|it| it.shard);
            shard_load.replicas.push(ReplicaLoad { id: partition.id, load, connection });
        }
        has_settled && load == 0
    });
    queue.set_gauges(env);
    env.metrics().follower_lag.set(follower_lag as u64);
    shard_load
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
