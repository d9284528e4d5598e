//! Partitions on disk: segments, the journal, the cache, checkpoints, recovery, retention, compaction
//! and what they know of transactions.
//!
//! Read these in order:
//!
//! - [`DataDir`]: one a node. Opening it recovers whatever the last run left.
//! - [`Store`]: one a shard. It owns the shard's journal, cache and checkpoint.
//! - [`Log`]: one a partition. Appends and reads of recent data are synchronous; an [`Observer`]
//!   hears when the disk has caught up.
//!
//! The checkpoint is the truth about which logs and segments exist. Whatever destroys data changes
//! the checkpoint first and the files afterwards, and recovery finishes the job.

mod blocks;
mod checkpoint;
mod compaction;
mod config;
mod contents;
mod data_dir;
mod filler;
mod journal;
mod layout;
mod log;
mod mirror;
mod recovery;
mod run;
mod scan;
mod store;

pub use config::{Compaction, LogConfig, StoreConfig};
pub use contents::{Aborted, OpenTransaction, ProducerState};
pub use data_dir::{DataDir, OpenError};
pub use log::{AppendError, Appended, Log, Observer, Read, ReadError, RepairError};
pub use recovery::examine::{DamagedRange, Examination, ExaminedLog, examine};
pub use store::{Counters, Store};
