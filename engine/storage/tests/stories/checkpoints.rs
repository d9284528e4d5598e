//! A checkpoint costs what has changed, and a crash or a flipped bit still loses nothing.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use skidway_records::{LeaderEpoch, Offset};
use skidway_sim::{PowerLoss, Tapped};
use skidway_storage::{DataDirs, DirReplicas, LocationChange, ReplicaLocations};

use crate::node::{LARGE, Node, SMALL, partition, seconds};

fn with_idle_logs(seed: u64, count: i32) -> Node {
    let node = Node::new(seed);
    (0..count).for_each(|index| drop(node.log(index)));
    node.sim.run_for(seconds(1));
    node
}

/// Counts the bytes that are written from now on to the files whose paths start with `prefix`.
fn count_writes(node: &Node, prefix: &'static str) -> Rc<Cell<usize>> {
    let total = Rc::new(Cell::new(0));
    let shared = Rc::clone(&total);
    node.machine.tap(move |tapped| {
        if let Tapped::Written { path, bytes, .. } = tapped
            && path.to_string_lossy().starts_with(prefix)
        {
            shared.update(|sum| sum + bytes.len());
        }
    });
    total
}

fn file_len(node: &Node) -> usize {
    node.disk().read("/data/checkpoints/0.a").unwrap().len()
}

#[test]
fn a_new_log_an_epoch_a_drain_and_a_deletion_write_no_more_beside_many_logs_than_beside_few() {
    let cost = |count| {
        // Logs that are added make nothing obsolete, so no full write is owed for them.
        let node = with_idle_logs(1, 1);
        (1..count).for_each(|index| drop(node.log(index)));
        node.sim.run_for(seconds(1));
        let written = count_writes(&node, "/data/checkpoints");
        for index in count..count + 5 {
            let log = node.log(index);
            node.produce(&log, 1, SMALL);
            log.begin_epoch(LeaderEpoch(1));
            node.sim.run_for(node.config.checkpoint_interval * 2);
            node.wait(log.delete());
        }
        written.get()
    };
    let (few, many) = (cost(100), cost(3000));
    assert!(many <= 2 * few, "{few} and {many} bytes");
}

#[test]
fn a_checkpoint_does_not_grow_with_the_changes_that_it_has_seen() {
    let node = with_idle_logs(2, 50);
    let at_first = file_len(&node);
    (0..300).for_each(|_| node.wait(node.log(50).delete()));
    (0..300).for_each(|_| node.wait(node.log(0).advance_start(Offset(0))));
    assert!(file_len(&node) <= 3 * at_first, "{at_first} and {}", file_len(&node));
}

#[test]
fn a_crash_at_any_step_of_a_checkpoint_keeps_all_that_was_committed() {
    const LOGS: i32 = 40;
    for steps in 0.. {
        let mut node = with_idle_logs(steps, LOGS);
        let logs = Vec::from_iter((0..LOGS).map(|index| node.log(index)));
        let committed = Rc::new(Cell::new(0));
        let shared = committed.clone();
        // Half of the logs change each time, so the checkpoint is appended to and then rewritten.
        node.host(0).spawn(async move {
            for epoch in 1..=5 {
                logs.iter().step_by(2).for_each(|log| log.begin_epoch(LeaderEpoch(epoch)));
                logs[0].advance_start(Offset(0)).await;
                shared.set(epoch);
            }
        });
        (0..steps).for_each(|_| _ = node.sim.step());
        node.lose_power([PowerLoss::Tear, PowerLoss::Reorder][steps as usize % 2]);
        node.start();
        assert_eq!(node.directory().partitions().len(), LOGS as usize);
        for index in (0..LOGS).step_by(2) {
            let epoch = node.log(index).last_epoch().unwrap_or_default().0;
            assert!((0..=1).contains(&(epoch - committed.get())), "after {steps} steps");
        }
        if committed.get() == 5 {
            break;
        }
    }
}

#[test]
fn a_flip_in_what_was_appended_to_either_copy_loses_nothing() {
    for copy in ["/data/checkpoints/0.a", "/data/checkpoints/0.b"] {
        let mut node = with_idle_logs(3, 50);
        node.log(7).begin_epoch(LeaderEpoch(4));
        let batches = node.produce(&node.log(7), 1, SMALL);
        node.lose_power(PowerLoss::LoseAll);
        let last = node.disk().read(copy).unwrap().iter().rposition(|&byte| byte != 0).unwrap();
        node.disk().flip_bit(copy, 8 * last as u64);
        node.start();
        assert_eq!((node.directory().lost(), node.contents(7)), (vec![], batches));
    }
}

#[test]
fn a_checkpoint_that_cannot_grow_is_rewritten_in_place() {
    let node = with_idle_logs(4, 50);
    node.produce(&node.log(0), 1, LARGE);
    node.sim.run_for(seconds(10));
    node.disk().set_capacity(Some(node.disk().used()));
    (0..100).for_each(|_| node.wait(node.log(0).advance_start(Offset(0))));
    assert!(!node.store(0).is_full());
}

#[test]
fn a_change_to_the_replica_locations_is_appended_and_read_back() {
    let node = Node::stopped(5);
    let (host, paths) = (node.machine.host(), ["/data", "/second"].map(PathBuf::from));
    let open = || node.wait(DataDirs::open(&host, &paths, 1)).unwrap();
    let dirs = open();
    let id = dirs.opened()[1].id();
    let holding = |indexes: std::ops::Range<i32>| {
        let partitions = indexes.map(partition).collect();
        let directories = [(id, DirReplicas { has_failed: false, partitions })].into();
        ReplicaLocations { directories, ..ReplicaLocations::default() }
    };
    node.wait(dirs.update_replica_locations(&host, &[], || holding(0..5000)));
    let written = count_writes(&node, "/data/roster");
    let changes = [(0, None), (5000, Some(id))]
        .map(|(index, directory)| LocationChange::Directory(partition(index), directory));
    node.wait(dirs.update_replica_locations(&host, &changes, || holding(1..5001)));
    assert!((1..=2 * 3 * 4096).contains(&written.get()));
    drop(dirs);
    assert_eq!(open().replica_locations(), &holding(1..5001));
}
