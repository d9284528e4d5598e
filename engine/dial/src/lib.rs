//! From `host:port` to a connection, for nodes and the client alike. None of it does I/O.
//!
//! Read [`Dial`] first. It takes a name's addresses from a [`NameCache`], so that a slow resolver
//! is waited for only once, and overlaps its attempts, as in Happy Eyeballs (RFC 8305). A
//! [`Connector`] does the lookups and makes the sockets. Times count from any fixed origin.

mod dial;
mod names;

pub use dial::{Connector, Dial};
pub use names::{Lookup, NameCache, Unconfirmed};
