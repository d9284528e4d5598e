//! What a node's threads share.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use skidway_settings::Settings;
use skidway_storage::StoreConfig;

use crate::memory::NodeMemory;
use crate::metrics::{NodeMetrics, ShardMetrics};
use crate::rate_limiter::RateLimiter;
use crate::reply_memory::ReplyMemory;

/// How much of its machine a node may use.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The threads that serve partitions and clients. A node that is only a controller has none.
    pub shards: usize,
    /// Bytes for buffers and cache, for all shards together.
    pub memory: usize,
    /// The process's limit on file descriptors, which logs and connections share.
    pub open_files: usize,
    /// The sizes for the stores of a node with this much memory, and this many open files for logs.
    pub store_config: fn(usize, usize) -> StoreConfig,
}

/// All that a node's threads share. On the path of a record that is in sync, a shard writes only
/// to its own entries here.
pub struct NodeState {
    /// What it may use.
    pub resources: Resources,
    /// The budgets that all shards draw from.
    pub memory: NodeMemory,
    /// What its stores share. The first shard to start makes it.
    pub store_config: OnceLock<StoreConfig>,
    /// The lifecycle thread writes them.
    pub metrics: NodeMetrics,
    /// By index.
    pub shards: Box<[ShardStatus]>,
    /// For `replica.catch.up.rate`.
    pub catch_up: RateLimiter,
    /// For `leader.replication.throttled.rate`.
    pub leader_throttle: RateLimiter,
    /// For `follower.replication.throttled.rate`.
    pub follower_throttle: RateLimiter,
    /// For `replica.alter.log.dirs.io.max.bytes.per.second`.
    pub directory_moves: RateLimiter,
    /// Each shard's. A reply is charged where its records are read, but held where it is sent.
    pub reply_memory: Box<[ReplyMemory]>,
}

/// What one shard tells the rest. It is aligned so that shards share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct ShardStatus {
    /// Its metrics.
    pub metrics: ShardMetrics,
    /// The last instant, in nanoseconds, at which both the shard and its disk were working.
    pub progressed_at: AtomicU64,
    /// Whether the main directory's disk sits on one of the shard's operations.
    pub disk_stalled: AtomicBool,
    /// How many of its replicas have a peer.
    pub replicated: AtomicU64,
    /// A bit for each data directory, by index, which is clear if it can take more replicas.
    pub without_room: AtomicU64,
}

impl NodeState {
    /// For a node that starts with `resources`.
    pub fn new(resources: Resources, settings: &Settings) -> Self {
        let memory = NodeMemory::new(resources.memory, resources.shards, settings);
        let reply_memory = |_| ReplyMemory::new(&memory);
        Self {
            resources,
            store_config: OnceLock::new(),
            metrics: NodeMetrics::default(),
            shards: (0..resources.shards).map(|_| <_>::default()).collect(),
            catch_up: RateLimiter::default(),
            leader_throttle: RateLimiter::default(),
            follower_throttle: RateLimiter::default(),
            directory_moves: RateLimiter::default(),
            reply_memory: (0..resources.shards).map(reply_memory).collect(),
            memory,
        }
    }

    /// [`ShardStatus::without_room`] as any shard reports it, since an idle one doesn't look.
    pub fn without_room(&self) -> u64 {
        let each = self.shards.iter().map(|it| it.without_room.load(Relaxed));
        each.fold(0, |all, bits| all | bits)
    }

    /// The number of the lifecycle thread, for mail.
    pub fn lifecycle_thread(&self) -> usize {
        self.resources.shards
    }

    /// Whether any shard waits in vain for the main directory's disk.
    pub fn is_disk_stalled(&self) -> bool {
        self.shards.iter().any(|it| it.disk_stalled.load(Relaxed))
    }
}
