//! The memory that a node's logs share with each other, and with the rest of the node.

use std::time::Duration;

use skidway_simulator::{Acks, Cluster, NodeSpec};

use crate::{MINUTE, ONE, batch_of, orders};

const MEMORY: usize = 32 << 20;
const BATCH: usize = 200_000;

/// A node with the shipped sizes, and two partitions.
fn node_with(shards: usize, segment_bytes: usize) -> Cluster {
    let spec = NodeSpec::alone(1).shards(shards).memory(MEMORY).set("journal.bytes", 2 << 20);
    let spec = spec.set("internal.log.segment.bytes", segment_bytes);
    Cluster::with_nodes([spec], 7).with_topic(orders().partitions(2))
}

/// Writes `bytes` to a partition at about 10 MB/s.
fn write(cluster: &Cluster, index: i32, bytes: usize) {
    let batch = batch_of(BATCH).finish();
    for _ in 0..bytes / BATCH {
        let produced = cluster.client().produce(ONE, ("orders", index), &batch, Acks::All);
        cluster.block_on(produced).unwrap();
        cluster.run_for(Duration::from_millis(20));
    }
}

/// Reads a whole partition, and gives the bytes that came from the disk.
fn read(cluster: &Cluster, index: i32) -> usize {
    let disk = cluster.machine(ONE).disk();
    disk.reset_stats();
    cluster.log_at(ONE, ("orders", index)).unwrap();
    disk.stats().bytes_read as usize
}

#[test]
fn a_consumer_that_is_far_behind_reads_no_disk_while_memory_lasts() {
    for (shards, segment_bytes) in [(1, BATCH), (64, 1 << 30)] {
        let cluster = node_with(shards, segment_bytes);
        write(&cluster, 0, MEMORY * 5 / 8);
        cluster.run_for(MINUTE / 4);
        assert_eq!(read(&cluster, 0), 0, "{shards} shards");

        write(&cluster, 1, MEMORY * 5 / 8);
        assert_eq!(read(&cluster, 1), 0, "{shards} shards");
        assert!(read(&cluster, 0) > MEMORY / 4);
        cluster.run_for(Duration::from_secs(1));
        assert!(cluster.node(ONE).metric("log_memory_bytes") < MEMORY as u64);
    }
}
