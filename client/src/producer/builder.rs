//! A producer's settings.

use std::time::Duration;

use super::Producer;
use crate::client::Client;
use crate::config::{Settings, require, setters, shared_settings};
use crate::{Error, ErrorKind, Result};

/// How many of a producer's batches a broker remembers, to tell a retry from a new one.
const REMEMBERED_BATCHES: usize = 5;
/// A batch or a frame states its length in 31 bits.
const MAX_BYTES: usize = 1 << 30;

/// `acks`: which replicas must have a record before it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acks {
    /// None. A record counts as delivered once it is written to the socket.
    None,
    /// The leader. A change of leader may lose the record.
    Leader,
    /// Every in-sync replica.
    #[default]
    All,
}

impl Acks {
    pub(super) fn to_wire(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Leader => 1,
            Self::All => -1,
        }
    }
}

/// `compression.type`. Each codec needs the cargo feature of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// None.
    #[default]
    None,
    /// gzip, the slowest.
    #[cfg(feature = "gzip")]
    Gzip,
    /// Snappy.
    #[cfg(feature = "snappy")]
    Snappy,
    /// LZ4, the fastest.
    #[cfg(feature = "lz4")]
    Lz4,
    /// Zstandard, usually the smallest.
    #[cfg(feature = "zstd")]
    Zstd,
}

/// Where records go that have neither a key nor a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keyless {
    /// To one partition until its batch is full or sent, then to another. Partitions with no leader
    /// are skipped, and those with a backlog get fewer records.
    #[default]
    ByBatch,
    /// Each record to the next partition, which makes batches smaller.
    RoundRobin,
}

#[derive(Clone, Debug)]
pub(super) struct Config {
    pub(super) acks: Acks,
    pub(super) batch_size: usize,
    pub(super) linger: Duration,
    pub(super) retries: u32,
    pub(super) max_in_flight: usize,
    pub(super) delivery_timeout: Duration,
    pub(super) unknown_topic_timeout: Duration,
    pub(super) max_block: Duration,
    pub(super) buffer_memory: usize,
    pub(super) max_request_size: usize,
    pub(super) compression: skidway_records::Compression,
    pub(super) keyless: Keyless,
    pub(super) idempotent: bool,
    pub(super) transactional_id: Option<String>,
    pub(super) transaction_timeout: Duration,
    /// Whether to follow KIP-890 where the cluster does.
    pub(super) transaction_v2: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            batch_size: 256 << 10,
            linger: Duration::ZERO,
            retries: u32::MAX,
            max_in_flight: REMEMBERED_BATCHES,
            delivery_timeout: Duration::from_secs(120),
            unknown_topic_timeout: Duration::from_secs(10),
            max_block: Duration::from_secs(60),
            buffer_memory: 32 << 20,
            max_request_size: 1 << 20,
            compression: skidway_records::Compression::None,
            keyless: Keyless::ByBatch,
            idempotent: true,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            transaction_v2: true,
        }
    }
}

/// Builds a [`Producer`]. Each method names the Kafka setting that it corresponds to.
#[derive(Clone, Debug)]
pub struct ProducerBuilder {
    settings: Settings,
    config: Config,
    requested: Requested,
}

/// The settings that [`Config`] has only in their checked form.
#[derive(Clone, Debug, Default)]
struct Requested {
    compression: Compression,
    compression_level: Option<i32>,
    idempotent: Option<bool>,
}

impl Producer {
    /// Returns a builder. `bootstrap` is a comma-separated list of `host:port`.
    pub fn builder(bootstrap: &str) -> ProducerBuilder {
        let settings = Settings { auto_create_topics: true, ..Settings::new(bootstrap) };
        ProducerBuilder { settings, config: Config::default(), requested: Requested::default() }
    }
}

impl ProducerBuilder {
    setters! { config:
        /// `acks`. The default is [`Acks::All`].
        acks(acks: Acks);
        /// `batch.size`: the bytes, before compression, at which a batch is full. A batch that the
        /// broker finds too large is split. The default is 256 KiB.
        batch_size(bytes: usize);
        /// `linger.ms`: how long a batch that is not full waits for more records. The default is
        /// zero: records gather only while the connection is busy.
        linger(time: Duration);
        /// `retries`: how many times a batch is sent again after a retriable error. By default only
        /// [`delivery_timeout`](Self::delivery_timeout) limits that.
        retries(count: u32);
        /// `max.in.flight.requests.per.connection`. The default is 5, the most that idempotence
        /// allows. Without idempotence, only 1 keeps records in order through retries.
        max_in_flight(requests: usize);
        /// `delivery.timeout.ms`: the time from `send` until an unacknowledged record fails,
        /// including linger and retries. The default is 2 minutes.
        delivery_timeout(timeout: Duration);
        /// How long records wait for a topic that the cluster says does not exist. The default is
        /// 10 seconds.
        unknown_topic_timeout(timeout: Duration);
        /// `max.block.ms`: how long a call waits for room in the buffer, or for the transaction's
        /// coordinator. The default is 1 minute.
        max_block(timeout: Duration);
        /// `buffer.memory`: the bytes of records that may await acknowledgement. The default is
        /// 32 MiB.
        buffer_memory(bytes: usize);
        /// `max.request.size`: the most bytes of records in a request, before compression. It also
        /// limits the size of one record. The default is 1 MiB.
        max_request_size(bytes: usize);
        /// Where records without a key go. The default is [`Keyless::ByBatch`].
        keyless(spread: Keyless);
        /// `transaction.timeout.ms`: how long the coordinator lets a transaction stay open. The
        /// default is 1 minute.
        transaction_timeout(timeout: Duration);
        /// `transactional.id`: makes every record part of a transaction. A producer that starts
        /// with this id fences any earlier one, and aborts the transaction that it left open.
        transactional_id(id: impl Into<String>) => Some(id.into());
    }

