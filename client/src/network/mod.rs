//! Connections to brokers, as queues of bytes. Read [`Link`] first.

mod handshake;
mod inquest;
mod link;
mod pool;
mod reply;
#[cfg(feature = "sasl")]
mod session;
mod wire;

pub(crate) use link::Link;
pub(crate) use pool::{Lane, Pool, Route};
pub(crate) use reply::{Frame, Reply};
pub(crate) use wire::Expect;
