//! What can be set for a store and for each of its logs.

mod node_limits;

use std::sync::Arc;
use std::time::Duration;

use skidway_host::NodeBudget;

pub use self::node_limits::NodeLimits;
pub(crate) use self::node_limits::PRODUCER_BYTES;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Producers may take a twelfth of the memory, and twice that while they are being spilled.
const MEMORY_PER_PRODUCER: usize = 12 * PRODUCER_BYTES;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The sizes and intervals of a node's [stores](crate::Store).
#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// The node's memory. What nothing else uses of it is cache.
    pub memory: usize,
    /// The files that the node's stores may have open at once.
    pub open_files: usize,
    /// Set by [`StoreConfig::shared`]. Without it, a store has every limit to itself.
    pub node: Option<Arc<NodeLimits>>,
    /// Which of the directories that share `node` the store is in.
    pub directory: usize,
    /// The most that the journal grows to. Its partitions are drained when half of it is in use.
    pub journal_bytes: u64,
    /// A partition with this much pending writes straight to its segment.
    pub direct_bytes: usize,
    /// A partition with this much that only the journal has writes it to its segment, before a
    /// drain.
    pub write_behind_bytes: u64,
    /// The journal and the segments are flushed after this many bytes, even if nobody asks. A disk
    /// may serve no write during a flush, so many short flushes delay appends less than a long one.
    pub flush_ahead_bytes: u64,
    /// The size that a busy partition's chunks grow to.
    pub chunk_bytes: usize,
    /// The most that a store keeps in memory of what has reached the segments, if there is room.
    pub cache_bytes: usize,
    /// The longest that it keeps it.
    pub cache_lifetime: Duration,
    /// The most that one read takes from disk, unless a batch is larger.
    pub read_ahead_bytes: usize,
    /// How many bytes of such reads a fast disk is given at once. A slow one gets more.
    pub read_depth_bytes: usize,
    /// The most that a segment's file is allocated ahead of its data.
    pub preallocate_bytes: u64,
    /// The least distance between two entries of an index.
    pub index_interval_bytes: u64,
    /// A checkpoint follows this many appended bytes. It bounds what a start has to read.
    pub checkpoint_bytes: u64,
    /// A checkpoint follows any change within this time.
    pub checkpoint_interval: Duration,
    /// Appends are refused while less than this is free, or less than 5% of the disk if that is
    /// smaller. With 0 there is no spare file either.
    pub reserve_bytes: u64,
    /// The least that a removed file is shortened by at a time.
    pub removal_step_bytes: u64,
    /// `log.retention.check.interval.ms`.
    pub retention_check_interval: Duration,
    /// `log.cleaner.backoff.ms`: the pause between two searches for logs to compact.
    pub compaction_interval: Duration,
    /// The memory for the keys of one pass of compaction. With less, it takes more passes.
    pub compaction_bytes: usize,
    /// `producer.id.expiration.ms`.
    pub producer_expiry: Duration,
    /// The most producers in the node's memory. One counts for each log that it has written to.
    /// Above this, those that have been idle longest move to disk.
    pub producers_in_memory: usize,
    /// The most producers in one file.
    pub producers_per_file: usize,
    /// The most aborted transactions in one file of their index.
    pub aborts_per_file: usize,
}

impl StoreConfig {
    /// The defaults for a node with this much memory, and this many open files for its logs.
    pub fn new(memory: usize, open_files: usize) -> Self {
        Self {
            memory,
            open_files,
            node: None,
            directory: 0,
            journal_bytes: 256 << 20,
            direct_bytes: 32 * KIB,
            write_behind_bytes: 128 << 10,
            flush_ahead_bytes: 512 << 10,
            chunk_bytes: MIB,
            cache_bytes: usize::MAX,
            cache_lifetime: Duration::MAX,
            read_ahead_bytes: 2 * MIB,
            read_depth_bytes: 512 * KIB,
            preallocate_bytes: 64 << 20,
            index_interval_bytes: 64 << 10,
            checkpoint_bytes: 512 << 20,
            checkpoint_interval: Duration::from_secs(60),
            reserve_bytes: 512 << 20,
            removal_step_bytes: 256 << 10,
            retention_check_interval: Duration::from_secs(300),
            compaction_interval: Duration::from_secs(15),
            compaction_bytes: (memory / 8).min(256 * MIB),
            producer_expiry: DAY,
            producers_in_memory: (memory / MEMORY_PER_PRODUCER).max(256),
            producers_per_file: 1024,
            aborts_per_file: 8192,
        }
    }

