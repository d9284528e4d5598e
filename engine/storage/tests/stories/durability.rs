//! What survives a crash and a loss of power.

use std::time::Duration;

use skidway_records::{LeaderEpoch, Offset, ProducerId};
use skidway_sim::{DiskOperation, PowerLoss};
use skidway_storage::AppendError;

use crate::node::{LARGE, Node, SMALL, join, record, seconds};
use crate::producers::batch;

#[test]
fn small_appends_of_many_partitions_share_one_write() {
    let node = Node::new(1);
    let logs: Vec<_> = (0..50).map(|index| node.log(index)).collect();
    logs.iter().for_each(|log| log.begin_epoch(LeaderEpoch(0)));
    node.sim.run_for(seconds(1));
    node.disk().reset_stats();
    for log in &logs {
        node.append(log, &record(0, 1, SMALL), true);
    }
    let all_flushed = || logs.iter().all(|log| log.flushed() == Offset(1));
    assert!(node.within(1, all_flushed));
    assert_eq!(node.disk().stats().writes, 1);
}

#[test]
fn what_only_the_journal_holds_survives_power_loss_and_another_shard_count() {
    let mut node = Node::with(2, |node| node.shards = 3);
    let produced: Vec<_> = (0..3).map(|index| node.produce(&node.log(index), 2, SMALL)).collect();
    assert!(node.segments().is_empty());
    for shards in [1, 2] {
        node.shards = shards;
        node.reboot();
        assert_eq!([0, 1, 2].map(|index| node.contents(index)), &produced[..]);
    }
}

#[test]
fn a_flushed_batch_does_not_count_before_an_unflushed_one_ahead_of_it_does() {
    for seed in 0..20 {
        let mut node = Node::new(seed);
        let log = node.log(0);
        let mut batches = vec![node.append(&log, &record(0, 1, LARGE), false)];
        node.within(1, || log.written() == Offset(1));
        assert_eq!(log.flushed(), Offset(0));
        batches.push(node.append(&log, &record(0, 2, SMALL), true));
        node.within(1, || log.flushed() > Offset(1));
        drop(log);
        node.reboot();
        assert_eq!(node.contents(0), batches);
    }
}

#[test]
fn what_is_written_survives_a_crash_and_counts_as_flushed_afterwards() {
    let mut node = Node::new(3);
    let log = node.log(0);
    let batches = [LARGE, SMALL].map(|size| {
        let batch = node.append(&log, &record(0, 1, size), false);
        node.within(1, || log.written() == log.end());
        batch
    });
    assert_eq!(log.flushed(), Offset(0));
    drop(log);
    node.kill();
    node.start();
    assert_eq!(node.log(0).flushed(), Offset(2));
    node.reboot();
    assert_eq!(node.contents(0), batches);
}

#[test]
fn an_append_is_flushed_within_the_interval_or_after_so_many_messages() {
    let node = Node::with(4, |node| node.log_config.flush_messages = 3);
    let log = node.log(0);
    node.append(&log, &record(0, 1, SMALL), false);
    assert!(node.within(1, || log.flushed() == Offset(1)));
    for _ in 0..3 {
        node.append(&log, &record(0, 1, SMALL), false);
    }
    let soon = Duration::from_millis(300);
    assert!(node.sim.run_until(soon, || log.flushed() == Offset(4)));
}

#[test]
fn a_recycled_journal_loses_nothing_and_replays_nothing_old() {
    let (mut node, batches) = Node::with_records(5, 200, SMALL);
    assert!(node.store(0).counters().journal_recycles > 8);
    assert!(node.files("journal", "").len() <= 4);
    node.reboot();
    assert_eq!(node.contents(0), batches);
    assert_eq!(node.directory().lost(), []);
}

#[test]
fn tearing_the_rewritten_last_block_spares_what_was_flushed_in_it() {
    for seed in 0..30 {
        let mut node = Node::new(seed);
        let log = node.log(0);
        let flushed = node.produce(&log, 1, LARGE);
        node.append(&log, &record(0, 9, LARGE), false);
        node.within(1, || log.written() == log.end());
        drop(log);
        node.lose_power(PowerLoss::Tear);
        node.start();
        assert_eq!(node.contents(0)[..1], flushed);
    }
}

