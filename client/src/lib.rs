//! A client for Skidway and Apache Kafka.

// Until the administrator uses the consumer's assignment parser.
#![allow(unused_imports)]

pub mod admin;
#[cfg(feature = "tokio")]
pub mod blocking;
mod client;
mod cluster;
mod config;
pub mod consumer;
mod error;
mod network;
pub mod producer;
mod retry;
mod runtime;
mod sync;
mod time;
mod types;

pub use admin::{Admin, AdminBuilder};
pub use consumer::{Consumer, ConsumerBuilder};
pub use error::{Error, ErrorKind, Result};
pub use producer::{Producer, ProducerBuilder, Record};
pub use runtime::Executor;
pub use types::{Commit, GroupMetadata, TopicPartition};

/// How the project's simulator gives a client its time, randomness and sockets. It is no part of
/// the public API, and may change in any release.
#[doc(hidden)]
pub mod __driver {
    pub use crate::runtime::{Core, Runtime, Socket, executor};
    pub use crate::time::Clock;
}
