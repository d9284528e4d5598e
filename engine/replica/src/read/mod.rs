//! Reads that wait for records. Fetch is one caller.

pub(crate) mod delayed_read;
pub(crate) mod request;
pub(crate) mod shard_read;
