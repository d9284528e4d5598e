//! A disk that the store fills, and one that something else fills to its last block.

use skidway_records::CheckedBatch;
use skidway_sim::PowerLoss;
use skidway_storage::{AppendError, Log};

use crate::node::{LARGE, Node, SMALL, record, seconds};

const LOGS: i32 = 12;
const CAPACITY: u64 = 4 << 20;

fn node_with_a_reserve(seed: u64) -> Node {
    let mut node = Node::stopped(seed);
    node.config.reserve_bytes = 1 << 20;
    // So that nothing leaves the journal merely because time passes.
    node.config.checkpoint_interval = seconds(3600);
    node.log_config.segment_bytes = 1 << 30;
    node.disk().set_capacity(Some(CAPACITY));
    if seed % 3 == 2 {
        node.disk().refuse_to_allocate();
    }
    node.start();
    node
}

fn try_append(node: &Node, log: &Log, size: usize) -> Result<(), AppendError> {
    node.try_append(log, record(node.now().0, 1, size)).map(drop)
}

/// Leaves every log with records that only the journal holds.
fn fill_the_journal(node: &Node) -> Vec<Vec<CheckedBatch>> {
    let written = (0..LOGS).map(|index| node.produce(&node.log(index), 1, SMALL)).collect();
    node.sim.run_for(seconds(1));
    assert!(node.segments().is_empty());
    written
}

fn all_contents(node: &Node) -> Vec<Vec<CheckedBatch>> {
    (0..LOGS).map(|it| node.contents(it)).collect()
}

fn take_the_last_block(node: &Node) {
    node.disk().set_capacity(Some(node.disk().used()));
}

#[test]
fn producers_stop_at_the_reserve_however_fast_they_are_and_only_internal_logs_go_on() {
    let mut node = node_with_a_reserve(1);
    let logs = Vec::from_iter((0..LOGS).map(|index| node.log(index)));
    for log in logs.iter().cycle() {
        if try_append(&node, log, LARGE) == Err(AppendError::Full) {
            break;
        }
        node.wait(log.flush());
    }
    let free = CAPACITY - node.disk().used();
    assert!((CAPACITY / 40..CAPACITY / 10).contains(&free), "{free}");
    node.log_config.may_use_reserve = true;
    node.produce(&node.log(LOGS), 3, SMALL);
}

#[test]
fn a_disk_that_states_no_size_is_full_only_while_it_refuses_writes() {
    let mut node = node_with_a_reserve(1);
    node.disk().hide_size();
    let written = fill_the_journal(&node);
    assert!(!node.store(0).is_full());
    while try_append(&node, &node.log(LOGS), LARGE).is_ok() {
        node.sim.run_for(seconds(1) / 100);
    }
    assert!(node.disk().used() > CAPACITY / 2);
    node.disk().set_capacity(None);
    assert!(node.within(5, || !node.store(0).is_full()));
    node.produce(&node.log(LOGS), 1, SMALL);
    node.reboot();
    assert_eq!(all_contents(&node), written);
}

#[test]
fn a_node_starts_on_a_disk_with_no_free_block() {
    for seed in 0..20 {
        let mut node = node_with_a_reserve(seed);
        let written = fill_the_journal(&node);
        for _ in 0..2 {
            match seed % 2 {
                0 => node.kill(),
                _ => node.lose_power(PowerLoss::LoseAll),
            }
            take_the_last_block(&node);
            node.start();
            assert_eq!(all_contents(&node), written);
        }
        node.sim.run_for(seconds(1));
        assert_eq!(try_append(&node, &node.log(0), SMALL), Err(AppendError::Full));
        node.disk().set_capacity(Some(CAPACITY));
        assert!(node.within(5, || !node.store(0).is_full()));
        node.produce(&node.log(0), 1, SMALL);
    }
}

#[test]
fn retention_frees_a_disk_with_no_free_block() {
    for seed in 0..20 {
        let mut node = node_with_a_reserve(seed);
        node.produce(&node.log(LOGS), 300, LARGE);
        (0..LOGS).for_each(|index| drop(node.produce(&node.log(index), 1, SMALL)));
        node.sim.run_for(seconds(1));
        take_the_last_block(&node);
        while try_append(&node, &node.log(LOGS), LARGE).is_ok() {
            node.sim.run_for(seconds(1) / 100);
        }

        node.log_config.retention = Some(seconds(1));
        let log = node.log(LOGS);
        node.wait(log.flush());
        log.set_high_watermark(log.end());
        let is_freed = || node.store(0).counters().segments_removed > 0 && !node.store(0).is_full();
        assert!(node.within(30, is_freed), "seed {seed}");
        assert_eq!(node.contents(0).len(), 1);
    }
}
