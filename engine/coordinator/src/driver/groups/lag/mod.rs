//! How far groups are behind: [all of a shard's](totals), [one in detail](detail), and
//! [over time](sampler).
//!
//! Clients decide how many groups, members and offsets there are. So all the work is done in short
//! steps, and a result keeps only what lags most.

pub(in crate::driver) mod detail;
mod ends;
mod highest;
mod reader;
pub(super) mod sampler;
pub(in crate::driver) mod totals;

/// The most groups, members or partitions in one result.
const MOST_KEPT: usize = 1000;
