//! A client for Skidway and Apache Kafka, made for latency-sensitive services.
//!
//! Start with [`Producer`], [`Consumer`] or [`Admin`]. Each has a builder, is cheap to clone, and
//! does its I/O in one background task, on the [`Executor`] of your choice. Every future is safe to
//! drop, and every [`Error`] says whether to retry.
//!
//! ```no_run
//! use skidway_client::consumer::{Event, OffsetReset};
//! use skidway_client::{Consumer, Producer, Record};
//!
//! # async fn example() -> skidway_client::Result<()> {
//! let producer = Producer::builder("127.0.0.1:9092").connect().await?;
//! producer.send(Record::to("greetings").value("hello")).await?;
//! producer.close().await?;
//!
//! let consumer = Consumer::builder("127.0.0.1:9092").group("readers");
//! let consumer = consumer.offset_reset(OffsetReset::Earliest).connect().await?;
//! consumer.subscribe(["greetings"])?;
//! loop {
//!     if let Event::Records(records) = consumer.poll().await? {
//!         records.iter().for_each(|record| println!("{:?}", record.value()));
//!     }
//! }
//! # }
//! ```
//!
//! | Cargo feature | Default | Gives |
//! |---|---|---|
//! | `tokio` | on | `Executor::tokio`, `Executor::thread` and the `blocking` module |
//! | `glommio-ng` | off | `Executor::glommio`, which needs io_uring |
//! | `tls` | on | `Tls`, and `tls` on every builder |
//! | `sasl` | on | `Login`, `login` on every builder, and [`Admin`]'s calls for users |
//! | `gzip`, `lz4`, `snappy`, `zstd` | on | That codec, for writing and reading |

pub mod admin;
#[cfg(feature = "tokio")]
pub mod blocking;
mod client;
mod cluster;
mod config;
pub mod consumer;
mod error;
#[cfg(feature = "sasl")]
mod login;
mod network;
pub mod producer;
mod retry;
mod runtime;
mod sync;
mod time;
#[cfg(feature = "tls")]
mod tls;
mod types;

pub use admin::{Admin, AdminBuilder};
pub use consumer::{Consumer, ConsumerBuilder};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "sasl")]
pub use login::{Login, Mechanism};
pub use producer::{Producer, ProducerBuilder, Record};
pub use runtime::Executor;
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use types::{Commit, GroupMetadata, TopicPartition};

/// How the project's simulator gives a client its time, randomness and sockets. It is not part of
/// the public API, and may change in any release.
#[doc(hidden)]
pub mod __driver {
    pub use skidway_dial::{Connector, Lookup};

    pub use crate::runtime::{Core, Runtime, Socket, executor};
    pub use crate::time::Clock;
}
