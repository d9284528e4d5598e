//! The memory and the open files that a node's stores share.

use std::time::Duration;

use futures::future::join_all;
use skidway_host::NodeBudget;
use skidway_records::{BatchBuilder, Offset, Sequence, Timestamp};
use skidway_storage::{Compaction, Counters, StoreConfig};

use crate::node::{EVERYTHING, LARGE, Node, SMALL, producer, record, seconds};

const MEMORY: usize = 8 << 20;
const OPEN_FILES: usize = 400;
/// It goes straight to its segment.
const BATCH: usize = 40_000;

/// A node whose stores share one budget, and cache as much as they can.
fn sharing(shards: usize, configure: impl FnOnce(&mut Node)) -> (Node, NodeBudget) {
    let whole = NodeBudget::new(MEMORY, shards);
    let node = Node::with(1, |node| {
        node.shards = shards;
        node.log_config.segment_bytes = 1 << 20;
        node.config = StoreConfig {
            chunk_bytes: 128 << 10,
            checkpoint_bytes: u64::MAX,
            cache_bytes: usize::MAX,
            cache_lifetime: Duration::MAX,
            ..StoreConfig::tiny(MEMORY, OPEN_FILES)
        };
        configure(node);
        node.config = node.config.clone().shared(&whole, 1);
    });
    (node, whole)
}

fn sum(node: &Node, counter: impl Fn(Counters) -> u64) -> usize {
    (0..node.shards as i32).map(|it| counter(node.store(it).counters()) as usize).sum()
}

/// Writes `bytes` to a log at 4 MB/s, and checks that the node keeps to its memory meanwhile.
fn fill(node: &Node, whole: &NodeBudget, index: i32, bytes: usize) {
    let log = node.log(index);
    for _ in 0..bytes / BATCH {
        node.produce(&log, 1, BATCH);
        node.sim.run_for(Duration::from_millis(10));
        assert!(whole.used() <= MEMORY, "{} bytes", whole.used());
    }
}

/// How many of a log's bytes can be read without the disk.
fn cached(node: &Node, index: i32) -> usize {
    let log = node.log(index);
    let is_cached = |&at: &i64| log.read_cached(Offset(at), EVERYTHING, 1, true).unwrap().is_some();
    BATCH * (log.start().0..log.end().0).filter(is_cached).count()
}

#[test]
fn one_of_many_shards_caches_most_of_the_memory_however_long_nobody_reads() {
    for shards in [1, 8, 64] {
        let (node, whole) = sharing(shards, |_| {});
        fill(&node, &whole, 0, MEMORY * 5 / 8);
        node.sim.run_for(seconds(60));
        assert_eq!(node.contents(0).len(), MEMORY * 5 / 8 / BATCH);
        assert_eq!(sum(&node, |it| it.disk_read_bytes), 0, "{shards} shards");
    }
}

#[test]
fn a_busy_shard_pushes_out_the_oldest_batches_of_idle_ones() {
    for shards in [8, 64] {
        let (node, whole) = sharing(shards, |_| {});
        for index in 0..3 {
            fill(&node, &whole, index, MEMORY * 3 / 8);
            node.sim.run_for(seconds(2));
        }
        let held = [0, 1, 2].map(|it| cached(&node, it));
        assert!(held[0] < MEMORY / 8, "{held:?}");
        assert_eq!(held[1..], [MEMORY * 3 / 8 / BATCH * BATCH; 2]);

        fill(&node, &whole, 3, 2 * MEMORY);
        assert!(cached(&node, 3) > MEMORY * 5 / 8, "{}", cached(&node, 3));
    }
}

