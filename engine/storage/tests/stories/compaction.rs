//! Compaction keeps each key's last value, whatever happens meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use skidway_records::{
    BatchBuilder, CheckedBatch, Codecs, Compression, LeaderEpoch, Offset, Sequence, ValidBatch,
};
use skidway_sim::PowerLoss;
use skidway_storage::Compaction;

use crate::node::{Node, join, map_records, producer, seconds};

/// A key, and a value or a tombstone.
type Update = (u16, Option<u32>);

/// Compacts everything within a few seconds, and keeps tombstones for a minute.
pub(crate) fn eager() -> Compaction {
    Compaction { max_lag: seconds(2), delete_retention: seconds(60), ..Compaction::default() }
}

fn batch(node: &Node, mut builder: BatchBuilder, updates: &[Update]) -> CheckedBatch {
    for (key, value) in updates {
        // Some keys are too long to be kept whole.
        let key = key.to_be_bytes().repeat(if key % 5 == 0 { 30 } else { 1 });
        let value = value.map(u32::to_be_bytes);
        builder.push(node.now(), Some(&key), value.as_ref().map(|value| &value[..]), &[]);
    }
    let compression =
        if updates.len().is_multiple_of(3) { Compression::Snappy } else { Compression::None };
    builder.compress(compression, &mut Codecs::default())
}

fn put(node: &Node, updates: &[Update]) {
    let log = node.log(0);
    node.append(&log, &batch(node, BatchBuilder::new(), updates), true);
    node.wait(log.flush());
}

fn commit_and_wait(node: &Node, wait: u64) {
    node.log(0).set_high_watermark(node.log(0).end());
    node.sim.run_for(seconds(wait));
}

/// The records of a log by offset.
fn records(node: &Node, index: i32) -> Vec<(i64, Update)> {
    map_records(&node.contents(index), |record| {
        let key = u16::from_be_bytes(*record.key.unwrap().first_chunk().unwrap());
        let value = record.value.map(|value| u32::from_be_bytes(value.try_into().unwrap()));
        (record.offset.0, (key, value))
    })
}

fn table(updates: impl IntoIterator<Item = Update>) -> BTreeMap<u16, Option<u32>> {
    let mut table = BTreeMap::new();
    table.extend(updates);
    table.retain(|_, value| value.is_some());
    table
}

#[test]
fn each_key_keeps_its_last_value_at_its_offset_though_the_keys_exceed_memory() {
    let node = Node::compacting(1, eager());
    for value in 0..600 {
        put(&node, &[((value % 200) as u16, Some(value))]);
    }
    commit_and_wait(&node, 30);
    let expected = (400..600).map(|value| (i64::from(value), ((value % 200) as u16, Some(value))));
    assert_eq!(records(&node, 0), expected.collect::<Vec<_>>());
    assert!(node.store(0).counters().compactions > 5);
    assert_eq!(node.log(0).start(), Offset(0));
}

#[test]
fn a_tombstone_outlives_its_data_by_the_retention_and_its_removal_is_remembered() {
    let mut node = Node::compacting(2, eager());
    put(&node, &[(1, Some(1)), (2, Some(2))]);
    put(&node, &[(1, None)]);
    commit_and_wait(&node, 55);
    assert_eq!(records(&node, 0), [(1, (2, Some(2))), (2, (1, None))]);
    assert_eq!(node.log(0).purged_below(), Offset(0));
    node.reboot();
    node.log(0);
    node.sim.run_for(seconds(15));
    node.reboot();
    assert_eq!(records(&node, 0), [(1, (2, Some(2)))]);
    assert_eq!((node.log(0).purged_below(), node.log(0).end()), (Offset(3), Offset(3)));
}

#[test]
fn nothing_is_compacted_above_the_high_watermark_or_within_the_least_lag() {
    let min_lag = seconds(30);
    for (settings, high_watermark) in [(eager(), 1), (Compaction { min_lag, ..eager() }, 2)] {
        let node = Node::compacting(3, settings);
        put(&node, &[(1, Some(1)), (1, Some(2))]);
        node.log(0).set_high_watermark(Offset(high_watermark));
        node.sim.run_for(seconds(25));
        assert_eq!(records(&node, 0).len(), 2);
        commit_and_wait(&node, 10);
        assert_eq!(records(&node, 0).len(), 1);
    }
}

#[test]
fn a_log_that_is_mostly_clean_is_left_alone() {
    let node = Node::compacting(4, Compaction::default());
    let fill = |keys: std::ops::Range<u16>| {
        keys.for_each(|key| put(&node, &[(key, Some(0))]));
        commit_and_wait(&node, 20);
        records(&node, 0)[0].0
    };
    assert_eq!(fill(0..200), 0);
    assert_eq!(fill(0..60), 0);
    assert!(fill(60..260) >= 200);
}

