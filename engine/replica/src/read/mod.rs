//! Reads that wait for records. Fetch is one caller.
//!
//! The shard that has the request makes a [`plan::ReadPlan`], and asks each shard that owns some of
//! its partitions. Those count what they have, and read nothing until the sum is enough. Each then
//! answers once. A shard that has more than its share of the reply declines, and is asked again
//! with an allowance. So each byte is read once, and a reply is no larger than on one shard.

pub(crate) mod delayed_read;
mod exchange;
mod plan;
pub(crate) mod request;
pub(crate) mod shard_read;
mod source;
mod watches;
