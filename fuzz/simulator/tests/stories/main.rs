//! Stories of whole clusters, one subject a file, and a few seeds of the simulator.

mod administering;
mod auto_creation;
mod balancing;
mod broken_nodes;
mod caching;
mod catching_up;
mod client_limits;
mod compaction;
mod controller_thread;
mod damage;
mod deposed;
mod disk_moves;
mod disks;
mod durability;
mod fetching;
mod following_traffic;
mod group_lag;
mod groups;
mod growth;
mod healing;
mod library;
mod moving;
mod name_lookups;
mod no_majority;
mod node_limits;
mod old_copies;
mod producing;
mod quotas;
mod quotas_beyond_bytes;
mod raw_client;
mod read_committed;
mod released;
mod scale;
mod seeds;
mod self_balancing;
mod spilled_producers;
mod zero_copy;

use std::time::Duration;

use skidway_records::{BatchBuilder, Offset, Producer, Sequence, Timestamp};
use skidway_simulator::{
    Acks, ClientError, Cluster, NewTopic, NodeId, NodeSpec, Program, TopicPartition,
};

const ORDERS: TopicPartition<'_> = ("orders", 0);
const ONE: NodeId = NodeId(1);
const MINUTE: Duration = Duration::from_secs(60);

/// The topic of [`ORDERS`], with the cluster's defaults.
fn orders() -> NewTopic {
    NewTopic::named(ORDERS.0)
}

/// Settled brokers that have [`orders`].
fn with_orders(brokers: i32) -> Cluster {
    Cluster::with_brokers(brokers, 7).with_topic(orders())
}

/// Three settled nodes with `topic`, each with the spec that `change` gives.
fn trio_with(change: impl Fn(NodeSpec) -> NodeSpec, topic: NewTopic) -> Cluster {
    let node = |id| change(NodeSpec::member(id, &[1, 2, 3]));
    Cluster::with_nodes([1, 2, 3].map(node), 7).with_topic(topic)
}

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

/// Sends an idempotent producer's batch of one record to [`ORDERS`], once.
async fn send_sequence(
    cluster: &Cluster,
    node: NodeId,
    (producer, sequence): (Producer, i32),
) -> Result<Offset, ClientError> {
    let batch = batch_of(10).producer(producer, Sequence(sequence)).finish();
    cluster.client().produce(node, ORDERS, &batch, Acks::All).await
}

fn program(cluster: &Cluster) -> Program {
    Program::new(cluster.client().host(), &mut cluster.sim().rng())
}
