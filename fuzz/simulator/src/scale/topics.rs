//! The partitions of a run at scale: who leads each, and what each has acknowledged.

use std::cell::{Cell, RefCell};

use futures::future::join_all;
use skidway_records::{NodeId, Offset};

use super::settle;
use crate::check::require;
use crate::{Check, Cluster, Metadata, NewTopic, PartitionState, TopicPartition, Violation};

const PARTITIONS_A_TOPIC: usize = 256;
const VALUE_BYTES: usize = 200;

/// A partition's place among those of all the topics.
pub(super) type Slot = usize;

/// A record's value follows from its number.
pub(super) fn value(record: usize) -> String {
    format!("{record:0VALUE_BYTES$}")
}

pub(super) struct Topics {
    names: Vec<String>,
    partitions: Vec<Partition>,
    last_record: Cell<usize>,
}

#[derive(Default)]
struct Partition {
    /// The producers share it, so that their metadata does not count as the nodes' memory.
    leader: Cell<Option<NodeId>>,
    acknowledged: RefCell<Vec<(Offset, usize)>>,
}

impl Topics {
    pub(super) fn create(cluster: &Cluster, partitions: usize) -> Result<Self, Violation> {
        let mut names = Vec::new();
        for first in (0..partitions).step_by(PARTITIONS_A_TOPIC) {
            let count = (partitions - first).min(PARTITIONS_A_TOPIC) as i32;
            let new = NewTopic::named(&format!("topic{}", names.len())).partitions(count);
            let new = new.replicas(3).config("min.insync.replicas", 2);
            let created = cluster.block_on(cluster.client().create_topic(NodeId(1), &new));
            created.map_err(|error| Check::Recovers.fails(format!("{new:?}: {error}")))?;
            names.push(new.name);
        }
        let partitions = (0..partitions).map(|_| Partition::default()).collect();
        let topics = Self { names, partitions, last_record: Cell::new(0) };
        topics.learn_leaders(&settle(cluster)?);
        Ok(topics)
    }

    pub(super) fn named(&self, slot: Slot) -> TopicPartition<'_> {
        (&self.names[slot / PARTITIONS_A_TOPIC], (slot % PARTITIONS_A_TOPIC) as i32)
    }

    fn state<'a>(&self, slot: Slot, metadata: &'a Metadata) -> Option<&'a PartitionState> {
        let (name, index) = self.named(slot);
        metadata.topics.get(name)?.partitions.get(index as usize)
    }

    pub(super) fn learn_leaders(&self, metadata: &Metadata) {
        for (slot, partition) in self.partitions.iter().enumerate() {
            partition.leader.set(self.state(slot, metadata).and_then(|state| state.leader));
        }
    }

    pub(super) fn leader(&self, slot: Slot) -> Option<NodeId> {
        self.partitions[slot].leader.get()
    }

    pub(super) fn new_record(&self) -> usize {
        self.last_record.update(|last| last + 1);
        self.last_record.get()
    }

    pub(super) fn acknowledge(&self, slot: Slot, offset: Offset, record: usize) {
        self.partitions[slot].acknowledged.borrow_mut().push((offset, record));
    }

    pub(super) fn acknowledged(&self) -> usize {
        self.partitions.iter().map(|it| it.acknowledged.borrow().len()).sum()
    }

    /// Checks that every replica has exactly the acknowledged records, and says how many those are.
    pub(super) fn verify(&self, cluster: &Cluster) -> Result<usize, Violation> {
        let metadata = settle(cluster)?;
        let mut replicas = vec![Vec::new(); cluster.ids().len()];
        for slot in 0..self.partitions.len() {
            let nodes = self.state(slot, &metadata).map_or(&[][..], |state| &state.replicas);
            require!(Check::TopicsLast, nodes.len() == 3, "{:?} has {nodes:?}", self.named(slot));
            nodes.iter().for_each(|node| replicas[node.0 as usize - 1].push((*node, slot)));
        }
        // One replica of each node at a time. A follower may not know the high watermark at first.
        while replicas.iter().any(|left| !left.is_empty()) {
            let next: Vec<_> = replicas.iter_mut().filter_map(Vec::pop).collect();
            cluster.eventually(|| {
                let checks = next.iter().map(|&(node, slot)| self.check(cluster, node, slot));
                cluster.block_on(join_all(checks)).into_iter().collect::<Result<(), _>>()
            })?;
        }
        Ok(self.acknowledged())
    }

    async fn check(&self, cluster: &Cluster, node: NodeId, slot: Slot) -> Result<(), Violation> {
        let named = self.named(slot);
        let log = cluster.client().read_log(node, named, Offset(0)).await;
        let unreadable = |error| Check::Recovers.fails(format!("{named:?} on {node}: {error}"));
        let held = log.map_err(unreadable)?.values();
        let acknowledged = self.partitions[slot].acknowledged.borrow();
        for &(offset, record) in acknowledged.iter() {
            require!(
                Check::FlushedAck,
                held.get(offset.0 as usize) == Some(&(offset, value(record))),
                "{named:?} on node {node} lacks record {record} at offset {offset}"
            );
        }
        require!(
            Check::NoDuplicate,
            held.len() == acknowledged.len(),
            "{named:?} on node {node} has {} records, not {}",
            held.len(),
            acknowledged.len()
        );
        Ok(())
    }
}
