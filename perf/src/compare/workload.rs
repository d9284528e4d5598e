//! The workloads by name, and what each needs.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use super::benchmark::Benchmark;
use super::cluster_setup::ClusterSetup;
use super::comparison::Comparison;
use super::trial::Trial;
use super::{
    backlog, behind, commits, crowd, faults, footprint, java, latency, lifecycle, locality, memory,
    metadata, parallel, retention, scaling, startup, tail, throughput, watched,
};

/// Something to measure. They run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// One 200-byte record a request from 64 connections
    Small,
    /// 1 KiB records in 128 KiB batches over 16 partitions, beside fio
    Bulk,
    /// Bulk, compressed with lz4
    Lz4,
    /// Bulk, compressed with zstd
    Zstd,
    /// Bulk, over TLS
    Tls,
    /// Four consumers that each follow all of a steady bulk load
    Tail,
    /// From produce to consume, at half of Kafka's top rate and at other loads
    Latency,
    /// Keyed records from 100 producers over 1,000 partitions
    Keyed,
    /// 16 KiB batches from producers that each write to all of 64 partitions, at default settings
    Spread,
    /// Draining a backlog from the disk while a producer runs
    Backlog,
    /// A consumer that is 1 GB behind, with memory to spare
    Behind,
    /// Bulk, written and read by Kafka's own Java tools
    Java,
    /// 4 KiB batches over 1,000 partitions
    Wide,
    /// Flushed offset commits from 64 groups
    Commits,
    /// Flushed transactions of two 200-byte records from 64 producers
    Transactions,
    /// Bulk, with three replicas
    Replicated,
    /// Latency, with three replicas
    ReplicatedLatency,
    /// Time from the start to the first acknowledged record, and memory when idle
    Startup,
    /// CPU for a request at two shards against one (Skidway only)
    Shards,
    /// CPU for a request with 1, 16 and 64 shards on one core (Skidway only)
    OneCore,
    /// Throughput at 1, 2, 4, ... shards, up to the number of --cpus (Skidway only)
    Parallel,
    /// Replicated bytes that are appended on the shard that received them (Skidway only)
    Locality,
    /// The cost of a new topic and of an ISR change, at 1,000 and 100,000 partitions (Skidway only)
    Metadata,
    /// CPU for a request at ten times the partitions, connections or data (Skidway only)
    Growth,
    /// Bulk for 20 minutes a tier while retention deletes (Skidway, unless --only kafka)
    Retention,
    /// Memory and CPU of a node with nothing to do
    Idle,
    /// Memory and open files with 10,000 partitions (Skidway only)
    Partitions,
    /// Memory, and a client that behaves, among 5,000 that idle, stall or flood (Skidway only)
    Crowd,
    /// Scrapes and console pages with 10,000 clients and 10,000 partitions (Skidway only)
    Watched,
    /// Peak memory at 1, 8 and 64 shards, and what is left after a rest (Skidway only)
    Memory,
    /// Time to serve after kill -9, with 1 GB and with 10 GB stored (Skidway only)
    Recovery,
    /// Memory and produce latency while 10 million keys are compacted (Skidway only)
    Compaction,
    /// Produce latency while retention deletes 4 GB (Skidway only)
    Deletion,
    /// The gap that a producer sees when a leader gets kill -9
    Failover,
    /// Time to a new leader when one gets SIGSTOP
    Freeze,
    /// Restarts each of three nodes under load
    Rolling,
    /// CPU of three nodes with 3,000 idle partitions (Skidway only)
    IdleCluster,
    /// Counts false failovers under full load (Skidway only)
    Soak,
}

