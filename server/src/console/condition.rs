//! How healthy a partition is.

use serde_json::{Value, json};
use skidway_metadata::{Nodes, Partition, Topic};

/// From the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Condition {
    Offline,
    BelowMinIsr,
    UnderReplicated,
    Moving,
    Healthy,
}

impl Condition {
    pub(super) fn of(partition: &Partition) -> Self {
        let is_missed = |node| !partition.isr.contains(node) && !partition.adding.contains(node);
        match partition {
            it if it.leader.is_none() => Self::Offline,
            it if it.is_under_min_isr() => Self::BelowMinIsr,
            it if it.replicas.iter().any(is_missed) => Self::UnderReplicated,
            it if it.is_reassigning() => Self::Moving,
            _ => Self::Healthy,
        }
    }

    pub(super) fn of_topic(topic: &Topic) -> Self {
        topic.partitions.iter().map(|it| Self::of(it)).min().unwrap_or(Self::Healthy)
    }
}

/// What the metadata says of a partition.
pub(super) fn partition_row(topic: &Topic, index: i32, partition: &Partition) -> Value {
    let ids = |nodes: &Nodes| Vec::from_iter(nodes.iter().map(|node| node.0));
    json!({
        "topic": &*topic.name,
        "partition": index,
        "condition": Condition::of(partition),
        "leader": partition.leader.map(|node| node.0),
        "replicas": ids(&partition.replicas),
        "isr": ids(&partition.isr),
        "adding": ids(&partition.adding),
        "removing": ids(&partition.removing),
    })
}
