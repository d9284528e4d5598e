//! Truncation, deletion and retention.

use skidway_host::OpenMode;
use skidway_records::{LeaderEpoch, Offset};
use skidway_storage::ReadError;

use crate::node::{LARGE, Node, SMALL, at_times, join, partition, record, seconds};

#[test]
fn replay_does_not_restore_a_truncated_tail() {
    let (mut node, mut batches) = Node::with_records(1, 5, SMALL);
    assert_eq!(node.wait(node.log(0).truncate(Offset(2))), Offset(2));
    batches.truncate(2);
    batches.extend(node.produce(&node.log(0), 1, SMALL));
    node.reboot();
    assert_eq!(node.contents(0), batches);
    assert_eq!(node.directory().lost(), []);
}

#[test]
fn replay_does_not_restore_a_deleted_partition_in_its_successor() {
    let (mut node, _) = Node::with_records(2, 5, SMALL);
    node.produce(&node.log(1), 5, LARGE);
    for index in [0, 1] {
        node.wait(node.log(index).delete());
    }
    let batches = node.produce(&node.log(0), 1, SMALL);
    node.reboot();
    assert_eq!(node.directory().partitions(), [partition(0)]);
    assert_eq!((node.contents(0), node.segments().len()), (batches, 1));
}

#[test]
fn a_partition_deleted_while_the_node_was_away_goes_without_being_opened() {
    let (mut node, _) = Node::with_records(3, 9, LARGE);
    node.reboot();
    node.wait(node.store(0).delete(partition(0)));
    node.sim.run_for(seconds(1));
    assert!(node.segments().is_empty());
    node.reboot();
    assert_eq!(node.directory().partitions(), []);
}

#[test]
fn retention_by_time_can_empty_a_log_which_keeps_its_end() {
    let mut node = Node::with(4, |node| node.log_config.retention = Some(seconds(60)));
    node.produce(&node.log(0), 15, LARGE);
    node.log(0).set_high_watermark(Offset(15));
    node.sim.run_for(seconds(50));
    assert_eq!(node.log(0).start(), Offset(0));
    node.sim.run_for(seconds(20));
    assert!(node.files("logs", "").is_empty());
    node.reboot();
    let log = node.log(0);
    assert_eq!((log.start(), log.end(), log.size()), (Offset(15), Offset(15), 0));
}

#[test]
fn retention_by_size_keeps_at_least_that_much_and_stops_at_the_high_watermark() {
    let node = Node::with(5, |node| node.log_config.retention_bytes = Some(20_000));
    let log = node.log(0);
    node.produce(&log, 30, LARGE);
    for (high_watermark, start, files) in [(11, 6, 4), (30, 18, 2)] {
        log.set_high_watermark(Offset(high_watermark));
        node.sim.run_for(seconds(10));
        assert_eq!((log.start(), node.segments().len()), (Offset(start), files));
    }
    assert_eq!(node.read_from(&log, Offset(17)), Err(ReadError::OutOfRange));
}

#[test]
fn a_removed_segment_gives_its_blocks_back_a_little_at_a_time() {
    let node = Node::with(9, |node| node.log_config.segment_bytes = 100_000);
    node.produce(&node.log(0), 30, LARGE);
    let open = node.host(0).disk.open(&node.segments()[0], OpenMode::Existing);
    let file = node.wait(open).unwrap();
    let slow = seconds(1) / 1000;
    node.disk().set_latency(slow..2 * slow);
    node.wait(node.log(0).delete());
    let mut sizes = Vec::from_iter((0..200).map(|_| node.wait(file.size()).unwrap()));
    sizes.dedup();
    assert!(sizes.len() > 8 && sizes.ends_with(&[0]), "{sizes:?}");
    assert!(node.segments().is_empty());
}

#[test]
fn an_idle_segment_is_rolled_by_its_age() {
    let node = Node::with(6, |node| node.log_config.segment_age = seconds(30));
    let batches = node.produce(&node.log(0), 2, SMALL);
    node.sim.run_for(seconds(40));
    assert_eq!(node.disk().read(&node.segments()[0]).unwrap(), join(&batches));
    node.produce(&node.log(0), 1, LARGE);
    assert_eq!(node.segments().len(), 2);
}

#[test]
fn segments_are_rolled_by_the_time_that_their_records_span_across_restarts() {
    let mut node = Node::new(6);
    (node.log_config.segment_age, node.log_config.retention) = (seconds(30), None);
    let mut segments_after = |times: &[i64]| {
        for &time in times {
            node.append(&node.log(0), &record(time, 1, LARGE), true);
        }
        node.restart();
        node.segments().len()
    };
    assert_eq!(segments_after(&[1_000, 31_000, 0]), 1);
    assert_eq!(segments_after(&[31_001, 61_001]), 2);
    assert_eq!(segments_after(&[0, 61_002, 100_000]), 4);
}

#[test]
fn a_follower_that_is_reset_into_a_batch_takes_the_whole_batch() {
    let batch = at_times(0..10).finish().stamped(Offset(40), LeaderEpoch(2));
    let (mut node, _) = Node::with_records(7, 9, LARGE);
    let log = node.log(0);
    node.wait(log.reset(Offset(45), <_>::default(), <_>::default()));
    assert_eq!((log.end(), log.last_epoch(), node.segments()), (Offset(45), None, vec![]));
    node.replicate(&log, batch.bytes().clone());
    node.wait(log.flush());
    drop(log);
    node.reboot();
    assert_eq!((node.log(0).start(), node.contents(0)), (Offset(45), vec![batch]));
}

#[test]
fn a_deleted_log_that_is_still_held_keeps_nobody_waiting() {
    let mut node = Node::new(8);
    let log = node.log(0);
    node.produce(&log, 1, SMALL);
    node.append(&log, &record(0, 1, SMALL), false);
    node.wait(log.delete());
    node.wait(log.flush());
    node.produce(&node.log(1), 100, SMALL);
    node.stop();
}
