//! A broker's shards, disks and replicas.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks for a broker's load. It takes `Describe` on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadQuery {}

impl Query for LoadQuery {
    const NAME: &str = "load";
    type Report = LoadReport;
}

/// A broker's load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadReport {
    /// When it was read.
    pub time: i64,
    /// The broker's release.
    pub release: String,
    /// By index.
    pub shards: Vec<ShardLoad>,
    /// In the order of `log.dirs`.
    pub disks: Vec<DiskLoad>,
    /// How many replicas are moving between those, or waiting to.
    pub disk_moves: u64,
}

/// One shard. The fields are the metrics of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs)]
pub struct ShardLoad {
    pub cpu_percent: u64,
    pub connections: u64,
    pub partitions: u64,
    pub leaders: u64,
    pub under_replicated_partitions: u64,
    pub damaged_partitions: u64,
    pub diverged_partitions: u64,
    pub disk_full: u64,
    pub log_bytes: u64,
    pub requests: u64,
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
}

/// One data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskLoad {
    /// Where it is.
    pub path: String,
    /// Whether it was opened, and has not failed.
    pub is_online: bool,
    /// The size of its file system, if that answered.
    pub size_bytes: Option<u64>,
    /// What is free of it.
    pub available_bytes: Option<u64>,
}

/// Asks for a broker's share of the topics that the caller may describe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicsQuery {
    /// Only these topics, in this order. With none, those that have had the most traffic lately.
    pub names: Vec<String>,
    /// The most topics wanted. The broker gives at most 1,000.
    pub limit: usize,
}

impl Query for TopicsQuery {
    const NAME: &str = "topics";
    type Report = TopicsReport;
}

/// A broker's share of some topics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicsReport {
    /// When it was read.
    pub time: i64,
    /// Those of which it has a replica.
    pub topics: Vec<TopicLoad>,
    /// How many more there are.
    pub omitted: u64,
}

/// A broker's share of one topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicLoad {
    /// The topic's name.
    pub name: String,
    /// Bytes in the replicas that lead.
    pub leader_bytes: u64,
    /// Bytes in all its replicas.
    pub bytes: u64,
    /// Records appended as leader.
    pub produced_records: u64,
    /// Bytes appended as leader.
    pub produced_bytes: u64,
    /// Bytes read for consumers.
    pub fetched_bytes: u64,
}

/// Asks for a broker's replicas of one topic. It takes `Describe` on the topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicasQuery {
    /// The topic's name.
    pub topic: String,
    /// The first partition wanted.
    pub first: i32,
    /// How many partitions from there. The broker takes at most 1,000.
    pub count: usize,
}

impl Query for ReplicasQuery {
    const NAME: &str = "replicas";
    type Report = Vec<ReplicaReport>;
}

/// One replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaReport {
    /// The partition's index.
    pub partition: i32,
    /// The shard that holds it.
    pub shard: usize,
    /// Whether it leads.
    pub is_leader: bool,
    /// Its first offset.
    pub start: i64,
    /// Its high watermark.
    pub end: i64,
    /// Its size.
    pub bytes: u64,
}
