//! Damaged flushed bytes are neither served nor truncated, and a replica's can replace them.

use skidway_records::{CheckedBatch, HEADER_SIZE, LeaderEpoch, Offset};
use skidway_sim::PowerLoss;
use skidway_storage::{ReadError, RepairError};

use crate::node::{LARGE, Node, SMALL, at_times, join, partition, record, seconds};

fn damaged(from: i64, to: i64) -> Result<Vec<CheckedBatch>, ReadError> {
    Err(ReadError::Damaged(Offset(from)..Offset(to)))
}

/// A stopped node with three segments of six batches or so.
fn stopped_with_batches(seed: u64) -> (Node, Vec<CheckedBatch>) {
    let (mut node, batches) = Node::with_records(seed, 15, LARGE);
    node.stop();
    (node, batches)
}

#[test]
fn a_flip_in_any_byte_of_a_header_costs_only_that_batch() {
    for byte in 0..=HEADER_SIZE {
        let (mut node, batches) = stopped_with_batches(1);
        let position = 2 * batches[0].bytes().len() + byte;
        node.disk().flip_bit(&node.segments()[0], (position * 8 + byte % 8) as u64);
        node.start();
        let log = node.log(0);
        assert_eq!(node.read_from(&log, Offset(0)), damaged(2, 3), "byte {byte}");
        assert_eq!(node.read_from(&log, Offset(3)).unwrap(), batches[3..]);
        assert_eq!(*node.reports.0.borrow(), log.damage());
    }
}

#[test]
fn a_flip_or_a_missing_directory_after_the_checkpoint_is_damage_once_the_journal_notes_the_flush() {
    let flip: fn(&Node) = |node| node.disk().flip_bit(&node.segments()[0], 8 * 8000);
    let move_directory: fn(&Node) =
        |node| node.disk().rename(node.segments()[0].parent().unwrap(), "/elsewhere");
    for (fault, from) in [(flip, 2), (move_directory, 0)] {
        let (mut node, batches) = Node::with_records(2, 3, LARGE);
        node.sim.run_for(seconds(1));
        node.lose_power(PowerLoss::LoseAll);
        fault(&node);
        node.start();
        let log = node.log(0);
        assert_eq!(node.directory().lost(), [partition(0)]);
        assert_eq!((log.end(), node.read_from(&log, Offset(0))), (Offset(3), damaged(from, 3)));
        node.wait(log.repair(join(&batches))).unwrap();
        assert_eq!(node.contents(0), batches);
    }
}

#[test]
fn a_run_of_batches_with_wrong_epochs_costs_none_of_the_good_ones_after_it() {
    let mut node = Node::with(3, |node| node.config.index_interval_bytes = 1 << 20);
    let batches = node.produce(&node.log(0), 6, SMALL);
    node.stop();
    for number in 1..4 {
        let epoch = number * batches[0].bytes().len() + 15;
        node.disk().flip_bit(&node.segments()[0], 8 * epoch as u64);
    }
    node.start();
    let log = node.log(0);
    assert_eq!(node.read_from(&log, Offset(1)), damaged(1, 4));
    assert_eq!(node.read_from(&log, Offset(4)).unwrap(), batches[4..]);
}

#[test]
fn damage_that_begins_among_deleted_records_is_repaired_without_them() {
    for start in [3, 5] {
        let (mut node, batches) = stopped_with_batches(1);
        for batch in [2, 3] {
            let position = batch * batches[0].bytes().len() + 100;
            node.disk().flip_bit(&node.segments()[0], 8 * position as u64);
        }
        node.start();
        let (log, kept) = (node.log(0), &batches[start..]);
        assert_eq!(node.read_from(&log, Offset(0)), damaged(2, 4));
        log.set_high_watermark(log.end());
        node.wait(log.advance_start(Offset(start as i64)));
        // Damage that ends among them needs no repair.
        let repaired = node.wait(log.repair(join(kept)));
        assert_eq!(repaired.is_ok(), start == 3);
        assert_eq!((log.damage(), node.contents(0)), (vec![], kept.to_vec()));
    }
}

