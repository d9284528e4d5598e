//! Connections between nodes. Any thread can use this.
//!
//! A connection carries [`Frame`]s, and starts with a hello in each direction, once the nodes have
//! made sure of each other. A shard calls [`dial`]; on the other node, the broker is handed an [`Accepted`].

pub(crate) mod connect;
mod frame;
pub(crate) mod handshake;
pub(crate) mod trust;

pub use frame::{Frame, FrameReader, Limits, push_frame};
pub use handshake::{Accepted, DialError, Dialed, Identity, dial};
