//! A thin blocking Kafka client.
//!
//! A [`Connection`] sends any request. [`Admin`] makes topics and finds leaders, and
//! [`TopicClient`] writes and reads the one topic of a test.

mod access;
mod admin;
mod connection;
mod endpoint;
mod login;
mod topic;
mod transport;

use std::time::{Duration, Instant};

use anyhow::Result;
use skidway_protocol::messages::ApiVersionsRequest;
use skidway_protocol::{ResponseError, shards};

pub use access::Access;
pub use admin::{Admin, Partition, Routes, Topic};
pub use connection::{Connection, MAX_FRAME, decode_response, encode_request, encode_request_from};
pub use endpoint::Endpoint;
pub use login::{authenticate_request, handshake_request};
pub use topic::{
    PRODUCE_VERSION, TopicClient, batch_of, fetch_request, now, produce_request, records_in,
    topic_name, whole_batches,
};
pub use transport::{Transport, tls_config};

use crate::HANG_TIMEOUT;
use crate::system::interrupt;

/// Turns a response's error code into a result.
pub fn check(error_code: i16) -> Result<()> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), |error| Err(error.into()))
}

/// An ApiVersions request, for version 3, that asks Skidway to move the connection to `shard`, or
/// only to say where it is.
pub fn shard_request(shard: Option<u16>) -> ApiVersionsRequest {
    let mut request = ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1".into());
    shards::ask_for(&mut request, shard);
    request
}

/// Repeats `attempt` until it succeeds, gets an error code that no retry cures, or has failed for
/// [`HANG_TIMEOUT`].
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let error = match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let code = error.downcast_ref::<ResponseError>();
        let is_final = code.is_some_and(|code| !code.is_retriable());
        if is_final || start.elapsed() > HANG_TIMEOUT {
            return Err(error);
        }
        // The pause grows with the wait, so that it adds about 1% to any time being measured.
        interrupt::sleep(Duration::from_millis(2) + start.elapsed() / 50)?;
    }
}
