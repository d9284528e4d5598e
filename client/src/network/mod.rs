//! Connections to brokers, as queues of bytes. Read [`Connection`] first.

mod connection;
mod disconnect_diagnosis;
mod handshake;
mod pool;
mod requests;
#[cfg(feature = "sasl")]
mod session;

pub(crate) use connection::{Connection, PendingFrame};
pub(crate) use handshake::api_versions_request;
pub(crate) use pool::{Pool, Route, TrafficClass};
pub(crate) use requests::Expect;
