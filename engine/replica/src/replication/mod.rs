//! Moving batches between brokers.
//!
//! A leader's shard has one [`sender`] for each follower node, which carries a [`stream`] for each
//! partition. At the other end is a [`receiver`], on whichever shard took the connection. The leader
//! sends slices of its log's own chunks, while its own write is still under way.

mod catch_up;
mod move_throttle;
pub(crate) mod receiver;
pub(crate) mod repair;
pub(crate) mod reports;
pub(crate) mod sender;
pub(crate) mod stream;
