//! Stories of whole clusters, one subject a file, and a few seeds of the simulator.

mod administering;
mod auto_creation;
mod broken_nodes;
mod catching_up;
mod client_limits;
mod compaction;
mod damage;
mod deposed;
mod disks;
mod durability;
mod fetching;
mod groups;
mod growth;
mod healing;
mod library;
mod name_lookups;
mod no_majority;
mod old_copies;
mod producing;
mod quotas;
mod raw_client;
mod read_committed;
mod released;
mod seeds;
mod spilled_producers;
mod zero_copy;

use skidway_records::{BatchBuilder, Timestamp};
use skidway_simulator::TopicPartition;

const ORDERS: TopicPartition<'_> = ("orders", 0);

/// A batch of one record whose value has `size` bytes.
fn batch_of(size: usize) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    batch.push(Timestamp(-1), None, Some(&vec![b'x'; size]), &[]);
    batch
}
