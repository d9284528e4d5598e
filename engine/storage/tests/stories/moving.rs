//! A log that moves between shards loses nothing, wherever a crash finds it.

use std::time::Duration;

use skidway_records::{BatchBuilder, CheckedBatch, LeaderEpoch, Offset, ProducerId, Sequence};
use skidway_sim::{DiskOperation, PowerLoss};
use skidway_storage::{AppendError, Log, ReadError, ReleaseError};

use crate::compaction::eager;
use crate::node::{
    EVERYTHING, LARGE, Node, SMALL, map_records, partition, producer, record, seconds,
};
use crate::producers::batch;

fn two_shards(seed: u64) -> Node {
    Node::with(seed, |node| {
        node.shards = 2;
        node.config.checkpoint_interval = seconds(3600);
    })
}

#[test]
fn a_moved_log_keeps_its_records_producers_transactions_and_damage() {
    let mut node = two_shards(1);
    node.produce(&node.log(0), 3, LARGE);
    node.stop();
    node.disk().flip_bit(&node.segments()[0], 8 * 4000);
    node.start();
    let old = node.log(0);
    assert!(node.read_from(&old, Offset(0)).is_err());
    let retry = |log: &Log| log.append(&batch(5, 0), LeaderEpoch(0), node.now(), false).unwrap();
    retry(&old);
    let mut open = BatchBuilder::new().producer(producer(6), Sequence(0)).transactional();
    open.push(node.now(), None, None, &[]);
    node.append(&old, &open.finish(), false);
    old.begin_epoch(LeaderEpoch(3));
    old.set_high_watermark(Offset(5));
    let state = |log: &Log| {
        let offsets = (log.start(), log.end(), log.high_watermark(), log.last_stable_offset());
        let open = log.open_transaction(ProducerId(6));
        (offsets, Vec::from_iter(log.epochs()), log.producers(), open, log.damage())
    };
    let (before, batches) = (state(&old), node.read_from(&old, Offset(2)).unwrap());

    let new = node.move_log(0, 1).unwrap();
    assert_eq!((state(&new), new.flushed()), (before.clone(), Offset(5)));
    assert_eq!(node.read_from(&new, Offset(2)).unwrap(), batches);
    assert!(retry(&new).duplicate);
    assert_eq!(node.wait(old.read(Offset(2), EVERYTHING, 1, true)), Err(ReadError::Deleted));
    assert_eq!(node.try_append(&old, record(0, 1, SMALL)), Err(AppendError::Unavailable));
    node.wait(old.delete());
    node.sim.run_for(seconds(1));
    node.reboot();
    assert_eq!(state(&node.log(0)), before);
}

#[test]
fn a_move_takes_milliseconds_and_leaves_other_logs_in_the_journal() {
    let node = Node::with(2, |node| (node.shards, node.config.journal_bytes) = (2, 16 << 20));
    (0..40).for_each(|index| drop(node.produce(&node.log(index), 1, SMALL)));
    let began = node.sim.elapsed();
    let log = node.move_log(0, 1).unwrap();
    node.produce(&log, 1, SMALL);
    assert!(node.sim.elapsed() - began < Duration::from_millis(20));
    assert_eq!(node.segments().len(), 1);
}

/// Moves log 0 away, rewrites its end, brings it back, moves it again and deletes it. The first
/// shard's journal keeps all its entries meanwhile. Before each step, it tells what that will leave.
async fn move_about(
    node: &Node,
    mut batches: Vec<CheckedBatch>,
    mut expect: impl FnMut(Option<Vec<CheckedBatch>>),
) {
    for (epoch, shard) in [(1, 1), (2, 0), (3, 1)] {
        expect(Some(batches.clone()));
        node.release(0, shard).await.unwrap();
        let log = node.log(0);
        if epoch == 1 {
            batches.truncate(1);
            expect(Some(batches.clone()));
            log.truncate(Offset(1)).await;
        }
        log.begin_epoch(LeaderEpoch(epoch.into()));
        batches.push(node.append(&log, &record(0, 100 + epoch, SMALL), true));
        expect(Some(batches.clone()));
        log.flush().await;
    }
    expect(None);
    node.log(0).delete().await;
    expect(None);
}

#[test]
fn a_crash_at_any_step_of_moving_away_and_back_loses_nothing_and_revives_nothing() {
    use PowerLoss::*;
    for steps in 1.. {
        let mut node = two_shards(steps);
        let batches = node.produce(&node.log(0), 4, SMALL);
        if steps % 3 == 0 {
            // So that the base lists it too.
            node.reboot();
        }
        let mut states = vec![Some(batches.clone())];
        let ended = node.interrupt(steps, move_about(&node, batches, |state| states.push(state)));
        node.lose_power([LoseAll, KeepAll, Reorder, Tear][steps as usize % 4]);
        node.start();
        let found = node.directory().partitions().first().map(|_| node.contents(0));
        assert!(states[states.len() - 2..].contains(&found), "after {steps} steps");
        if ended.is_some() {
            break;
        }
    }
}