#[test]
fn the_cache_of_an_idle_shard_yields_to_other_parts_and_keeps_the_latest_batches() {
    let (node, whole) = sharing(8, |_| {});
    fill(&node, &whole, 0, MEMORY);
    node.sim.run_for(seconds(5));
    let requests = whole.part(MEMORY).for_thread();
    let half = requests.charge(MEMORY / 2);
    node.sim.run_for(Duration::from_millis(60));
    assert!(whole.used() <= MEMORY * 7 / 8 && cached(&node, 0) > MEMORY / 5);

    let all = requests.charge(MEMORY);
    node.produce(&node.log(0), 100, BATCH);
    node.sim.run_for(seconds(1));
    assert!((MEMORY / 32..MEMORY / 8).contains(&cached(&node, 0)), "{}", cached(&node, 0));
    drop((half, all));
    fill(&node, &whole, 0, MEMORY);
    assert!(cached(&node, 0) > MEMORY * 5 / 8);
}

#[test]
fn memory_goes_back_within_30_seconds_of_a_backlog_being_read_or_records_deleted() {
    let (node, whole) = sharing(8, |_| {});
    (0..2).for_each(|index| fill(&node, &whole, index, MEMORY));
    node.wait(node.log(0).read(Offset(0), EVERYTHING, BATCH, true)).unwrap();
    node.wait(node.log(0).advance_start(EVERYTHING));
    node.wait(node.log(1).delete());
    node.sim.run_for(seconds(30));
    assert_eq!((sum(&node, |it| it.memory_bytes), whole.used() / (64 << 10)), (0, 0));
}

#[test]
fn a_shard_keeps_the_memory_of_deleted_records_only_if_its_appends_will_soon_fill_it() {
    for (batch, is_kept) in [(BATCH, true), (1000, false)] {
        let (node, whole) = sharing(1, |_| {});
        fill(&node, &whole, 0, MEMORY * 5 / 8);
        node.wait(node.log(0).delete());
        let mut least = usize::MAX;
        for _ in 0..30 {
            node.produce(&node.log(1), 1, batch);
            node.sim.run_for(seconds(1));
            least = least.min(whole.used());
        }
        let expected = if is_kept { MEMORY / 2..MEMORY } else { 0..MEMORY / 8 };
        assert!(expected.contains(&least), "{least} bytes with batches of {batch}");
    }
}

#[test]
fn readers_of_a_backlog_on_every_shard_keep_to_a_few_buffers_and_evict_no_tail() {
    let (mut node, whole) = sharing(8, |node| node.config.read_ahead_bytes = 64 << 10);
    (0..32).for_each(|index| drop(node.produce(&node.log(index), 10, BATCH)));
    node.restart();
    fill(&node, &whole, 32, MEMORY / 2);
    node.sim.run_for(seconds(1));
    let before = whole.used();
    let read_all = async |index| {
        let (log, mut next) = (node.log(index), Offset(0));
        while next < log.end() {
            next = log.read(next, EVERYTHING, BATCH, true).await.unwrap().end;
            assert!(whole.used() < before + MEMORY / 4, "{before} and {}", whole.used());
        }
    };
    node.wait(join_all((0..32).map(read_all)));
    assert_eq!(cached(&node, 32), MEMORY / 2 / BATCH * BATCH);
}

/// Appends to a log until its store has no capacity, and gives that store's unwritten bytes.
fn saturate(node: &Node, index: i32, size: usize) -> usize {
    let (log, store) = (node.log(index), node.store(index));
    while store.has_capacity() {
        node.append(&log, &record(0, 1, size), true);
    }
    store.counters().dirty_bytes as usize
}

#[test]
fn one_shard_may_have_all_the_unwritten_bytes_and_the_others_still_append() {
    let (node, _) = sharing(64, |node| node.config.chunk_bytes = 8 << 10);
    node.disk().stall(seconds(5));
    assert!(saturate(&node, 0, LARGE) >= MEMORY * 5 / 16);
    assert!((1..64).all(|index| saturate(&node, index, LARGE) > 0));
    assert!(sum(&node, |it| it.dirty_bytes) < MEMORY / 2);
    node.wait(join_all((0..64).map(|index| node.store(index).wait_for_capacity())));
}