#[test]
fn a_flip_in_the_journal_costs_only_that_entry() {
    let (mut node, batches) = Node::with_records(3, 4, SMALL);
    node.lose_power(PowerLoss::LoseAll);
    node.disk().flip_bit(&node.files("journal", "")[0], 8 * (4096 + 200));
    node.start();
    let log = node.log(0);
    assert_eq!(node.read_from(&log, Offset(0)), damaged(1, 2));
    assert_eq!(node.read_from(&log, Offset(2)).unwrap(), batches[2..]);
}

#[test]
fn either_copy_of_a_checkpoint_is_enough() {
    for copy in [".a", ".b"] {
        let (mut node, batches) = stopped_with_batches(4);
        for file in node.files("", copy) {
            node.disk().flip_bit(file, 8 * 30);
        }
        node.start();
        assert!(node.directory().is_intact() && node.directory().lost().is_empty());
        assert_eq!(node.contents(0), batches);
    }
}

#[test]
fn a_missing_or_short_segment_is_reported_at_the_start_and_repaired_piece_by_piece() {
    let (mut node, batches) = stopped_with_batches(5);
    let segments = node.segments();
    node.disk().remove(&segments[0]);
    node.disk().shorten(&segments[2], 4000);
    node.start();
    assert_eq!(node.directory().lost(), [partition(0)]);
    assert_eq!(node.log(0).damage(), [Offset(0)..Offset(6), Offset(13)..Offset(15)]);
    for offset in [0, 1, 2, 3, 4, 5, 13, 14] {
        node.wait(node.log(0).repair(batches[offset].bytes().clone())).unwrap();
        node.reboot();
    }
    assert_eq!(node.contents(0), batches);
}

#[test]
fn a_crash_at_any_step_of_a_repair_leaves_the_log_damaged_or_repaired() {
    for steps in 0.. {
        let (mut node, batches) = stopped_with_batches(steps);
        node.disk().flip_bit(&node.segments()[2], 8 * 4000);
        node.start();
        let (log, good) = (node.log(0), join(&batches[13..]));
        assert_eq!(node.read_from(&log, Offset(0)), damaged(13, 14));
        node.host(0).spawn(async move { log.repair(good).await.unwrap() });
        (0..steps).for_each(|_| _ = node.sim.step());
        let finished = node.store(0).counters().repairs == 1;
        node.lose_power(PowerLoss::Tear);
        node.start();
        if let Err(error) = node.read_from(&node.log(0), Offset(0)) {
            assert_eq!((Err(error), finished), (damaged(13, 14), false));
            node.wait(node.log(0).repair(join(&batches))).unwrap();
        }
        assert_eq!(node.contents(0), batches);
        if finished {
            break;
        }
    }
}

#[test]
fn batches_of_a_log_that_has_diverged_repair_nothing() {
    let (mut node, _) = stopped_with_batches(6);
    node.disk().remove(&node.segments()[0]);
    node.start();
    let other = record(0, 1, SMALL).stamped(Offset(0), LeaderEpoch(3));
    let repaired = node.wait(node.log(0).repair(other.into_bytes()));
    assert_eq!(repaired, Err(RepairError::Mismatch(Offset(0))));
}

#[test]
fn a_sound_batch_that_reaches_past_the_end_of_its_segment_is_damage() {
    let wide = at_times([0; 10]).finish();
    // It reaches to the next index entry, or else to the end.
    for (number, from, to) in [(1, 6, 7), (2, 12, 15)] {
        let (mut node, _) = stopped_with_batches(7);
        let file = node.segments().remove(number);
        let mut bytes = node.disk().read(&file).unwrap();
        let misplaced = wide.stamped(Offset(from), LeaderEpoch(0));
        bytes[..misplaced.bytes().len()].copy_from_slice(misplaced.bytes());
        node.disk().write(&file, &bytes);
        node.start();
        let log = node.log(0);
        let read = node.wait(log.read(Offset(from), log.end(), 5000, true));
        assert_eq!(read, Err(ReadError::Damaged(Offset(from)..Offset(to))));
    }
}

#[test]
fn a_file_that_is_restored_is_readable_after_the_next_start() {
    let (mut node, batches) = stopped_with_batches(7);
    let file = node.segments().remove(1);
    let backup = node.disk().read(&file).unwrap();
    node.disk().remove(&file);
    node.start();
    assert_eq!(node.read_from(&node.log(0), Offset(0)), damaged(6, 12));
    node.stop();
    node.disk().write(&file, &backup);
    node.start();
    assert_eq!(node.contents(0), batches);
}
