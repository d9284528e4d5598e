//! A small blocking Kafka client.

mod access;
mod admin;
mod connection;
mod endpoint;
mod login;
mod transport;

use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::ResponseError;

pub use access::{Access, Security};
pub use admin::{Admin, Partition, Routes, Topic};
pub(crate) use connection::MAX_FRAME;
pub use connection::{Connection, decode_response, encode_request};
pub use endpoint::Endpoint;
pub(crate) use transport::Transport;

use crate::system::interrupt;

/// Turns a response's error code into a result.
pub fn check(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

/// Repeats `attempt` until it succeeds, gets an error code that no retry cures, or has failed for
/// two minutes.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let error = match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let code = error.downcast_ref::<ResponseError>();
        let is_final = code.is_some_and(|code| !code.is_retriable());
        if is_final || start.elapsed() > Duration::from_secs(120) {
            return Err(error);
        }
        // The pause grows with the wait, so that it adds about 1% to any time being measured.
        interrupt::sleep(Duration::from_millis(2) + start.elapsed() / 50)?;
    }
}
