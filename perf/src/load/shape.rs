//! What a load sends, and how.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use skidway_records::Codec;

use super::payload::Payload;

/// What the producers send.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Shape {
    /// Producers, each with its own id and connections
    #[arg(long, default_value_t = 16)]
    pub producers: usize,
    /// How many partitions each producer writes to, in turn
    #[arg(long, default_value_t = 1)]
    pub partitions_per_producer: usize,
    /// Bytes in a record's value
    #[arg(long, default_value_t = 1024)]
    pub record_size: usize,
    /// Bytes in a record's key
    #[arg(long, default_value_t = 0)]
    pub key_size: usize,
    /// Records in a batch
    #[arg(long, default_value_t = 128)]
    pub records_per_batch: usize,
    /// The most batches in a request, each for another partition
    #[arg(long, default_value_t = 1)]
    pub batches_per_request: usize,
    /// The most unanswered requests on a connection
    #[arg(long, default_value_t = 5)]
    pub in_flight: usize,
    /// Batches a second, due whatever the broker does [default: as many as it takes]
    #[arg(long)]
    pub rate: Option<u32>,
    /// With a codec the values are like JSON; without, they are random bytes
    #[arg(long, default_value = "none")]
    pub compression: Compression,
    /// When a batch is acknowledged
    #[arg(long, default_value = "all", allow_hyphen_values = true)]
    pub acks: Acks,
    /// Consumers that each read all that is written, as it is written
    #[arg(long, default_value_t = 0)]
    pub consumers: usize,
    /// Send each batch to the Skidway shard that owns its partition
    #[arg(long)]
    pub shard_aware: bool,
}

impl Shape {
    /// 1 KiB records in 128 KiB batches, from 16 producers with a partition each.
    pub const BULK: Self = Self {
        producers: 16,
        partitions_per_producer: 1,
        record_size: 1024,
        key_size: 0,
        records_per_batch: 128,
        batches_per_request: 1,
        in_flight: 5,
        rate: None,
        compression: Compression::None,
        acks: Acks::All,
        consumers: 0,
        shard_aware: false,
    };

    /// The bytes of values in a batch. Throughput counts only these.
    pub fn batch_bytes(&self) -> u64 {
        (self.record_size as u64).saturating_mul(self.records_per_batch as u64)
    }

    /// The mean size of a batch as it is sent and stored.
    pub fn encoded_batch_size(&self) -> usize {
        Payload::new(self).mean_batch_size()
    }

    pub(crate) fn check(&self, partitions: i32) -> Result<()> {
        ensure!(partitions > 0, "a topic needs a partition");
        ensure!(self.key_size <= 256, "a key may have at most 256 bytes");
        ensure!(self.consumers <= 100, "there may be at most 100 consumers");
        for (name, value, most) in [
            ("producers", self.producers, 10_000),
            ("partitions per producer", self.partitions_per_producer, partitions as usize),
            ("record size", self.record_size, 16 << 20),
            ("records per batch", self.records_per_batch, 1 << 20),
            ("bytes in a batch", self.batch_bytes() as usize, 16 << 20),
            ("batches per request", self.batches_per_request, 100),
            ("requests in flight", self.in_flight, 1000),
            ("rate", self.rate.unwrap_or(1) as usize, 10_000_000),
        ] {
            ensure!((1..=most).contains(&value), "{name} must be from 1 to {most}, not {value}");
        }
        Ok(())
    }
}

/// How batches are compressed, at Kafka's default level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs, reason = "they would clutter --help")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Snappy => Self::Snappy,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
        }
    }
}

/// Who must have a batch before it is acknowledged. There is no 0, which would leave nothing to
/// time and no promise to check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Acks {
    /// Every replica that is in sync
    #[value(alias = "-1")]
    All = -1,
    /// The leader
    #[value(name = "1")]
    Leader = 1,
}