#[test]
fn an_idle_shard_writes_out_its_journalled_batches_when_others_need_the_memory() {
    let (node, _) = sharing(8, |node| {
        node.config.checkpoint_interval = seconds(3600);
        node.config.journal_bytes = 16 << 20;
    });
    let fill_chunks = |shard, logs| {
        (0..logs).for_each(|it| drop(node.produce(&node.log(shard + 8 * it), 1, SMALL)));
        node.sim.run_for(seconds(2));
    };
    fill_chunks(0, 300);
    assert_eq!(node.store(0).counters().dirty_bytes, 300 * 4096);
    fill_chunks(1, 30);
    assert_eq!(node.store(0).counters().dirty_bytes, 0);
}

#[test]
fn one_shard_keeps_many_files_open_and_closes_some_for_another() {
    let (node, _) = sharing(8, |_| {});
    let touch = |shard, logs| {
        (0..logs).for_each(|it| drop(node.produce(&node.log(shard + 8 * it), 1, LARGE)));
        node.sim.run_for(Duration::from_millis(600));
        node.store(shard).counters().open_files as usize
    };
    assert!(touch(0, 200) > 2 * OPEN_FILES / 8);
    assert!((1..8).all(|shard| touch(shard, 12) == 12));
    assert!(node.disk().stats().peak_open_files <= OPEN_FILES);
}

#[test]
fn one_shard_keeps_all_the_producers_that_fit_and_gives_way_to_a_busier_one() {
    const LIMIT: usize = 2400;
    let (node, whole) = sharing(8, |node| {
        (node.config.producers_in_memory, node.config.producers_per_file) = (LIMIT, 1024);
    });
    let send = |index, producers: usize| {
        let log = node.log(index);
        for id in log.end().0..log.end().0 + producers as i64 {
            let mut batch = BatchBuilder::new().producer(producer(id), Sequence(0));
            batch.push(Timestamp(0), None, None, &[]);
            node.wait(node.store(index).wait_for_capacity());
            node.append(&log, &batch.finish(), false);
            node.sim.run_for(Duration::from_millis(2));
        }
        node.sim.run_for(seconds(2));
    };
    let held = |index| node.log(index).producers().len();
    send(0, LIMIT * 9 / 10);
    assert_eq!((held(0), sum(&node, |it| it.producers_spilled)), (LIMIT * 9 / 10, 0));
    assert!(whole.used() > 256 * held(0));

    send(1, 3 * LIMIT);
    assert!(held(0) < LIMIT / 8 && held(1) > LIMIT / 3, "{} and {}", held(0), held(1));
    (2..8).for_each(|index| send(index, LIMIT / 3));
    assert!((0..8).map(held).sum::<usize>() <= LIMIT * 5 / 4);
}

#[test]
fn shards_that_compact_at_once_take_turns_with_the_memory_for_keys() {
    const RECORDS: usize = 8000;
    let (node, whole) = sharing(8, |node| {
        (node.config.compaction_bytes, node.config.cache_bytes) = (MEMORY / 8, 0);
        node.log_config.segment_bytes = 20_000;
        node.log_config.compaction = Some(Compaction::default());
    });
    let mut batch = BatchBuilder::new();
    (0..RECORDS).for_each(|it| batch.push(node.now(), Some(&(it % 50).to_be_bytes()), None, &[]));
    let (batch, logs) = (batch.finish(), Vec::from_iter((0..8).map(|it| node.log(it))));
    for log in &logs {
        node.append(log, &batch, true);
        node.produce(log, 1, SMALL);
    }
    node.sim.run_for(seconds(15));
    let (before, mut peak) = (whole.used(), 0);
    logs.iter().for_each(|log| log.set_high_watermark(log.end()));
    assert!(node.within(20, || {
        peak = peak.max(whole.used().saturating_sub(before + sum(&node, |it| it.memory_bytes)));
        (0..8).all(|it| node.store(it).counters().compactions > 0)
    }));
    assert_eq!(sum(&node, |it| it.compactions), 8);
    assert!((MEMORY / 16..MEMORY / 4).contains(&peak), "{peak} bytes");
}