#[test]
fn a_follower_learns_epochs_and_producers_from_a_compacted_log_wherever_its_own_log_ends() {
    let node = Node::compacting(5, eager());
    let (leader, follower) = (node.log(0), node.log(1));
    let from_producer = |sequence| {
        let builder = BatchBuilder::new().producer(producer(3), Sequence(sequence));
        batch(&node, builder, &[(1, Some(0))])
    };
    for sequence in 0..10 {
        leader.begin_epoch(LeaderEpoch(sequence / 3));
        let stored = node.append(&leader, &from_producer(sequence), true);
        if sequence == 0 {
            node.replicate(&follower, stored.into_bytes());
        }
    }
    put(&node, &[(1, Some(9))]);
    commit_and_wait(&node, 10);
    let shape = |batch: &CheckedBatch| (batch.header().base_offset().0, batch.header().count());
    let batches = node.contents(0);
    assert_eq!(
        batches.iter().map(shape).collect::<Vec<_>>(),
        [(0, 0), (3, 0), (5, 0), (6, 0), (7, 0), (8, 0), (9, 0), (10, 1)]
    );

    node.replicate(&follower, join(&batches));
    assert!(follower.epochs().eq(leader.epochs()));
    // The producer may have all of its last five batches in flight.
    for sequence in 5..10 {
        let retry = ValidBatch::trusted(from_producer(sequence));
        let retried = follower.append(&retry, LeaderEpoch(3), node.now(), true);
        let (retried, original) = (retried.unwrap(), Offset(sequence.into()));
        assert_eq!((retried.base, retried.duplicate), (original, true));
    }
}

#[test]
fn damage_is_repaired_from_a_replica_that_has_compacted_further() {
    let mut node = Node::compacting(6, eager());
    for value in 0..20 {
        put(&node, &[(1, Some(value))]);
    }
    node.replicate(&node.log(1), join(&node.contents(0)));
    commit_and_wait(&node, 10);
    node.stop();
    node.disk().flip_bit(node.segments().last().unwrap(), 8 * 400);
    node.start();
    assert!(node.read_from(&node.log(1), Offset(0)).is_err());
    node.wait(node.log(1).repair(join(&node.contents(0)))).unwrap();
    node.reboot();
    assert_eq!(records(&node, 1).len(), 19);
}

#[test]
fn a_full_disk_ends_a_pass_and_nothing_else() {
    let node = Node::compacting(7, eager());
    put(&node, &[(1, Some(1)), (1, Some(2))]);
    node.sim.run_for(seconds(10));
    node.disk().set_capacity(Some(node.disk().used()));
    commit_and_wait(&node, 10);
    assert_eq!((records(&node, 0).len(), node.files("logs", ".new")), (2, vec![]));
    node.disk().set_capacity(None);
    node.sim.run_for(seconds(10));
    assert_eq!(records(&node, 0).len(), 1);
}

#[test]
fn last_values_survive_truncation_and_power_loss_at_any_step() {
    let mut interrupted = 0;
    for seed in crate::model::seeds(0..40) {
        let (mut rng, delete_retention) = (Rng::with_seed(seed), seconds(seed % 3));
        let settings = Compaction { delete_retention, min_dirty_ratio: 0.1, ..eager() };
        let mut node = Node::compacting(seed, settings);
        let mut history: Vec<Update> = Vec::new();
        for _ in 0..8 {
            for _ in 0..rng.u8(1..30) {
                let updates = (0..rng.u8(1..8))
                    .map(|_| (rng.u16(0..80), Some(rng.u32(..)).filter(|_| rng.u8(0..4) > 0)));
                let updates: Vec<_> = updates.collect();
                put(&node, &updates);
                history.extend(updates);
            }
            let committed = node.log(0).end();
            node.log(0).set_high_watermark(committed);
            put(&node, &[(rng.u16(0..80), None)]);
            node.sim.run_for(Duration::from_millis(rng.u64(0..1500)));
            if node.within(2, || !node.files("logs", ".new").is_empty()) {
                (0..rng.u8(..)).for_each(|_| _ = node.sim.step());
            }
            if rng.bool() {
                interrupted += node.files("logs", ".new").len();
                let losses = [PowerLoss::LoseAll, PowerLoss::Reorder, PowerLoss::Tear];
                node.lose_power(losses[rng.usize(0..3)]);
                node.start();
                assert!(node.files("logs", ".new").is_empty());
            }
            assert_eq!(node.wait(node.log(0).truncate(committed)), committed);
            let found = records(&node, 0);
            assert!(found.iter().all(|&(offset, update)| history[offset as usize] == update));
            assert_eq!(table(found.into_iter().map(|(_, update)| update)), table(history.clone()));
        }
    }
    assert!(interrupted > 10);
}

#[test]
fn an_expired_tombstone_stays_while_a_follower_needs_it() {
    let node = Node::compacting(8, eager());
    put(&node, &[(1, None), (2, None)]);
    node.log(0).keep_tombstones_from(Some(Offset(0)));
    commit_and_wait(&node, 100);
    assert_eq!((records(&node, 0).len(), node.store(0).counters().compactions), (2, 1));
    node.log(0).keep_tombstones_from(Some(Offset(1)));
    put(&node, &[(3, Some(3))]);
    commit_and_wait(&node, 5);
    assert_eq!(records(&node, 0), [(1, (2, None)), (2, (3, Some(3)))]);
    node.log(0).keep_tombstones_from(None);
    node.sim.run_for(seconds(5));
    assert_eq!(records(&node, 0), [(2, (3, Some(3)))]);
}

#[test]
fn a_shorter_backoff_takes_effect_during_a_long_one() {
    let mut node = Node::stopped(1);
    node.config.compaction_interval = seconds(3600);
    node.log_config.compaction = Some(eager());
    node.start();
    put(&node, &[(1, Some(1)), (1, Some(2))]);
    commit_and_wait(&node, 20);
    assert_eq!(records(&node, 0).len(), 2);
    node.store(0).set_compaction_interval(seconds(1));
    commit_and_wait(&node, 5);
    assert_eq!(records(&node, 0), [(1, (1, Some(2)))]);
}