/// Has a shard write its checkpoint in full, several times.
fn churn(node: &Node, index: i32) {
    for epoch in 0..30 {
        node.log(index).begin_epoch(LeaderEpoch(epoch));
        node.sim.run_for(seconds(1) / 10);
    }
}

#[test]
fn a_log_that_is_deleted_after_a_move_stays_deleted_while_its_old_shard_lists_it() {
    for is_opened in [false, true] {
        let mut node = two_shards(3);
        node.produce(&node.log(0), 2, LARGE);
        if is_opened {
            node.wait(node.move_log(0, 1).unwrap().delete());
        } else {
            node.wait(node.store(0).release(&node.log(0))).unwrap();
            node.wait(node.store(1).delete(partition(0)));
        }
        churn(&node, 1);
        assert!(node.segments().is_empty());
        node.reboot();
        assert_eq!(node.directory().partitions(), [partition(1)]);
    }
}

#[test]
fn a_released_log_that_nobody_opens_is_found_at_the_next_start() {
    let mut node = two_shards(4);
    let batches = node.produce(&node.log(0), 3, SMALL);
    node.wait(node.store(0).release(&node.log(0))).unwrap();
    assert_eq!(node.directory().partitions(), []);
    churn(&node, 2);
    node.reboot();
    assert_eq!((node.directory().lost(), node.contents(0)), (vec![], batches));
}

#[test]
fn the_old_shard_s_record_is_not_trusted_if_the_new_shard_s_checkpoint_is_lost() {
    let mut node = two_shards(5);
    let mut batches = node.produce(&node.log(0), 3, LARGE);
    let log = node.move_log(0, 1).unwrap();
    log.begin_epoch(LeaderEpoch(1));
    batches.extend(node.produce(&log, 3, LARGE));
    node.stop();
    ["1.a", "1.b"].iter().for_each(|it| node.disk().remove(&node.files("checkpoints", it)[0]));
    node.start();
    assert_eq!((node.directory().lost(), node.contents(0)), (vec![partition(0)], batches));
}

#[test]
fn a_log_stays_open_where_it_is_if_the_disk_is_full_or_stalls() {
    for expected in [ReleaseError::Full, ReleaseError::Busy] {
        let mut node = two_shards(6);
        let log = node.log(0);
        let mut batches = node.produce(&log, 2, SMALL);
        if expected == ReleaseError::Full {
            node.disk().set_capacity(Some(node.disk().used()));
        } else {
            node.disk().stall(seconds(10));
        }
        assert_eq!(node.move_log(0, 1).err(), Some(expected));
        node.disk().set_capacity(None);
        node.sim.run_for(seconds(10));
        batches.extend(node.produce(&log, 1, SMALL));
        node.move_log(0, 1).unwrap();
        node.reboot();
        assert_eq!(node.contents(0), batches);
    }
}

#[test]
fn a_release_ends_if_the_disk_fails_or_the_log_is_deleted() {
    let node = two_shards(7);
    let logs = [0, 2].map(|index| node.log(index));
    logs.iter().for_each(|log| drop(node.produce(log, 1, SMALL)));
    let both = futures::future::join(node.store(0).release(&logs[0]), logs[0].delete());
    assert_eq!(node.wait(both).0, Err(ReleaseError::Closed));
    node.disk().fail_next(DiskOperation::Write);
    assert_eq!(node.move_log(2, 1).err(), Some(ReleaseError::Failed));
}

#[test]
fn compaction_and_retention_leave_no_file_behind_however_often_the_log_moves() {
    let node = Node::with(8, |node| {
        (node.shards, node.config.compaction_interval) = (3, Duration::ZERO);
        (node.log_config.segment_bytes, node.log_config.compaction) = (600, Some(eager()));
    });
    let mut rng = node.sim.rng();
    for value in 0..200u8 {
        let (log, mut batch) = (node.log(0), BatchBuilder::new());
        batch.push(node.now(), Some(&[value % 10]), Some(&[value; 100]), &[]);
        node.append(&log, &batch.finish(), true);
        log.set_high_watermark(log.end());
        if value % 20 == 19 {
            node.wait(log.advance_start(log.end() + -15));
        }
        node.sim.run_for(Duration::from_micros(rng.u64(0..10_000)));
        node.move_log(0, rng.usize(0..3)).unwrap();
    }
    node.sim.run_for(seconds(20));
    let values = map_records(&node.contents(0), |record| record.value.unwrap()[0]);
    assert_eq!(values, Vec::from_iter(190..200));
    let sizes = node.segments().into_iter().map(|path| node.disk().read(path).unwrap().len());
    assert_eq!(sizes.sum::<usize>() as u64, node.log(0).size());
    assert!(node.files("logs", ".new").is_empty());
}
