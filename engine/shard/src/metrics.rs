//! Numbers that one thread writes and any may read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One reading.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    /// Its name, without a prefix or a counter's `_total`.
    pub name: &'static str,
    /// What it counts, as a sentence without its full stop.
    pub help: &'static str,
    /// Whether it only rises.
    pub kind: MetricKind,
    /// The shard that it is about, unless it is about the whole node.
    pub shard: Option<usize>,
    /// The number.
    pub value: u64,
}

/// How a [`Metric`] behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// It rises from 0 at start-up.
    Counter,
    /// It rises and falls.
    Gauge,
}

/// A number with a single writer, which therefore needs no locked instruction.
#[derive(Default)]
pub struct MetricCell(AtomicU64);

impl MetricCell {
    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Replaces its value.
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Raises it.
    pub fn add(&self, amount: usize) {
        self.set(self.get() + amount as u64);
    }

    /// Lowers it.
    pub fn subtract(&self, amount: usize) {
        self.set(self.get() - amount as u64);
    }
}

macro_rules! metrics {
    ($set:ident { $($kind:ident $name:ident $help:literal,)* }) => {
        /// The metrics that one thread writes.
        #[derive(Default)]
        pub struct $set {
            $(#[doc = $help] pub $name: MetricCell,)*
        }

        impl $set {
            /// Appends a reading of each.
            pub fn gather(&self, shard: Option<usize>, into: &mut Vec<Metric>) {
                into.extend([$(Metric {
                    name: stringify!($name),
                    help: $help,
                    kind: MetricKind::$kind,
                    shard,
                    value: self.$name.get(),
                },)*]);
            }
        }
    };
}

metrics!(ShardMetrics {
    Gauge cpu_percent "How much of a CPU its thread used in the last half second",
    Gauge connections "Open client connections",
    Counter dropped_connections "Client connections closed for a bad request, or for holding scarce memory without progress",
    Counter refused_connections "Client connections refused because of a limit",
    Counter throttled_requests "Requests that went over a quota",
    Counter throttled_connections "New client connections that waited, or were closed, because of a limit on their rate",
    Counter throttled_milliseconds "Time for which connections were not read because of a quota",
    Counter starved_fetches "Times that a fetch got no records because memory was short",
    Counter logins "SASL logins that succeeded",
    Counter failed_logins "Client connections closed for a failed SASL login or TLS handshake",
    Counter denied_operations "Operations that ACLs did not allow",
    Counter requests "Requests from clients",
    Counter produce_requests "Produce requests",
    Counter fetch_requests "Fetch requests",
    Counter forwarded_batches "Produced batches passed to the shard that owns their partition",
    Counter forwarded_fetches "Partitions of fetches passed to the shard that owns them",
    Counter moved_connections "Client connections passed to another shard, at their request or to follow their traffic",
    Counter moved_replicas "Replicas that it took over from another shard",
    Counter disk_move_bytes "Bytes that it copied to move replicas between data directories",
    Counter cross_shard_messages "Messages that it sent to other threads of the node",
    Counter forwarded_replicated_bytes "Bytes of batches from leaders passed to the shard that owns their partition",
    Counter produced_records "Records appended as leader",
    Counter produced_bytes "Bytes of batches appended as leader",
    Counter refused_batches "Produced batches answered with an error",
    Counter fetched_bytes "Bytes of batches read for consumers",
    Counter replicated_out_bytes "Bytes of batches sent to followers",
    Counter replicated_in_bytes "Bytes of batches appended as follower",
    Counter isr_changes "Changes to the in-sync replicas of partitions that it leads",
    Counter truncations "Times that a follower cut its log back to match its leader's",
    Counter damage_found "Times that flushed data was found damaged",
    Counter repairs "Times that damaged data was replaced from another replica",
    Counter journal_writes "Writes to the journal",
    Counter journal_recycles "Journal files freed for reuse",
    Counter segment_writes "Writes to segments",
    Counter disk_written_bytes "Bytes written to the journal and to segments",
    Counter disk_read_bytes "Bytes of batches read from disk",
    Counter checkpoints "Checkpoints written",
    Counter segments_removed "Segments removed from the start of a log",
    Counter compactions "Passes of compaction",
    Counter compacted_bytes "Bytes that compaction removed",
    Counter producers_spilled "Idle idempotent producers moved from memory to disk",
    Counter producer_lookups "Idempotent producers looked up on disk before a batch or a marker",
    Counter offset_commits "Offsets that groups committed, one a partition",
    Counter group_rebalances "New assignments in the groups that it coordinates",
    Counter group_members_expired "Group members removed for missing a deadline",
    Counter coordinator_loads "Partitions of __consumer_offsets that it loaded on becoming their leader",
    Counter transactions_committed "Transactions whose commit it completed as coordinator",
    Counter transactions_aborted "Transactions whose abort it completed as coordinator, whatever the cause",
    Counter transactions_timed_out "Transactions that it aborted for running out of time",
    Counter transaction_coordinator_loads "Partitions of __transaction_state that it loaded on becoming their leader",
    Gauge transactional_ids "Transactional ids that it coordinates",
    Gauge open_transactions "Open transactions that it coordinates",
    Gauge completing_transactions "Transactions that it has decided, and whose markers are not all written",
    Gauge transaction_memory_bytes "Memory held by transactional ids and their transactions",
    Gauge groups "Groups that it coordinates",
    Gauge group_memory_bytes "Memory held by groups and their offsets",
    Gauge partitions "Replicas that it holds",
    Gauge leaders "Replicas that lead",
    Gauge suspended_replicas "Replicas that send clients away, because their node is fenced or has lost their peers",
    Gauge under_replicated_partitions "Partitions that it leads with a replica out of sync",
    Gauge under_min_isr_partitions "Partitions that it leads with too few in sync for acks=all",
    Gauge follower_lag "The most offsets by which a follower trails a partition that it leads",
    Gauge disk_full "1 while it refuses records because a disk is full",
    Gauge unwritten_bytes "Memory held by batches that are not in their segments yet",
    Gauge damaged_partitions "Replicas with damage that is not repaired yet",
    Gauge diverged_partitions "Replicas that do not follow their leader because it lacks committed records",
    Gauge log_bytes "Bytes in its logs",
    Gauge log_memory_bytes "Memory held by batches, unwritten or cached",
    Gauge request_memory_bytes "Memory held by requests",
    Gauge reply_memory_bytes "Memory held by replies",
});

metrics!(NodeMetrics {
    Gauge active_controller "1 while this node is the active controller",
    Counter controller_elections "Terms of the quorum in which it knew an active controller",
    Counter metadata_snapshots "Snapshots of the metadata that it took",
    Counter metadata_snapshots_installed "Snapshots of the metadata that it was sent",
    Counter heals "Times that it began to rebuild a partition's lost replicas on other brokers",
    Counter balancer_moves "Moves of replicas that it began, to balance the brokers",
    Counter balancer_abandoned_moves "Balancing moves that it gave up",
    Counter balancer_leader_moves "Preferred leaders that it changed, to balance the brokers",
    Gauge balancer_moving_replicas "Balancing moves under way, on the active controller",
    Gauge balancer_waiting "1 on the active controller while balancing waits for a healthy, steady cluster",
    Gauge metadata_index "The entry of the metadata log that its shards have applied",
    Gauge directory_generation "The generation of its data directory that the metadata has recorded",
    Counter leader_changes "Times that it saw a partition get another leader",
    Gauge offline_partitions "Partitions in the cluster that have no leader",
    Gauge offline_directories "Data directories that have failed or could not be opened",
    Gauge offline_replicas "Its replicas that are on a failed or missing disk and are not being rebuilt",
    Counter replica_rebuilds "Replicas of a failed or missing disk that it began again in another directory",
    Counter disk_moves "Replicas that it moved to another data directory",
    Counter disk_move_failures "Such moves that it gave up, because a disk failed or had no room",
    Gauge disk_moves_pending "Replicas that are moving to another data directory, or waiting to",
    Gauge filling_directories "Data directories whose disk is filling, and sheds replicas if another can take them",
    Gauge cut_off "1 while this node is cut off from the active controller",
    Gauge disk_stalled "1 while the disk of its main data directory does not answer",
    Gauge unreachable_brokers "Brokers that are not fenced, and to which it has no working connection as leader",
    Gauge active_brokers "Brokers in the cluster that are not fenced",
});
