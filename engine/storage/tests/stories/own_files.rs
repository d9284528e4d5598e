//! The journals and the spare files fit the volume, however many shards there are.

use std::time::Duration;

use skidway_storage::{AppendError, StoreConfig};

use crate::node::{Node, SMALL, record, seconds};

const MIB: u64 = 1 << 20;

/// A node with the product's sizes.
fn on_volume(shards: usize, capacity: u64) -> Node {
    Node::with(1, |node| {
        (node.shards, node.config) = (shards, StoreConfig::new(1 << 30, 1024));
        node.log_config.segment_bytes = 1 << 30;
        node.disk().set_capacity(Some(capacity));
    })
}

fn bytes_in(node: &Node, prefix: &str) -> u64 {
    let files = node.disk().files().into_iter();
    files.filter(|(path, _)| path.to_string_lossy().starts_with(prefix)).map(|(_, len)| len).sum()
}

fn own_bytes(node: &Node) -> u64 {
    bytes_in(node, "/data/journal") + bytes_in(node, "/data/spare")
}

/// Appends `size` bytes to each of `logs` at once, and waits for the disk.
fn append_to_all(node: &Node, logs: i32, size: usize) -> Result<(), AppendError> {
    let batch = record(node.now().0, 1, size);
    for index in 0..logs {
        node.wait(node.store(index).wait_for_capacity());
        node.try_append(&node.log(index), batch.clone())?;
    }
    (0..logs).for_each(|index| node.wait(node.log(index).flush()));
    Ok(())
}

#[test]
fn sixty_four_shards_keep_an_eighth_of_a_small_volume_at_most_and_start_again_when_it_is_full() {
    let mut node = on_volume(64, 128 * MIB);
    for _ in 0..3 {
        append_to_all(&node, 64, SMALL).unwrap();
        node.sim.run_for(seconds(1));
    }
    assert!(own_bytes(&node) <= 16 * MIB, "{}", own_bytes(&node));
    node.kill();
    node.disk().set_capacity(Some(node.disk().used()));
    node.start();
    assert!((0..64).all(|index| node.contents(index).len() == 3));
}

#[test]
fn busy_shards_fill_most_of_a_volume_before_one_is_refused_and_leave_its_reserve() {
    const CAPACITY: u64 = 128 * MIB;
    let (node, mut sizes) = (on_volume(64, CAPACITY), [20_000, 20_000, 100_000].iter().cycle());
    while append_to_all(&node, 64, *sizes.next().unwrap()).is_ok() {
        assert!(bytes_in(&node, "/data/journal") <= CAPACITY / 7);
    }
    let stored: u64 = (0..64).map(|index| node.log(index).size()).sum();
    assert!(stored > CAPACITY / 2, "{stored}");
    node.sim.run_for(seconds(2));
    assert!(CAPACITY - node.disk().used() > CAPACITY / 40);
}

#[test]
fn one_busy_shard_among_many_may_have_as_much_unwritten_as_an_only_shard() {
    let unwritten = |shards| {
        let node = on_volume(shards, 128 * MIB);
        append_to_all(&node, shards as i32, SMALL).unwrap();
        node.sim.run_for(seconds(5));
        append_to_all(&node, 1, SMALL).unwrap();
        node.sim.run_for(Duration::from_millis(10));
        node.disk().stall(seconds(10));
        let (log, batch) = (node.log(0), record(0, 1, 500_000));
        while node.store(0).has_capacity() {
            node.append(&log, &batch, true);
        }
        log.size()
    };
    let (alone, among_many) = (unwritten(1), unwritten(64));
    assert!(among_many >= alone * 9 / 10, "{alone} and {among_many}");
}

#[test]
fn the_files_of_a_busy_shard_shrink_when_it_is_idle_and_grow_again() {
    let mut node = on_volume(4, 256 * MIB);
    append_to_all(&node, 4, SMALL).unwrap();
    node.sim.run_for(seconds(1));
    let (idle, log) = (own_bytes(&node), node.log(0));
    let mut batches = node.contents(0);
    for _ in 0..2 {
        batches.extend(node.produce(&log, 200, 20_000));
        assert!(own_bytes(&node) > 2 * idle);
        node.sim.run_for(seconds(130));
        assert!(own_bytes(&node) <= idle, "{idle} and {}", own_bytes(&node));
    }
    batches.extend(node.produce(&log, 1, SMALL));
    node.reboot();
    assert!(node.contents(0) == batches && node.directory().lost().is_empty());
}
