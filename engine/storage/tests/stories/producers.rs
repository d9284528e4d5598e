//! Producers beyond those that fit in memory.

use std::cell::RefCell;
use std::rc::Rc;

use skidway_records::{
    BatchBuilder, LeaderEpoch, Offset, ProducerId, Sequence, Timestamp, ValidBatch,
};
use skidway_storage::{AppendError, Compaction, Log};

use crate::node::{Node, at_times, join, producer, reset_to_leader, seconds};

const PRODUCERS: i64 = 100;

pub(crate) fn batch(id: i64, sequence: i32) -> ValidBatch {
    let mut batch = BatchBuilder::new().producer(producer(id), Sequence(sequence));
    batch.push(Timestamp(1), Some(b"key"), Some(b"paid"), &[]);
    ValidBatch::trusted(batch.finish())
}

fn send(node: &Node, log: &Log, id: i64, sequence: i32) -> Result<Offset, AppendError> {
    node.wait(log.look_up(ProducerId(id)));
    let appended = log.append(&batch(id, sequence), LeaderEpoch(0), node.now(), true)?;
    node.wait(log.flush());
    Ok(appended.base)
}

/// Producer `2 * n` writes offset `n`, whether for the first time or as a retry.
#[track_caller]
fn send_from_all(node: &Node, index: i32) {
    for n in 0..PRODUCERS {
        assert_eq!(send(node, &node.log(index), 2 * n, 0), Ok(Offset(n)));
    }
}

fn spill_files(node: &Node) -> Vec<std::path::PathBuf> {
    node.files("logs", ".producers")
}

/// Flips a bit in the first file whose name ends in `suffix`, and empties the others. Gives them all.
fn restart_with_damaged(node: &mut Node, suffix: &str) -> Vec<std::path::PathBuf> {
    node.stop();
    let files = node.files("logs", suffix);
    node.disk().flip_bit(&files[0], 8 * 40);
    files[1..].iter().for_each(|file| node.disk().shorten(file, 0));
    node.start();
    files
}

#[test]
fn producers_stay_within_their_memory_and_are_remembered_until_they_expire() {
    let mut node = Node::with(1, |node| node.config.producer_expiry = seconds(600));
    for _ in 0..3 {
        send_from_all(&node, 0);
        node.sim.run_for(seconds(10));
        assert!(node.log(0).producers().len() <= node.config.producers_in_memory);
        // Each is at least half full, and has two copies.
        let most_files = 4 * PRODUCERS as usize / node.config.producers_per_file;
        assert!((1..=most_files).contains(&spill_files(&node).len()));
        node.reboot();
    }
    drop(node.log(0));
    node.sim.run_for(seconds(620));
    assert_eq!((node.log(0).producers(), spill_files(&node)), (vec![], vec![]));
}

#[test]
fn a_loss_of_power_at_any_point_forgets_no_producer() {
    for seed in 0..30 {
        let mut node = Node::new(seed);
        for n in 0..20 + 2 * seed as i64 {
            send(&node, &node.log(0), 2 * n, 0).unwrap();
        }
        node.sim.run_for(seconds(1) / 5000 * (seed as u32 % 10));
        node.reboot();
        send_from_all(&node, 0);
        assert_eq!(node.log(0).end(), Offset(PRODUCERS), "seed {seed}");
    }
}

#[test]
fn the_batches_of_a_producer_that_is_being_looked_up_keep_their_order() {
    let node = Node::new(2);
    send_from_all(&node, 0);
    let (log, now, bases) = (node.log(0), node.now(), Rc::new(RefCell::new(Vec::new())));
    // The first is known, and the second is new but has an id among those on disk.
    for (id, sequence) in [(2, 1), (3, 0), (2, 2), (3, 1)] {
        let (batch, id) = (batch(id, sequence), ProducerId(id));
        let refused = log.append(&batch, LeaderEpoch(0), now, true);
        assert_eq!(refused, Err(AppendError::NeedsLookup(id)));
        let (later, bases) = (Rc::clone(&log), Rc::clone(&bases));
        log.after_lookup(id, 100, move || {
            let appended = later.append(&batch, LeaderEpoch(0), now, true).unwrap();
            bases.borrow_mut().push((id.0, sequence, appended.base.0));
        });
    }
    node.sim.run_for(seconds(1));
    assert_eq!(*bases.borrow(), [(2, 1, 100), (2, 2, 101), (3, 0, 102), (3, 1, 103)]);
}

#[test]
fn a_spilled_batch_that_is_truncated_can_be_sent_again() {
    let mut node = Node::new(3);
    send_from_all(&node, 0);
    node.wait(node.log(0).truncate(Offset(10)));
    node.reboot();
    send_from_all(&node, 0);
    assert_eq!(node.log(0).end(), Offset(PRODUCERS));
}