    setters! { requested:
        /// `compression.type`. It runs on the [`executor`](Self::executor). The default is none.
        compression(compression: Compression);
        /// `compression.gzip.level`, 1 to 9, or `compression.zstd.level`, up to 22. The defaults
        /// are 6 and 3, and the other codecs have no levels.
        compression_level(level: i32) => Some(level);
        /// `enable.idempotence`: stops retries from repeating or reordering records. It needs
        /// [`Acks::All`], retries and at most 5 requests in flight. By default it is on if those hold.
        idempotent(on: bool) => Some(on);
    }

    setters! { settings:
        /// Whether to ask for topics that do not exist to be created, which the broker's
        /// `auto.create.topics.enable` must allow too. It is on by default.
        auto_create_topics(on: bool);
    }

    /// Lets the project's tests use transaction version 1 on a cluster that has version 2. It is
    /// not part of the public API.
    #[doc(hidden)]
    #[must_use]
    pub fn __second_generation(mut self, on: bool) -> Self {
        self.config.transaction_v2 = on;
        self
    }

    shared_settings!();

    /// Checks the settings and starts the producer, which connects in the background. Records
    /// that are sent before a broker can be reached wait for one.
    pub fn build(self) -> Result<Producer> {
        let config = self.config()?;
        Ok(Producer::start(Client::start(self.settings)?, config))
    }

    /// Like [`build`](Self::build), but waits until a broker has answered at its advertised
    /// address. If none does, it fails at once or within `connect_timeout`, with the reason. When
    /// this returns, a transactional producer has fenced the earlier ones with its id.
    pub async fn connect(self) -> Result<Producer> {
        let producer = self.build()?;
        producer.ready().await.map(|()| producer)
    }

    /// Like [`connect`](Self::connect), for a program without an async runtime.
    #[cfg(feature = "tokio")]
    pub fn connect_blocking(self) -> Result<crate::blocking::Producer> {
        let connecting = self.executor(crate::Executor::thread()).connect();
        crate::blocking::block_on(connecting).map(crate::blocking::Producer::new)
    }

    /// Like [`build`](Self::build), for a program without an async runtime.
    #[cfg(feature = "tokio")]
    pub fn build_blocking(self) -> Result<crate::blocking::Producer> {
        let built = self.executor(crate::Executor::thread()).build();
        built.map(crate::blocking::Producer::new)
    }

    fn config(&self) -> Result<Config> {
        let mut config = self.config.clone();
        require(config.max_in_flight > 0, "max_in_flight cannot be zero")?;
        require(
            config.linger < config.delivery_timeout,
            "delivery_timeout must be longer than linger",
        )?;
        for (name, bytes) in
            [("buffer_memory", config.buffer_memory), ("max_request_size", config.max_request_size)]
        {
            let valid = (1024..=MAX_BYTES).contains(&bytes);
            require(valid, format_args!("{name} must be from 1 KiB to 1 GiB"))?;
        }
        config.batch_size = config.batch_size.min(config.max_request_size);

        let transactional = config.transactional_id.as_ref();
        let fits = |id: &String| (1..=i16::MAX as usize).contains(&id.len());
        require(transactional.is_none_or(fits), "transactional_id must be 1 to 32,767 bytes")?;
        let possible = config.acks == Acks::All
            && config.retries > 0
            && config.max_in_flight <= REMEMBERED_BATCHES;
        config.idempotent =
            self.requested.idempotent.unwrap_or(possible || transactional.is_some());
        require(
            possible || !config.idempotent,
            "idempotence and transactions need Acks::All, retries, and max_in_flight of 5 or less",
        )?;
        require(config.idempotent || transactional.is_none(), "transactions need idempotence")?;
        config.compression = self.codec()?;
        Ok(config)
    }

    fn codec(&self) -> Result<skidway_records::Compression> {
        use skidway_records::Compression as Codec;
        let Requested { compression, compression_level, .. } = self.requested;
        match (compression, compression_level) {
            (Compression::None, None) => Ok(Codec::None),
            #[cfg(feature = "gzip")]
            (Compression::Gzip, level @ (None | Some(1..=9))) => {
                Ok(Codec::Gzip(level.unwrap_or(6)))
            }
            #[cfg(feature = "snappy")]
            (Compression::Snappy, None) => Ok(Codec::Snappy),
            #[cfg(feature = "lz4")]
            (Compression::Lz4, None) => Ok(Codec::Lz4),
            #[cfg(feature = "zstd")]
            (Compression::Zstd, level @ (None | Some(-131_072..=22))) => {
                Ok(Codec::Zstd(level.unwrap_or(3)))
            }
            _ => {
                let reason = format_args!("invalid compression_level for {compression:?}");
                Err(Error::new(ErrorKind::InvalidInput, reason))
            }
        }
    }
}
