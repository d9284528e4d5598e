//! Moving batches between brokers.
//!
//! A leader's shard has one [`sender`] to each follower node, which carries a [`FollowerStream`] for each
//! partition. At the other end it is a [`receiver`], on whichever shard took the connection. The leader
//! sends slices of its log's own chunks, while its own write is still under way.

mod catch_up;
mod receiver;
mod repair;
mod sender;
mod stream;

pub(crate) use self::receiver::{ReceiverId, ReplicationReceivers};
pub(crate) use self::repair::repair;
pub(crate) use self::sender::{Reachability, ReplicationSenders};
pub(crate) use self::stream::FollowerStream;
