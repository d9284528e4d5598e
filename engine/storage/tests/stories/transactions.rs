//! A reader of committed data gets what transactions committed, and nothing else.

mod model;

use skidway_records::{
    BatchBuilder, Batches, CheckedBatch, Codecs, Marker, Offset, Outcome, ProducerId, Sequence,
};
use skidway_storage::{AppendError, Compaction, Log, ReadError};

use self::Outcome::{Abort, Commit};
use crate::compaction::eager;
use crate::node::{Node, join, producer, reset_to_leader, seconds};

/// Appends one record for `key`, in the transaction of producer `id` if there is one.
fn write(node: &Node, id: Option<i64>, key: u8) -> CheckedBatch {
    let (log, mut batch) = (node.log(0), BatchBuilder::new());
    if let Some(id) = id {
        let last = log.producer(ProducerId(id)).and_then(|it| it.last_sequence);
        // After a truncation the sequence may be unknown; the broker's own batches have none.
        let next = last.map_or(-1, |last| last.0 + 1);
        let next = if log.knows_producer(ProducerId(id)) { next } else { 0 };
        batch = batch.producer(producer(id), Sequence(next)).transactional();
    }
    batch.push(node.now(), Some(&[key]), Some(&[key; 50]), &[]);
    node.append(&log, &batch.finish(), false)
}

fn end(node: &Node, id: i64, outcome: Outcome) -> CheckedBatch {
    let marker = Marker { outcome, coordinator_epoch: 0 };
    node.append(&node.log(0), &marker.to_batch(producer(id), node.now()), false)
}

fn replicate(node: &Node) {
    let log = node.log(0);
    node.wait(log.flush());
    log.set_high_watermark(log.end());
}

/// The offset and key of each record that a consumer would return, filtering as Kafka's does.
fn consume(
    node: &Node,
    log: &Log,
    mut from: Offset,
    max_bytes: usize,
) -> Result<Vec<(i64, u8)>, ReadError> {
    let (mut records, mut codecs) = (Vec::new(), Codecs::default());
    while from < log.last_stable_offset() {
        let (read, mut aborted) = node.wait(log.read_committed(from, max_bytes, true))?;
        let mut skipped = Vec::new();
        for batch in read.slices.into_iter().flat_map(Batches::new) {
            let batch = batch.unwrap();
            let (header, id) = (batch.header(), batch.header().producer().map(|it| it.id));
            let begun = aborted.extract_if(.., |it| it.first <= header.last_offset());
            skipped.extend(begun.map(|it| Some(it.producer)));
            for record in batch.records(&mut codecs).unwrap().map(Result::unwrap) {
                if !header.is_control() && !skipped.contains(&id) {
                    records.push((record.offset.0, record.key.unwrap()[0]));
                } else if header.is_control() && Marker::parse(&record).unwrap().outcome == Abort {
                    skipped.retain(|&other| other != id);
                }
            }
        }
        from = read.end;
    }
    Ok(records)
}

fn visible_keys(node: &Node) -> Vec<u8> {
    let log = node.log(0);
    let records = consume(node, &log, log.start(), 1 << 20).unwrap();
    records.into_iter().map(|(_, key)| key).collect()
}

#[test]
fn a_transaction_is_decided_only_once_its_marker_is_committed() {
    let node = Node::new(1);
    let log = node.log(0);
    write(&node, None, 1);
    write(&node, Some(7), 2);
    write(&node, None, 3);
    replicate(&node);
    end(&node, 7, Commit);
    assert_eq!(log.last_stable_offset(), Offset(1));

    node.wait(log.truncate(Offset(3)));
    assert_eq!(log.open_transaction(ProducerId(7)).unwrap().first, Offset(1));
    end(&node, 7, Abort);
    replicate(&node);
    assert_eq!(visible_keys(&node), [1, 3]);
}

#[test]
fn a_transactional_batch_is_flushed_at_once_and_counts_as_written_only_then() {
    for seed in 0..20 {
        let node = Node::new(seed);
        let log = node.log(0);
        write(&node, None, 1);
        node.sim.step();
        write(&node, Some(7), 2);
        let began = node.sim.elapsed();
        assert!(node.within(1, || log.written() == log.end()));
        assert_eq!(log.flushed(), log.end());
        assert!(node.sim.elapsed() - began < node.log_config.flush_interval / 2);
    }
}

#[test]
fn a_producer_with_an_open_transaction_neither_expires_nor_writes_outside_it() {
    let node = Node::with(1, |node| node.config.producer_expiry = seconds(5));
    let log = node.log(0);
    write(&node, Some(7), 1);
    node.sim.run_for(seconds(10));
    let mut plain = BatchBuilder::new().producer(producer(7), Sequence(1));
    plain.push(node.now(), None, None, &[]);
    assert_eq!(node.try_append(&log, plain.finish()), Err(AppendError::InsideTransaction));
    assert_eq!(log.producers().len(), 1);
    end(&node, 7, Commit);
    node.sim.run_for(seconds(10));
    assert_eq!(log.producers(), []);
}

#[test]
fn a_replica_that_starts_afresh_learns_of_a_transaction_open_before_the_start() {
    let node = Node::new(1);
    let (leader, follower) = (node.log(0), node.log(1));
    write(&node, Some(7), 1);
    replicate(&node);
    node.wait(leader.advance_start(Offset(1)));
    node.wait(reset_to_leader(&leader, &follower));
    node.replicate(&follower, join(&[write(&node, None, 2)]));
    follower.set_high_watermark(Offset(2));
    assert_eq!(follower.last_stable_offset(), Offset(1));
}

