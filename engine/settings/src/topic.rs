//! The catalogue of topic configs.

use std::collections::BTreeSet;
use std::time::Duration;

use skidway_records::{Codec, NodeId, TimestampType};

use crate::definition::{NO_LIMIT, boolean, int, list, long, ratio, string};
use crate::kafka_values::{NO_TIERED_STORAGE, kafka_release};
use crate::layers::{Properties, collect};
use crate::macros::catalogue;
use crate::value::{FromValue, Value, gzip_level, which_listed};
use crate::{BalancerScope, Settings};

const WEEK: &str = "604800000";
const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";

catalogue! {
    /// The effective configs of one topic, from [`Settings::topic`].
    pub struct TopicConfig {}
    entries {
        /// What happens to old records: `delete` removes whole segments by age or size, and
        /// `compact` keeps each key's last record. A topic may have both.
        pub cleanup: CleanupPolicy =
            list("cleanup.policy").default("delete").or(&["log.cleanup.policy"]);
        /// A segment is deleted once its newest record is this old. -1 means never.
        pub retention: Option<Duration> = long("retention.ms", -1)
            .default(WEEK)
            .or(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"]);
        /// A partition's oldest segment is deleted if the remaining segments hold at least this
        /// many bytes. -1 means no limit.
        pub retention_bytes: Option<u64> as byte_limit =
            long("retention.bytes", i64::MIN).default("-1").or(&["log.retention.bytes"]);
        /// A new segment is started before one would grow past this size.
        pub segment_bytes: u64 =
            int("segment.bytes", 1 << 20).default("1073741824").or(&["log.segment.bytes"]);
        /// Overrides `segment.bytes`, and has no practical minimum. It is meant for tests.
        internal_segment_bytes: Option<u64> =
            int("internal.segment.bytes", 1).internal().or(&["internal.log.segment.bytes"]);
        /// A new segment is started once the current one spans this much time.
        pub segment_age: Duration =
            long("segment.ms", 1).default(WEEK).or(&["log.roll.ms", "log.roll.hours"]);
        /// How long a tombstone is kept after the first compaction that sees it.
        pub delete_retention: Duration = long("delete.retention.ms", 0)
            .default("86400000")
            .or(&["log.cleaner.delete.retention.ms"]);
        /// A segment is not compacted until its newest record is this old.
        pub min_compaction_lag: Duration = long("min.compaction.lag.ms", 0)
            .default("0")
            .or(&["log.cleaner.min.compaction.lag.ms"]);
        /// A partition is compacted once a record has waited this long, even if
        /// `min.cleanable.dirty.ratio` is not reached.
        pub max_compaction_lag: Duration = long("max.compaction.lag.ms", 1)
            .default(NO_LIMIT)
            .or(&["log.cleaner.max.compaction.lag.ms"]);
        /// A partition is compacted once this fraction of the bytes in its closed segments has not
        /// been compacted yet.
        pub min_dirty_ratio: f64 = ratio("min.cleanable.dirty.ratio")
            .default("0.5")
            .or(&["log.cleaner.min.cleanable.ratio"]);

        /// If `true`, `acks=all` is acknowledged once every in-sync replica has written the
        /// records. If `false`, they must also have flushed them.
        pub write_caching: bool =
            boolean("write.caching").default("false").or(&["log.write.caching"]);
        /// Records that were acknowledged without a flush are flushed within this time.
        pub flush_interval: Duration =
            long("flush.ms", 0).default("1000").or(&["log.flush.interval.ms"]);
        /// A flush also starts once a partition has this many unflushed records.
        pub flush_messages: u64 =
            long("flush.messages", 1).default(NO_LIMIT).or(&["log.flush.interval.messages"]);
        /// With fewer in-sync replicas than this, `acks=all` is refused and the high watermark
        /// stops. A value above the partition's number of replicas is treated as that number.
        explicit_min_insync_replicas: Option<usize> = int("min.insync.replicas", 1)
            .unset("2 with three or more replicas, otherwise 1")
            .or(&["min.insync.replicas"]);
        /// Whether a replica that may lack acknowledged records can become the leader when no other
        /// replica can.
        pub unclean_leader_election: bool = boolean("unclean.leader.election.enable")
            .default("false")
            .or(&["unclean.leader.election.enable"]);
        /// The leaders, as `PARTITION:NODE,...` or `*`, that
        /// `leader.replication.throttled.rate` applies to.
        pub leader_throttled_replicas: ThrottledReplicas =
            list("leader.replication.throttled.replicas").default("");
        /// The followers, as `PARTITION:NODE,...` or `*`, that
        /// `follower.replication.throttled.rate` applies to.
        pub follower_throttled_replicas: ThrottledReplicas =
            list("follower.replication.throttled.replicas").default("");

        /// The largest batch that is accepted, after compression.
        pub max_message_bytes: usize =
            int("max.message.bytes", 0).default("1048588").or(&["message.max.bytes"]);
        /// The largest decompressed size of one record in a compressed batch. A whole batch may
        /// decompress to at most 64 MiB.
        pub max_inflated_record_bytes: usize = int("max.decompressed.message.bytes", 1)
            .at_most(2_147_483_639)
            .default("2147483639")
            .or(&["max.decompressed.message.bytes"]);
        /// How batches are stored: `uncompressed`, `gzip`, `snappy`, `lz4` or `zstd`. `producer`
        /// stores them as they were sent.
        pub compression: Option<Codec> =
            string("compression.type").default("producer").or(&["compression.type"]);
        /// The level, from 1 to 9, at which the broker compresses with gzip; -1 is zlib's default.
        pub gzip_level: i32 as gzip_level =
            int("compression.gzip.level", i64::MIN).default("-1").or(&["compression.gzip.level"]);
        /// The level, up to 22, at which the broker compresses with zstd.
        pub zstd_level: i32 = int("compression.zstd.level", -131_072)
            .at_most(22)
            .default("3")
            .or(&["compression.zstd.level"]);
        /// Whether records keep the producer's timestamp (`CreateTime`) or get the leader's
        /// (`LogAppendTime`).
        pub timestamp_type: TimestampType = string("message.timestamp.type")
            .default("CreateTime")
            .or(&["log.message.timestamp.type"]);
        /// How far a producer's timestamp may be behind the leader's clock.
        pub timestamp_before_max: Duration = long("message.timestamp.before.max.ms", 0)
            .default(NO_LIMIT)
            .or(&["log.message.timestamp.before.max.ms"]);
        /// How far a producer's timestamp may be ahead of the leader's clock.
        pub timestamp_after_max: Duration = long("message.timestamp.after.max.ms", 0)
            .default("3600000")
            .or(&["log.message.timestamp.after.max.ms"]);
    }
    without_field {
        /// Has no effect: an index grows with its segment.
        _ = int("segment.index.bytes", 4).default("10485760");
        /// Has no effect: a deleted segment stays readable for as long as a read needs it.
        _ = long("file.delete.delay.ms", 0).default("60000");
        /// Has no effect: an index has an entry for about every 64 KiB.
        _ = int("index.interval.bytes", 0).default("4096");
        /// Has no effect: segments roll without jitter.
        _ = long("segment.jitter.ms", 0).default("0");
        /// Has no effect: a segment is not created at its full size.
        _ = boolean("preallocate").default("false");
        /// Has no effect: Skidway uses only one lz4 level.
        _ = int("compression.lz4.level", 1).at_most(17).default("9");
        /// Must be `false`: there is no tiered storage.
        _ = boolean("remote.storage.enable").only("false", NO_TIERED_STORAGE);
        /// Has no effect without tiered storage, as in Kafka.
        _ = boolean("remote.log.copy.disable").default("false");
        /// Has no effect without tiered storage, as in Kafka.
        _ = boolean("remote.log.delete.on.disable").default("false");
        /// Has no effect without tiered storage, as in Kafka.
        _ = long("local.retention.ms", -2).default("-2");
        /// Has no effect without tiered storage, as in Kafka.
        _ = long("local.retention.bytes", -2).default("-2");
        /// Has no effect without tiered storage, as in Kafka.
        _ = long("remote.copy.lag.ms", -1).default("0");
        /// Has no effect without tiered storage, as in Kafka.
        _ = long("remote.copy.lag.bytes", -1).default("-1");
        /// Has no effect: there are no share groups.
        _ = boolean("errors.deadletterqueue.group.enable").default("false");
        /// Which of its partitions the balancer may move: `automatic`, `all` or `none`.
        _ = string(BalancerScope::NAME).checked(|it| BalancerScope::read(it).map(drop)).internal();
        /// From Kafka 3 and older. It sets `message.timestamp.before.max.ms` and
        /// `message.timestamp.after.max.ms`, unless the topic sets them itself.
        _ = long(TIMESTAMP_DIFFERENCE, 0).internal();
        /// From Kafka 3 and older. Has no effect: batches are stored in format 2.
        _ = string("message.format.version").checked(kafka_release).internal();
        /// From Kafka 3 and older. Has no effect: every supported client reads format 2.
        _ = boolean("message.downconversion.enable").internal();
    }
}

impl Settings {
    /// The effective configs on this node for a topic that has these `overrides`.
    pub fn topic<K: AsRef<str>, V: AsRef<str>>(
        &self,
        overrides: impl IntoIterator<Item = (K, V)>,
    ) -> TopicConfig {
        let mut config = TopicConfig::read(self.view(Some(&topic_overrides(overrides))));
        config.segment_bytes = config.internal_segment_bytes.unwrap_or(config.segment_bytes);
        config
    }
}

/// The configs set on a topic. [`TIMESTAMP_DIFFERENCE`] is copied to the two that replaced it.
pub(crate) fn topic_overrides<K: AsRef<str>, V: AsRef<str>>(
    overrides: impl IntoIterator<Item = (K, V)>,
) -> Properties {
    let mut pairs = collect(overrides);
    if let Some(limit) = pairs.get(TIMESTAMP_DIFFERENCE).cloned() {
        for name in ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"] {
            pairs.entry(name.into()).or_insert_with(|| limit.clone());
        }
    }
    pairs
}

