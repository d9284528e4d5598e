//! The memory that the kernel counts for a node whose cache is full.

use anyhow::ensure;
use skidway_test_kit::client::{Topic, batch_of};
use skidway_test_kit::{Node, eventually};

const MEMORY_MIB: usize = 256;

fn resident_mib(node: &Node) -> usize {
    node.counter("process_resident_memory_bytes") as usize >> 20
}

fn stays_within_its_memory_and_gives_it_back(shards: usize) {
    let node = Node::isolated().with("--memory", format!("{MEMORY_MIB}MiB"));
    let node = node.with("--shards", shards).started();
    let mut client = node.create_topic(3, &[("write.caching", "true")]);
    let (idle, batch) = (resident_mib(&node), batch_of(&vec![7; 1_000_000]).finish());
    for partition in 0..3 {
        (0..MEMORY_MIB * 5 / 8).for_each(|_| _ = client.produce(partition, &batch));
    }
    for offset in 0..20 {
        assert!(!client.fetch(0, offset).unwrap().records.unwrap().is_empty());
    }
    let (peak, cached) = (node.peak_memory(), node.counter("skidway_log_memory_bytes") >> 20);
    eprintln!("{shards} shards: {idle} MiB idle, {peak} at the peak, {cached} cached");
    assert!(cached as usize > MEMORY_MIB * 5 / 8, "{cached} MiB are cached");
    assert!(peak <= MEMORY_MIB / 4 * 5 + 2 * shards, "it took {peak} MiB");

    node.client().admin.delete(&Topic::new("orders", 3, 1)).unwrap();
    eventually(|| {
        let resident = resident_mib(&node);
        ensure!(resident < idle + MEMORY_MIB / 16, "{resident} MiB are resident, and {idle} were");
        Ok(())
    });
}

#[test]
fn the_cache_of_one_shard_stays_within_the_memory_and_is_given_back() {
    stays_within_its_memory_and_gives_it_back(1);
}

#[test]
fn a_load_that_moves_among_64_shards_stays_within_the_memory_and_leaves_none_behind() {
    stays_within_its_memory_and_gives_it_back(64);
}