#[test]
fn aborted_transactions_leave_the_checkpoint_and_their_files_go_with_the_records() {
    let mut node = Node::stopped(1);
    (node.config.aborts_per_file, node.log_config.segment_bytes) = (256, 1 << 20);
    node.start();
    for round in 0..2000 {
        write(&node, Some(7), 1);
        end(&node, 7, Abort);
        if round % 50 == 0 {
            replicate(&node);
        }
    }
    write(&node, None, 2);
    replicate(&node);
    node.sim.run_for(seconds(5));
    node.restart();
    let checkpoint = node.disk().read(&node.files("checkpoints", "base.a")[0]).unwrap();
    assert_eq!(checkpoint.len(), 4096, "2,000 of them would take 48 KB");
    assert_eq!(visible_keys(&node), [2]);
    assert_eq!(node.store(0).counters().rereads, 0);

    let (log, files) = (node.log(0), node.files("logs", ".txn"));
    node.disk().flip_bit(&files[1], 300);
    node.sim.run_for(seconds(5));
    assert_eq!(visible_keys(&node), [2]);
    assert_eq!(node.store(0).counters().rereads, 1);

    node.wait(log.advance_start(log.end()));
    node.sim.run_for(seconds(5));
    assert!(node.files("logs", ".txn").is_empty());
}

#[test]
fn a_marker_lost_to_damage_holds_readers_back_until_it_is_repaired() {
    let mut node = Node::stopped(1);
    (node.config.checkpoint_interval, node.config.direct_bytes) = (seconds(1000), 1);
    node.start();
    let all = [
        write(&node, None, 1),
        write(&node, Some(7), 2),
        end(&node, 7, Abort),
        write(&node, Some(7), 3),
        end(&node, 7, Commit),
    ];
    replicate(&node);
    node.sim.run_for(seconds(2));
    node.kill();
    let in_marker = join(&all[..3]).len() as u64 - 2;
    node.disk().flip_bit(&node.segments()[0], 8 * in_marker);
    node.start();
    replicate(&node);
    assert_eq!(visible_keys(&node), [1]);

    node.reboot();
    node.wait(node.log(0).repair(join(&all[2..]))).unwrap();
    replicate(&node);
    node.sim.run_for(seconds(1));
    assert_eq!(visible_keys(&node), [1, 3]);
}

fn compacting(seed: u64, delete_retention: u64) -> Node {
    Node::compacting(seed, Compaction { delete_retention: seconds(delete_retention), ..eager() })
}

#[test]
fn compaction_waits_for_a_transaction_then_removes_aborted_records_and_later_their_marker() {
    let node = compacting(1, 60);
    let stored = || {
        let batches = node.contents(0).into_iter().map(|batch| *batch.header());
        let kept = batches.filter(|header| header.count() > 0);
        Vec::from_iter(kept.map(|header| header.base_offset().0))
    };
    write(&node, Some(7), 1);
    end(&node, 7, Commit);
    write(&node, Some(7), 1);
    replicate(&node);
    node.sim.run_for(seconds(10));
    assert_eq!(stored(), [0, 1, 2]);

    end(&node, 7, Abort);
    write(&node, Some(7), 2);
    end(&node, 7, Commit);
    replicate(&node);
    node.sim.run_for(seconds(30));
    assert_eq!(stored(), [0, 1, 3, 4, 5]);
    node.sim.run_for(seconds(60));
    assert_eq!(stored(), [0, 1, 4, 5]);
    assert_eq!(node.log(0).purged_below(), Offset(4));
    assert_eq!(visible_keys(&node), [1, 2]);
}

#[test]
fn a_compacted_log_sends_no_aborted_record_for_a_repair() {
    let node = compacting(1, 60);
    write(&node, Some(7), 1);
    write(&node, Some(8), 2);
    end(&node, 7, Abort);
    end(&node, 8, Commit);
    replicate(&node);
    let batches = node.wait(node.log(0).read_for_repair(Offset(0), Offset(0), 1 << 20)).unwrap();
    let counts = batches.into_iter().flat_map(Batches::new).map(|it| it.unwrap().header().count());
    assert_eq!(Vec::from_iter(counts), [0, 1, 1, 1]);
}

#[test]
fn a_log_sends_nothing_for_a_repair_if_it_lacks_an_outcome_that_the_other_may_have_forgotten() {
    let node = compacting(1, 60);
    write(&node, Some(7), 1);
    replicate(&node);
    let log = node.log(0);
    let read_for_repair =
        |purged_below| node.wait(log.read_for_repair(Offset(0), purged_below, 1 << 20));
    assert_eq!(read_for_repair(Offset(0)).unwrap().len(), 1);
    assert_eq!(read_for_repair(Offset(2)).unwrap().len(), 0);
}

#[test]
fn an_empty_replica_forgets_a_transaction_whose_marker_its_leader_has_dropped() {
    let node = Node::new(1);
    let log = node.log(0);
    write(&node, Some(7), 1);
    replicate(&node);
    node.wait(log.advance_start(Offset(1)));
    log.set_purged_below(Offset(1));
    assert!(log.open_transaction(ProducerId(7)).is_some());
    log.set_purged_below(Offset(2));
    write(&node, None, 2);
    replicate(&node);
    assert_eq!(log.last_stable_offset(), Offset(2));
}