impl TopicConfig {
    /// `min.insync.replicas` for a partition that has `replicas` replicas.
    pub fn min_insync_replicas(&self, replicas: usize) -> usize {
        let default = if replicas >= 3 { 2 } else { 1 };
        let explicit = self.explicit_min_insync_replicas;
        explicit.unwrap_or(default).min(replicas.max(1))
    }
}

/// Every config at its default.
impl Default for TopicConfig {
    fn default() -> Self {
        Settings::default().topic(Properties::new())
    }
}

/// Bytes, where any negative number is no limit.
fn byte_limit(value: Value<'_>) -> Result<Option<u64>, String> {
    i64::read(value).map(|bytes| bytes.try_into().ok())
}

/// What happens to old records. If both are false, they are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CleanupPolicy {
    /// Segments are deleted by age and size.
    pub delete: bool,
    /// A record is removed when a later one has the same key.
    pub compact: bool,
}

impl FromValue for CleanupPolicy {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let [compact, delete] = which_listed(value.items()?, ["compact", "delete"])?;
        Ok(Self { delete, compact })
    }
}

/// The replicas of a topic that a replication throttle applies to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    /// Every one.
    All,
    /// These, by partition and node.
    Listed(BTreeSet<(i32, NodeId)>),
}

impl ThrottledReplicas {
    /// Whether it applies to the replica of `partition` on `node`.
    pub fn contains(&self, partition: i32, node: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, node)),
        }
    }
}

impl FromValue for ThrottledReplicas {
    fn read(value: Value<'_>) -> Result<Self, String> {
        if value.text()? == "*" {
            return Ok(Self::All);
        }
        let replica = |item: &str| {
            let (partition, node) = item.split_once(':')?;
            let partition = partition.parse().ok().filter(|&index| index >= 0)?;
            Some((partition, NodeId::from_wire(node.parse().ok()?)?))
        };
        let items = value.items()?.filter(|item| !item.is_empty());
        let replicas = items.map(replica).collect::<Option<_>>();
        replicas.map(Self::Listed).ok_or_else(|| {
            "Value must be the literal '*' or a list of replicas in the following format: \
             [partitionId]:[brokerId],[partitionId]:[brokerId],..."
                .into()
        })
    }
}
