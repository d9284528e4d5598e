//! Moving batches between brokers.
//!
//! A leader's shard has one [`link`] to each follower node, which carries a [`Stream`] for each
//! partition. At the other end it is a [`feed`], on whichever shard took the connection. The leader
//! sends slices of its log's own chunks, while its own write is still under way.

mod catch_up;
mod feed;
mod link;
mod repair;
mod stream;

pub(crate) use self::feed::{FeedId, Feeds};
pub(crate) use self::link::{Links, Reachability};
pub(crate) use self::repair::repair;
pub(crate) use self::stream::Stream;
