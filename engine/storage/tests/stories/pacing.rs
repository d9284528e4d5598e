//! How drains, flushes and reads get done without holding up appends.

use std::time::Duration;

use futures::future::join_all;
use skidway_records::Offset;

use crate::node::{EVERYTHING, LARGE, Node, SMALL, record, seconds};

/// A node that drains only by the clock, once a minute.
fn rarely_draining(seed: u64) -> Node {
    Node::with(seed, |node| {
        node.config.journal_bytes = 16 << 20;
        node.config.checkpoint_bytes = u64::MAX;
        node.config.checkpoint_interval = seconds(60);
        node.log_config.segment_bytes = 1 << 30;
    })
}

#[test]
fn a_busy_log_leaves_little_for_the_drain_and_flushes_nothing_ahead_of_it() {
    let node = rarely_draining(1);
    let (log, store) = (node.log(0), node.store(0));
    node.produce(&log, 500, SMALL);
    node.sim.run_for(seconds(1));
    let counters = store.counters();
    let files = node.files("logs", "log").into_iter().map(|path| node.disk().read(path).unwrap());
    let stored: u64 = files.map(|it| it.iter().rposition(|&byte| byte != 0).unwrap() as u64).sum();
    assert!(counters.appended_bytes - stored <= node.config.write_behind_bytes);
    assert_eq!((counters.checkpoints, counters.flushes), (1, 0));
}

#[test]
fn a_drain_takes_one_log_at_a_time_unless_it_is_waited_for() {
    const STEP: Duration = Duration::from_millis(10);
    let time_to_drain = |is_awaited| {
        let node = rarely_draining(2);
        let (store, logs) = (node.store(0), Vec::from_iter((0..64).map(|it| node.log(it))));
        logs.iter().for_each(|log| drop(node.produce(log, 1, SMALL)));
        node.disk().set_latency(STEP..STEP + STEP / 10);
        if is_awaited {
            let store = store.clone();
            node.host(0).spawn(async move { store.close().await });
        }
        let (mut took, before) = (Duration::ZERO, store.counters().checkpoints);
        while store.counters().checkpoints == before {
            node.sim.run_for(STEP);
            took += STEP * u32::from(store.counters().segment_writes > 0);
        }
        took
    };
    let (unawaited, awaited) = (time_to_drain(false), time_to_drain(true));
    assert!(unawaited > 4 * awaited, "{unawaited:?} against {awaited:?}");
}

/// Appends 100 records that ask for no flush. At most `per_stretch` may be written and unflushed.
fn append_unflushed(node: &mut Node, size: usize, per_stretch: u64) {
    node.log_config.flush_interval = seconds(3600);
    let log = node.log(0);
    for _ in 0..100 {
        node.append(&log, &record(0, 1, size), false);
        node.sim.run_for(Duration::from_millis(50));
        assert!(log.written() - log.flushed() <= per_stretch as i64);
    }
}

#[test]
fn the_journal_is_flushed_in_short_stretches_although_nobody_asks() {
    let mut node = rarely_draining(3);
    let rounds_a_stretch = node.config.flush_ahead_bytes / 4096;
    append_unflushed(&mut node, SMALL, rounds_a_stretch);
    assert_eq!(node.log(0).written(), node.log(0).end());
    assert!(node.store(0).counters().flushes <= 100 / rounds_a_stretch + 1);
}

#[test]
fn direct_writes_are_flushed_in_short_stretches_although_nobody_asks() {
    let mut node = rarely_draining(4);
    let batches_a_stretch = node.config.flush_ahead_bytes / LARGE as u64;
    append_unflushed(&mut node, LARGE, batches_a_stretch);
    assert!(node.store(0).counters().flushes <= 20);
    let flushed = node.log(0).flushed();
    node.reboot();
    assert!(node.log(0).end() >= flushed);
}

/// How many reads the disk gets, and how long it takes, for a window of each of eight cold logs.
fn read_backlog(latency: Duration) -> (u64, Duration) {
    let mut node = rarely_draining(5);
    node.config.memory = 256 << 20;
    node.config.open_files = 256;
    node.config.read_ahead_bytes = 1 << 20;
    node.config.read_depth_bytes = 128 << 10;
    for index in 0..8 {
        node.produce(&node.log(index), 20, 50_000);
    }
    node.restart();
    let logs = Vec::from_iter((0..8).map(|it| node.log(it)));
    node.sim.run_for(seconds(1));
    node.disk().set_latency(latency..latency * 11 / 10);
    node.disk().reset_stats();
    let began = node.host(0).now();
    let reads = logs.iter().map(|log| log.read(Offset(0), EVERYTHING, 1 << 20, true));
    for read in node.wait(join_all(reads)) {
        assert_eq!(read.unwrap().end, Offset(20));
    }
    (node.disk().stats().reads, node.host(0).now() - began)
}

#[test]
fn a_quick_disk_is_given_a_backlog_two_pieces_at_a_time() {
    let latency = Duration::from_micros(100);
    let (reads, took) = read_backlog(latency);
    assert!(reads >= 8 * 10, "{reads}");
    let at_once = (latency * reads as u32).div_duration_f64(took);
    assert!((1.5..2.5).contains(&at_once), "{reads} in {took:?}");
}

#[test]
fn a_slow_disk_is_soon_given_a_backlog_in_large_pieces() {
    let latency = Duration::from_millis(20);
    let (reads, took) = read_backlog(latency);
    assert!(reads <= 8 * 3 && took <= latency * 12, "{reads} in {took:?}");
}
