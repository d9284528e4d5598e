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
use skidway_simulator::{Cluster, NewTopic, NodeSpec, Program, TopicPartition};

const ORDERS: TopicPartition<'_> = ("orders", 0);

/// A batch of one record whose value has `size` bytes.
fn batch_of(size: usize) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    batch.push(Timestamp(-1), None, Some(&vec![b'x'; size]), &[]);
    batch
}

/// Brokers 1 to 3 with `topic`, and the controllers `voters`, which are not brokers.
fn with_controllers(voters: &[i32], topic: NewTopic) -> Cluster {
    let brokers = (1..=3).map(|id| NodeSpec::member(id, voters));
    let controller = |&id| NodeSpec::member(id, voters).set("process.roles", "controller");
    Cluster::with_nodes(brokers.chain(voters.iter().map(controller)), 7).with_topic(topic)
}

fn program(cluster: &Cluster) -> Program {
    Program::new(cluster.client().host(), &mut cluster.sim().rng())
}
