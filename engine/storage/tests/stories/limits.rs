//! Memory, open files, disk space and the time that a start takes.

use skidway_records::{LeaderEpoch, Offset};
use skidway_storage::AppendError;

use crate::node::{EVERYTHING, LARGE, Node, SMALL, record, seconds};

#[test]
fn many_partitions_cost_one_checkpoint_and_stay_within_memory_and_open_files() {
    let node = Node::new(1);
    let (store, logs) = (node.store(0), Vec::from_iter((0..500).map(|index| node.log(index))));
    node.sim.run_for(seconds(1));
    assert_eq!((store.counters().checkpoints, node.files("logs", "")), (1, vec![]));
    for size in [SMALL, LARGE, SMALL] {
        for log in &logs {
            node.wait(store.wait_for_capacity());
            node.append(log, &record(0, 1, size), true);
            assert!(store.counters().memory_bytes <= node.config.memory as u64);
        }
    }
    node.sim.run_for(seconds(40));
    assert!(logs.iter().all(|log| log.flushed() == Offset(3)));
    assert!(node.disk().stats().peak_open_files <= node.config.open_files);
    let idle = store.counters();
    assert_eq!((idle.memory_bytes, idle.open_files), (0, 0));
    let padded =
        |(path, len): &(std::path::PathBuf, u64)| path.starts_with("/data/logs") && *len > 8192;
    assert!(!node.disk().files().iter().any(padded));
}

#[test]
fn a_slow_disk_holds_back_appends_but_a_slow_reader_does_not() {
    let node = Node::new(2);
    let (log, store) = (node.log(0), node.store(0));
    let mut held = Vec::new();
    for offset in 0..1000 {
        node.produce(&log, 1, LARGE);
        held.push(log.read_cached(Offset(offset), EVERYTHING, 1, true));
    }
    assert!(store.has_capacity());
    assert!(store.counters().memory_bytes <= node.config.memory as u64);

    node.disk().stall(seconds(10));
    while store.has_capacity() {
        node.append(&log, &record(0, 1, LARGE), true);
    }
    node.sim.run_for(seconds(5));
    assert!(!store.has_capacity() && store.stalled_for() >= seconds(4));
    node.wait(store.wait_for_capacity());
}

#[test]
fn a_full_disk_refuses_appends_and_loses_nothing_and_deletion_frees_it() {
    let mut node = Node::new(3);
    node.produce(&node.log(1), 100, LARGE);
    node.disk().set_capacity(Some(node.disk().used() + 50_000));
    let (log, mut batches) = (node.log(0), Vec::new());
    let refusal = loop {
        let batch = record(0, batches.len() as u8, [SMALL, LARGE][batches.len() % 2]);
        match node.try_append(&log, batch.clone()) {
            Ok(appended) => batches.push(batch.stamped(appended.base, LeaderEpoch(0))),
            Err(error) => break error,
        }
        node.within(1, || log.flushed() == log.end());
    };
    assert_eq!((refusal, node.machine.halted()), (AppendError::Full, None));

    node.wait(node.log(1).delete());
    assert!(node.within(5, || !node.store(0).is_full()));
    batches.extend(node.produce(&log, 1, LARGE));
    drop(log);
    node.reboot();
    assert_eq!(node.contents(0), batches);
}

#[test]
fn a_start_after_a_crash_reads_no_more_for_a_long_log_than_for_a_short_one() {
    let cost = |count| {
        let mut node = Node::new(4);
        // Checkpoints are spaced by their size, which hundreds of segments would double.
        node.log_config.segment_bytes = 200_000;
        node.produce(&node.log(0), count, LARGE);
        node.kill();
        node.disk().reset_stats();
        node.start();
        node.disk().stats().bytes_read
    };
    // The cost rises from one checkpoint to the next, which is about 85 records later.
    let worst = |count| cost(count).max(cost(count + 30)).max(cost(count + 60));
    let (short, long) = (worst(100), worst(1000));
    assert!(long < short + 150_000, "{short} and {long} bytes");
}
