//! A small blocking Kafka client.

mod connection;

pub use connection::{Connection, decode_response, encode_request};
