//! Repair between replicas of a compacted topic that have compacted to different points.

use std::collections::BTreeMap;

use skidway_records::{BatchBuilder, Offset};
use skidway_storage::{Compaction, Log, RepairBatches, RepairError, RepairSource};

use crate::node::{Node, join, map_records, seconds};

/// The logs: one has compacted and dropped the tombstone, and the other has not begun.
const AHEAD: i32 = 0;
const BEHIND: i32 = 1;

/// Two replicas with a segment for each of three rounds of keys. The first writes `deleted`, and the
/// second its tombstone. The replica that is ahead has dropped both, unless it is to do so `later`.
fn replicas(seed: u64, later: bool) -> Node {
    let mut node = Node::stopped(seed);
    node.log_config.segment_bytes = 1200;
    node.log_config.compaction =
        Some(Compaction { delete_retention: seconds(5), ..Compaction::default() });
    node.start();
    let updates = [
        ("first", Some(500)),
        ("deleted", Some(10)),
        ("second", Some(400)),
        ("third", Some(500)),
        ("deleted", None),
        ("fourth", Some(400)),
        ("last", Some(500)),
    ];
    for (key, size) in updates {
        let (mut batch, value) = (BatchBuilder::new(), size.map(|size| vec![1; size]));
        batch.push(node.now(), Some(key.as_bytes()), value.as_deref(), &[]);
        node.append(&node.log(AHEAD), &batch.finish(), true);
    }
    let (all, behind) = (join(&node.contents(AHEAD)), node.log(BEHIND));
    node.replicate(&behind, all);
    if !later {
        compact(&node, AHEAD);
    }
    node.sim.run_for(seconds(5));
    node
}

fn compact(node: &Node, index: i32) {
    node.log(index).set_high_watermark(Offset(7));
    node.sim.run_for(seconds(20));
    assert_eq!(node.log(index).purged_below(), Offset(5));
}

/// Empties the file of the segment at `base`, and keeps the replica that is behind from compacting.
fn lose_segment(node: &mut Node, index: i32, base: i64) {
    node.stop();
    let (log, name) = (format!("orders-{index}."), format!("{base:020}.log"));
    let mut files = node.files("logs", &name).into_iter();
    let file = files.find(|it| it.to_string_lossy().contains(&log));
    node.disk().shorten(file.unwrap(), 0);
    node.config.compaction_interval = seconds(3600);
    node.start();
    for index in [AHEAD, BEHIND] {
        node.log(index).set_high_watermark(Offset(7));
    }
}

async fn read_for_repair(log: &Log, from: Offset, purged_below: Offset) -> Option<RepairBatches> {
    let batches = log.read_for_repair(from, purged_below, 600).await.ok()?.concat().into();
    let purged_below = log.purged_below();
    Some(RepairBatches { batches, purged_below })
}

fn repair(node: &Node, damaged: i32, source: i32) {
    let (log, other) = (node.log(damaged), node.log(source));
    let mut source = RepairSource::new(async |from, purged_below| {
        read_for_repair(&other, from, purged_below).await
    });
    assert!(!log.damage().is_empty());
    while let Some(damage) = log.damage().first() {
        node.wait(log.repair_from(damage.start, &mut source)).unwrap();
    }
}

/// The keys that a consumer ends up with.
fn live_keys(node: &Node, index: i32) -> Vec<String> {
    let mut keys = BTreeMap::new();
    keys.extend(map_records(&node.contents(index), |record| {
        (String::from_utf8_lossy(record.key.unwrap()).into_owned(), record.value.is_some())
    }));
    keys.retain(|_, is_live| *is_live);
    keys.into_keys().collect()
}

const LIVE: [&str; 5] = ["first", "fourth", "last", "second", "third"];

#[test]
fn a_source_that_is_behind_does_not_bring_back_a_key_whose_tombstone_the_damaged_log_dropped() {
    let mut node = replicas(1, false);
    lose_segment(&mut node, AHEAD, 0);
    repair(&node, AHEAD, BEHIND);
    assert_eq!(live_keys(&node, AHEAD), LIVE);
}

#[test]
fn a_damaged_log_that_is_behind_does_not_keep_a_key_whose_tombstone_the_source_dropped() {
    let mut node = replicas(2, false);
    lose_segment(&mut node, BEHIND, 3);
    repair(&node, BEHIND, AHEAD);
    node.reboot();
    assert_eq!(live_keys(&node, BEHIND), LIVE);
    assert_eq!(node.log(BEHIND).purged_below(), Offset(5));
}

#[test]
fn a_repair_is_refused_if_tombstones_were_dropped_while_its_batches_were_on_their_way() {
    let mut node = replicas(3, true);
    lose_segment(&mut node, AHEAD, 0);
    let (log, other) = (node.log(AHEAD), node.log(BEHIND));
    let mut source = RepairSource::new(async |from, purged_below| {
        log.set_purged_below(Offset(5));
        read_for_repair(&other, from, purged_below).await
    });
    let repaired = node.wait(log.repair_from(Offset(0), &mut source));
    assert_eq!(repaired, Err(RepairError::Outdated));
    repair(&node, AHEAD, BEHIND);
    assert_eq!(live_keys(&node, AHEAD), LIVE);
}