#[test]
fn a_file_that_has_lost_both_copies_is_made_again_from_the_log() {
    let mut node = Node::new(4);
    send_from_all(&node, 0);
    let files = restart_with_damaged(&mut node, ".producers");
    send_from_all(&node, 0);
    node.sim.run_for(seconds(10));
    assert!(spill_files(&node).iter().all(|file| !files.contains(file)));
}

#[test]
fn compaction_leaves_a_new_replica_the_last_batch_of_a_spilled_producer() {
    let node = Node::compacting(5, Compaction::default());
    send_from_all(&node, 0);
    node.log(0).set_high_watermark(Offset(PRODUCERS));
    node.sim.run_for(seconds(10));
    assert!(node.store(0).counters().compacted_bytes > 0);
    node.replicate(&node.log(1), join(&node.contents(0)));
    send_from_all(&node, 1);
    assert_eq!(node.log(1).end(), Offset(PRODUCERS));
}

/// A log whose many producers are on disk, and whose batches are all deleted.
fn producers_without_batches(seed: u64) -> Node {
    let node = Node::new(seed);
    send_from_all(&node, 0);
    node.wait(node.log(0).advance_start(Offset(PRODUCERS)));
    node.sim.run_for(seconds(10));
    node
}

#[test]
fn a_damaged_file_forgets_no_producer_whose_batches_are_deleted() {
    for copy in [".a.producers", ".b.producers"] {
        let mut node = producers_without_batches(6);
        restart_with_damaged(&mut node, copy);
        send_from_all(&node, 0);
        assert_eq!(node.log(0).end(), Offset(PRODUCERS));
    }
}

#[test]
fn a_replica_that_starts_afresh_is_told_of_every_producer_in_small_pages() {
    let mut node = producers_without_batches(7);
    let (leader, follower) = (node.log(0), node.log(1));
    let pages = node.wait(reset_to_leader(&leader, &follower));
    let most = 2 * node.config.producers_in_memory + node.config.producers_per_file;
    assert!(pages.iter().all(|&size| size < 62 * most), "{pages:?}");
    assert!(follower.producers().len() <= most);
    // A follower at version 1 of the peer protocol must get them all at once.
    let whole = leader.producer_page(leader.first_producer_page(), Some(PRODUCERS as usize + 1));
    let whole = node.wait(whole).unwrap();
    assert!(whole.next.is_none() && whole.body.len() > 58 * PRODUCERS as usize);
    drop((leader, follower));
    node.reboot();
    send_from_all(&node, 1);
    assert_eq!(node.log(1).end(), Offset(PRODUCERS));
}

#[test]
fn a_replica_that_starts_afresh_lists_a_producer_whose_transaction_is_open() {
    let node = Node::new(9);
    let (leader, follower) = (node.log(0), node.log(1));
    send_from_all(&node, 0);
    let id = ProducerId(1);
    let open = at_times([1]).producer(producer(id.0), Sequence(0)).transactional();
    node.wait(leader.look_up(id));
    node.try_append(&leader, open.finish()).unwrap();
    node.wait(leader.advance_start(leader.end()));
    node.wait(reset_to_leader(&leader, &follower));
    assert_eq!(follower.producer(id), Some(leader.producer(id).unwrap()));
}

#[test]
fn producers_that_are_spilled_between_two_pages_are_not_missed() {
    for seed in 0..10 {
        let node = producers_without_batches(seed);
        let (leader, follower) = (node.log(0), node.log(1));
        let look_up_all = async {
            for n in (0..PRODUCERS).rev() {
                leader.look_up(ProducerId(2 * n)).await;
                let new_id = ProducerId(2 * ((37 * n + seed as i64) % PRODUCERS) + 1);
                while leader.needs_lookup(new_id) {
                    leader.look_up(new_id).await;
                }
                leader.append(&batch(new_id.0, 0), LeaderEpoch(0), node.now(), true).unwrap();
            }
        };
        node.wait(futures::future::join(reset_to_leader(&leader, &follower), look_up_all));
        send_from_all(&node, 1);
        assert_eq!(follower.end(), Offset(PRODUCERS), "seed {seed}");
    }
}

#[test]
fn a_transfer_that_is_given_up_leaves_no_file() {
    for loses_power in [false, true] {
        let mut node = producers_without_batches(8);
        let (leader, follower) = (node.log(0), node.log(1));
        let (before, cursor) = (spill_files(&node), leader.first_producer_page());
        let page = node.wait(leader.producer_page(cursor, None)).unwrap();
        let stage =
            |staged| node.wait(follower.stage_producers(staged, cursor.start, page.body.clone()));
        let staged = stage(<_>::default()).unwrap();
        assert!(spill_files(&node).len() > before.len());
        assert!(stage(staged).is_none(), "the same page came twice");
        drop((leader, follower));
        if loses_power {
            node.reboot();
        }
        node.sim.run_for(seconds(10));
        assert_eq!(spill_files(&node), before);
    }
}
