//! The groups that a broker coordinates.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks for the groups that a broker coordinates and the caller may describe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupsQuery {
    /// Keeps those whose id contains this.
    pub filter: String,
    /// Keeps those that have offsets in this topic.
    pub topic: Option<String>,
    /// The most groups wanted. The broker gives at most 1,000.
    pub limit: usize,
}

impl Query for GroupsQuery {
    const NAME: &str = "groups";
    type Report = GroupsReport;
}

/// A broker's groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupsReport {
    /// With the most lag first.
    pub groups: Vec<GroupSummary>,
    /// How many more matched.
    pub omitted: u64,
}

/// A group in a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSummary {
    /// Its id.
    pub id: String,
    /// Its protocol: `classic` or `consumer`.
    pub kind: String,
    /// Kafka's name for its state.
    pub state: String,
    /// How many members it has.
    pub members: u64,
    /// The lag over the topics that the caller may describe.
    pub lag: u64,
    /// The partitions that `lag` leaves out, since no leader of theirs answered.
    pub unseen: u64,
    /// Rebalances since this broker became its coordinator.
    pub rebalances: u64,
}

/// Asks a group's coordinator about it. Another broker says `NOT_COORDINATOR`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupQuery {
    /// The group's id.
    pub id: String,
}

impl Query for GroupQuery {
    const NAME: &str = "group";
    type Report = GroupReport;
}

/// One group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupReport {
    /// Its state and totals.
    pub summary: GroupSummary,
    /// Unless there has been none since this broker became its coordinator.
    pub last_rebalance: Option<Rebalance>,
    /// At most 1,000, with the most lag first.
    pub members: Vec<MemberReport>,
    /// At most 1,000, with the most lag first.
    pub partitions: Vec<PartitionLag>,
    /// How many partitions were left out.
    pub omitted_partitions: u64,
    /// Times and the group's lag then, the oldest first. Empty unless the caller may describe all
    /// of its topics.
    pub lag_history: Vec<(i64, u64)>,
}

/// When and why a group rebalanced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rebalance {
    /// When it began.
    pub time: i64,
    /// Why, for a person.
    pub cause: String,
}

/// A member of a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberReport {
    /// Its member id.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// How many partitions it is assigned.
    pub partitions: u64,
    /// The lag of those.
    pub lag: u64,
}

/// A group's place in one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionLag {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The committed offset.
    pub committed: Option<i64>,
    /// The high watermark, if the leader answered.
    pub end: Option<i64>,
    /// The offsets between the two.
    pub lag: Option<u64>,
    /// The age of the first record that the group has not read. It is 0 without lag. With lag, only
    /// the first [`RecordAgesQuery::LIMIT`] partitions have it.
    pub behind_ms: Option<u64>,
    /// The id of the member that is assigned it.
    pub member: Option<String>,
}

/// Asks a broker for the age, in milliseconds, of the first record at or after each of some offsets.
///
/// The age is 0 if no record follows. There is none if the broker does not lead the partition, if
/// the caller may not describe the topic, or if the record could not be read soon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordAgesQuery {
    /// Each is a topic, a partition and an offset.
    pub offsets: Vec<(String, i32, i64)>,
}

impl RecordAgesQuery {
    /// The most offsets in a query.
    pub const LIMIT: usize = 500;
}

impl Query for RecordAgesQuery {
    const NAME: &str = "record-ages";
    type Report = Vec<Option<u64>>;
}
