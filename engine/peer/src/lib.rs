//! Connections between nodes. Any thread can use them.
//!
//! Read [`PeerConnection`] first. It carries [`Frame`]s, after the nodes have authenticated each other
//! and exchanged a [`Hello`]. A shard calls [`dial`]; on the other node, the broker is handed an
//! [`Accepted`]. [`rpc`] carries requests from one broker to another.

pub mod codec;
mod connect;
mod connection;
mod frame;
mod handshake;
mod hello;
pub mod lineage;
mod peer_shard;
pub mod rpc;
mod trust;

pub use connect::{connect, prefetch};
pub use connection::{ConnectionError, PeerConnection, until_broken};
pub use frame::{Frame, FrameReader, Limits, push_frame};
pub use handshake::{Accepted, DialError, Dialed, Identity, dial, greet, read_hello, send_hello};
pub use hello::{HandshakeError, HandshakeErrorKind, Hello, Peer, Purpose, Voters};
pub use peer_shard::PeerShard;
pub use trust::{Authenticated, Trust};

pub use skidway_settings::PeerSecret;
