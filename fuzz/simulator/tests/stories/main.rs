//! Stories of whole clusters, one subject a file, and a few seeds of the simulator.

mod administering;
mod auto_creation;
mod broken_nodes;
mod caller;
mod catching_up;
mod compaction;
mod crowding;
mod damage;
mod deposed;
mod disks;
mod fetching;
mod groups;
mod growth;
mod healing;
mod library;
mod name_lookups;
mod no_majority;
mod old_copies;
mod producing;
mod promises;
mod quotas;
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