/// How a workload is run.
pub(super) enum Plan {
    /// The brokers take turns, on clusters that other benchmarks use too.
    Alternating(ClusterSetup, &'static dyn Benchmark),
    /// One broker after the other, each on a new cluster with the machine to itself.
    Solo(ClusterSetup, fn(&mut Trial<'_>) -> Result<()>),
    /// It starts its own clusters.
    Free(fn(&Comparison<'_>) -> Result<()>),
}

impl Workload {
    pub(super) const QUICK: &[Self] =
        &[Self::Small, Self::Bulk, Self::Tail, Self::Latency, Self::Startup];

    pub(super) const USUAL: &[Self] = &[
        Self::Small,
        Self::Bulk,
        Self::Lz4,
        Self::Zstd,
        Self::Tls,
        Self::Tail,
        Self::Latency,
        Self::Keyed,
        Self::Spread,
        Self::Backlog,
        Self::Behind,
        Self::Replicated,
        Self::ReplicatedLatency,
        Self::Startup,
    ];

    pub(super) fn plan(self) -> Plan {
        let on_one = |benchmark| Plan::Alternating(ClusterSetup::Tuned { nodes: 1 }, benchmark);
        let on_three = |benchmark| Plan::Alternating(ClusterSetup::Tuned { nodes: 3 }, benchmark);
        let (one, three) = (ClusterSetup::Stock { nodes: 1 }, ClusterSetup::Stock { nodes: 3 });
        match self {
            Self::Small => on_one(&throughput::SMALL),
            Self::Bulk => on_one(&throughput::BULK),
            Self::Lz4 => on_one(&throughput::LZ4),
            Self::Zstd => on_one(&throughput::ZSTD),
            Self::Tls => on_one(&throughput::TLS),
            Self::Tail => on_one(&tail::Tail),
            Self::Latency => on_one(&latency::Latency),
            Self::Keyed => on_one(&throughput::KEYED),
            Self::Spread => on_one(&throughput::SPREAD),
            Self::Backlog => on_one(&backlog::Backlog),
            Self::Behind => on_one(&behind::Behind),
            Self::Java => on_one(&java::JavaTools),
            Self::Wide => on_one(&throughput::WIDE),
            Self::Commits => on_one(&commits::Commits),
            Self::Transactions => on_one(&commits::Transactions),
            Self::Replicated => on_three(&throughput::REPLICATED),
            Self::ReplicatedLatency => on_three(&latency::Latency),
            Self::Startup => Plan::Free(startup::run),
            Self::Shards => Plan::Free(scaling::shards),
            Self::OneCore => Plan::Free(scaling::one_core),
            Self::Parallel => Plan::Free(parallel::run),
            Self::Locality => Plan::Solo(ClusterSetup::EqualNodes { shards: 8 }, locality::run),
            Self::Metadata => Plan::Solo(three, metadata::run),
            Self::Growth => Plan::Free(scaling::growth),
            Self::Retention => Plan::Solo(ClusterSetup::Retaining, retention::run),
            Self::Idle => Plan::Solo(one, footprint::idle),
            Self::Partitions => Plan::Solo(ClusterSetup::Confined, footprint::partitions),
            Self::Crowd => Plan::Solo(ClusterSetup::ManyClients, crowd::run),
            Self::Watched => Plan::Solo(ClusterSetup::Fresh, watched::run),
            Self::Memory => Plan::Free(memory::run),
            Self::Recovery => Plan::Solo(one, footprint::recovery),
            Self::Compaction => Plan::Solo(ClusterSetup::Cleaning, lifecycle::compaction),
            Self::Deletion => Plan::Solo(ClusterSetup::Cleaning, lifecycle::deletion),
            Self::Failover => Plan::Solo(three, faults::failover),
            Self::Freeze => Plan::Solo(three, faults::freeze),
            Self::Rolling => Plan::Solo(three, faults::rolling_restart),
            Self::IdleCluster => Plan::Solo(three, footprint::idle_cluster),
            Self::Soak => Plan::Solo(ClusterSetup::Trimming, faults::soak),
        }
    }

    /// Whether Kafka runs it, beside Skidway or else alone.
    pub(super) fn is_for_kafka(self, is_alone: bool) -> bool {
        match self {
            Self::Retention => is_alone,
            Self::Shards
            | Self::OneCore
            | Self::Parallel
            | Self::Locality
            | Self::Metadata
            | Self::Memory
            | Self::Growth
            | Self::Partitions
            | Self::Crowd
            | Self::Watched
            | Self::Recovery
            | Self::Compaction
            | Self::Deletion
            | Self::IdleCluster
            | Self::Soak => false,
            _ => true,
        }
    }

    /// An older build may lack the metric that `locality` reads, and the pages of `watched`.
    pub(super) fn is_for_baseline(self) -> bool {
        !matches!(self, Self::Locality | Self::Watched)
    }

    /// Whether the portable back end runs it too. These two are the first of their setup.
    pub(super) fn is_for_portable(self) -> bool {
        matches!(self, Self::Small | Self::Bulk)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