#[test]
fn a_failed_flush_halts_the_node_and_the_next_start_knows() {
    let mut node = Node::new(6);
    let log = node.log(0);
    node.append(&log, &record(0, 1, LARGE), false);
    node.within(1, || log.written() == Offset(1));
    node.disk().fail_next(DiskOperation::Flush);
    log.request_flush();
    node.sim.run_for(seconds(5));
    assert!(node.machine.halted().unwrap().contains("cannot flush"));
    assert_eq!(log.flushed(), Offset(0));
    drop(log);
    node.kill();
    node.disk().mend();
    node.start();
    assert!(!node.directory().is_intact());
}

#[test]
fn a_retry_gets_its_first_offsets_after_a_restart_too() {
    let send = |node: &Node, sequence| {
        let log = node.log(0);
        let appended = log.append(&batch(5, sequence), LeaderEpoch(0), node.now(), true)?;
        node.wait(log.flush());
        Ok::<_, AppendError>((appended.base.0, appended.duplicate))
    };
    let mut node = Node::new(7);
    assert_eq!(send(&node, 0), Ok((0, false)));
    node.sim.run_for(seconds(10));
    assert_eq!(send(&node, 1), Ok((1, false)));
    node.reboot();
    assert_eq!([0, 1].map(|retry| send(&node, retry)), [Ok((0, true)), Ok((1, true))]);
    assert!(send(&node, 3).is_err());

    node.wait(node.log(0).truncate(Offset(1)));
    node.reboot();
    assert_eq!(send(&node, 1), Ok((1, false)));
    node.machine.jump_clock(25 * 60 * 60 * 1000);
    node.sim.run_for(seconds(5));
    assert!(!node.log(0).knows_producer(ProducerId(5)));
}

#[test]
fn an_epoch_without_records_survives_a_restart() {
    let (mut node, _) = Node::with_records(8, 2, SMALL);
    node.log(0).begin_epoch(LeaderEpoch(4));
    node.sim.run_for(seconds(1));
    node.reboot();
    let log = node.log(0);
    assert_eq!(log.last_epoch(), Some(LeaderEpoch(4)));
    assert_eq!(log.end_of_epoch(LeaderEpoch(3)), Some((LeaderEpoch(0), Offset(2))));
}

#[test]
fn a_follower_takes_all_of_a_frame_or_none_of_it() {
    let node = Node::new(9);
    let at = |offset, epoch| record(0, 1, SMALL).stamped(Offset(offset), LeaderEpoch(epoch));
    let log = node.log(0);
    let replicate = |bytes| log.append_replicated(bytes, node.now(), true);
    replicate(join(&[at(0, 1), at(1, 2)])).unwrap();
    log.begin_epoch(LeaderEpoch(9));

    let gap = replicate(join(&[at(2, 2), at(4, 2)]));
    assert!(matches!(gap, Err(AppendError::Gap { .. })));
    let older = replicate(join(&[at(2, 1)]));
    assert!(matches!(older, Err(AppendError::StaleLeaderEpoch { .. })));
    let cut_short = replicate(join(&[at(2, 2), at(3, 2)]).slice(..250));
    assert!(matches!(cut_short, Err(AppendError::Damaged(_))));
    assert_eq!(log.end(), Offset(2));

    replicate(join(&[at(2, 3)])).unwrap();
    let epochs: Vec<_> = log.epochs().map(|(epoch, start)| (epoch.0, start.0)).collect();
    assert_eq!(epochs, [(1, 0), (2, 1), (3, 2)]);
}

/// A checkpoint makes an unflushed round needless, and the next is flushed alone. If the needless
/// one opened a recycled file, recovery must not take that file for an obsolete one.
#[test]
fn a_flushed_round_survives_although_the_round_before_it_was_never_flushed() {
    for rounds in 8..28 {
        let mut node = Node::stopped(rounds as u64);
        node.config.journal_bytes = 64 << 10;
        node.log_config.flush_interval = seconds(3600);
        node.start();
        let mut batches = node.produce(&node.log(0), rounds, SMALL);
        batches.push(node.append(&node.log(0), &record(0, 1, SMALL), false));
        node.sim.run_for(node.config.checkpoint_interval * 2);
        batches.extend(node.produce(&node.log(0), 1, SMALL));
        node.reboot();
        assert!(node.contents(0) == batches, "after {rounds} rounds");
    }
}