    /// Has the stores that are started with clones of the result share their limits: one store for
    /// each thread of `whole` in each of the `directories`. Their memory is charged to `whole`.
    #[must_use]
    pub fn shared(self, whole: &NodeBudget, directories: usize) -> Self {
        let node = Some(Arc::new(NodeLimits::new(&self, whole, directories)));
        Self { memory: whole.limit(), node, ..self }
    }

    /// The limits for a store that starts.
    pub(crate) fn node_limits(&self) -> Arc<NodeLimits> {
        let alone = || Arc::new(NodeLimits::new(self, &NodeBudget::new(self.memory, 1), 1));
        self.node.clone().unwrap_or_else(alone)
    }

    /// How many segments a store may write or flush at once.
    pub(crate) fn writers(&self) -> usize {
        node_limits::writers(self.open_files / self.node.as_deref().map_or(1, NodeLimits::stores))
    }

    /// About how many producers are sent at a time to a replica whose log is reset.
    pub(crate) fn producers_per_page(&self) -> usize {
        self.producers_in_memory.min(16 * self.producers_per_file)
    }

    /// Sizes so small that a few kilobytes of records reach every code path, for simulations.
    pub fn tiny(memory: usize, open_files: usize) -> Self {
        Self {
            journal_bytes: 128 << 10,
            direct_bytes: 2 * KIB,
            write_behind_bytes: 8 << 10,
            flush_ahead_bytes: 64 << 10,
            chunk_bytes: 8 * KIB,
            cache_bytes: 32 * KIB,
            cache_lifetime: Duration::from_secs(10),
            read_ahead_bytes: 8 * KIB,
            read_depth_bytes: 8 * KIB,
            preallocate_bytes: 16 << 10,
            index_interval_bytes: 256,
            checkpoint_bytes: 64 << 10,
            checkpoint_interval: Duration::from_secs(3),
            reserve_bytes: 0,
            removal_step_bytes: 8 << 10,
            retention_check_interval: Duration::from_secs(2),
            compaction_interval: Duration::from_secs(1),
            compaction_bytes: KIB,
            producers_in_memory: 16,
            producers_per_file: 8,
            aborts_per_file: 8,
            ..Self::new(memory, open_files)
        }
    }
}

/// A topic's settings, as far as storage acts on them. The defaults are the product's.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// `segment.bytes`.
    pub segment_bytes: u64,
    /// `segment.ms`, counted on this node's clock from the segment's first append.
    pub segment_age: Duration,
    /// `retention.ms`; none also if `cleanup.policy` lacks `delete`.
    pub retention: Option<Duration>,
    /// `retention.bytes`; none also if `cleanup.policy` lacks `delete`.
    pub retention_bytes: Option<u64>,
    /// `flush.ms`.
    pub flush_interval: Duration,
    /// `flush.messages`.
    pub flush_messages: u64,
    /// None unless `cleanup.policy` has `compact`.
    pub compaction: Option<Compaction>,
    /// Whether the log may use the disk's reserve. Without their internal topics, consumer groups
    /// could not read from a full disk.
    pub may_use_reserve: bool,
}

/// When a topic is compacted. The defaults are Kafka's.
#[derive(Clone, Debug, PartialEq)]
pub struct Compaction {
    /// `delete.retention.ms`: how long a tombstone stays after the pass that first sees it.
    pub delete_retention: Duration,
    /// `min.compaction.lag.ms`.
    pub min_lag: Duration,
    /// `max.compaction.lag.ms`, counted on this node's clock.
    pub max_lag: Duration,
    /// `min.cleanable.dirty.ratio`.
    pub min_dirty_ratio: f64,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            delete_retention: DAY,
            min_lag: Duration::ZERO,
            max_lag: Duration::MAX,
            min_dirty_ratio: 0.5,
        }
    }
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_age: 7 * DAY,
            retention: Some(7 * DAY),
            retention_bytes: None,
            flush_interval: Duration::from_secs(1),
            flush_messages: u64::MAX,
            compaction: None,
            may_use_reserve: false,
        }
    }
}

/// `duration` in the unit of timestamps.
pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
