//! Snapshots, which another thread encodes and decodes while Raft goes on.

use std::cell::Cell;
use std::rc::Rc;

use skidway_sim::Tapped;

use crate::cluster::{Cluster, SECOND};

#[test]
fn changes_are_committed_while_a_snapshot_is_encoded_and_survive_it() {
    let mut cluster = Cluster::formed(1, 3);
    let leader = cluster.leader();
    cluster.nodes.values().for_each(|node| node.broker.snapshot_time.set(30 * SECOND));
    let (node, counters) = (cluster.node(leader).clone(), cluster.node(leader).control.counters());
    let jobs = node.broker.snapshot_jobs.get();
    cluster.fill(leader, 60);
    assert_eq!((node.broker.snapshot_jobs.get(), node.control.counters()), (jobs + 1, counters));

    cluster.sim.run_for(31 * SECOND);
    assert_eq!(node.control.counters().snapshots, counters.snapshots + 1);
    assert_eq!(node.control.counters().elections, counters.elections);
    (1..=3).for_each(|id| cluster.lose_power(id));
    (1..=3).for_each(|id| cluster.start(id));
    cluster.settle();
    assert!(cluster.nodes.values().all(|node| node.words().len() == 60));
}

#[test]
fn a_snapshot_that_is_slow_to_decode_is_sent_once_and_costs_no_connection() {
    let mut cluster = Cluster::formed(2, 3);
    let (leader, follower) = (cluster.leader(), cluster.follower());
    cluster.crash(follower);
    cluster.fill(leader, 100);
    cluster.start(follower);
    let node = cluster.node(follower);
    node.broker.snapshot_time.set(10 * SECOND);
    cluster.wait(2 * SECOND, || node.broker.snapshot_jobs.get() > 0);
    cluster.sim.run_for(SECOND);
    let handshakes = node.broker.handshakes.get();
    node.broker.snapshot_time.set(SECOND / 100);

    cluster.wait(10 * SECOND, || node.words().len() == 100);
    cluster.settle();
    let counters = node.control.counters();
    assert_eq!((counters.snapshots_installed, counters.elections), (1, 1));
    assert_eq!(node.broker.snapshot_jobs.get() as u64, 1 + counters.snapshots);
    assert_eq!(node.broker.handshakes.get(), handshakes);
}

#[test]
fn a_change_writes_at_most_twice_as_much_however_large_the_metadata_is() {
    let written = |metadata_bytes: usize| {
        let mut cluster = Cluster::new(3, &[]);
        cluster.start(1);
        cluster.note(1, &"#".repeat(metadata_bytes)).unwrap();
        cluster.sim.run_for(10 * SECOND);
        let bytes = Rc::new(Cell::new(0));
        let total = Rc::clone(&bytes);
        cluster.machine(1).tap(move |tapped| {
            if let Tapped::Written { bytes, .. } = tapped {
                total.update(|total| total + bytes.len());
            }
        });
        let snapshots = || cluster.node(1).control.counters().snapshots;
        let (taken, mut changes) = (snapshots(), 0);
        while snapshots() == taken {
            cluster.note(1, "#").unwrap();
            changes += 1;
        }
        cluster.sim.run_for(10 * SECOND);
        bytes.get() / changes
    };
    let (small, large) = (written(100_000), written(12 << 20));
    assert!(large <= 2 * small, "{large} bytes a change, against {small}");
}
