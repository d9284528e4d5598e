//! Partitions on disk: segments, the journal, the cache, checkpoints, recovery, retention, compaction,
//! and the state of producers and transactions.
//!
//! Read these in order:
//!
//! - [`DataDir`]: one per disk. Opening it recovers whatever the last run left. [`DataDirs`] opens
//!   all of a node's.
//! - [`Store`]: one per shard in each directory. It owns a journal, a cache and a checkpoint.
//! - [`Log`]: one per partition. Appends and reads of recent data are synchronous; an [`Observer`]
//!   is called when the disk has caught up. [`Store::release`] lets it move to another shard, and
//!   a [`FutureLog`] to another directory.
//!
//! The checkpoint decides which logs and segments exist. Whatever destroys data changes the
//! checkpoint first and the files afterwards. After a crash, recovery finishes the job.
//!
//! Imports point down: `store`, `log`, `journal`, `env`, `data_dir`, `recovery`, and at the bottom
//! the rules and formats in `compaction` and `manifest`.

mod append_result;
mod batch_range;
mod blocks;
mod checkpoint;
mod compaction;
mod config;
mod data_dir;
mod data_dirs;
mod decode;
mod empty_batch;
mod env;
mod fs;
mod growing_file;
mod journal;
mod layout;
mod log;
mod manifest;
mod mirror;
mod open_error;
mod recovery;
mod replica_locations;
mod scan;
mod segment_source;
mod store;
mod timeout_disk;
mod unopened_log;
mod volume;

pub use append_result::{AppendError, Appended};
pub use config::{Compaction, LogConfig, NodeLimits, StoreConfig};
pub use data_dir::DataDir;
pub use data_dirs::DataDirs;
pub use env::counters::Counters;
pub use log::{
    CopyError, CopyProgress, FrozenLog, FutureLog, Log, Observer, ProducerCursor, ProducerPage,
    Read, ReadError, ReleaseError, RepairBatches, RepairError, RepairSource, StagedProducers,
};
pub use manifest::{AbortedTxn, BatchBoundary, Index, OpenTransaction, ProducerState, SegmentId};
pub use open_error::OpenError;
pub use recovery::examine::{DamagedRange, Examination, ExaminedLog, examine};
pub use recovery::workers::{RecoveryJob, RecoveryLimits, RecoveryWorkers};
pub use replica_locations::{DirReplicas, LocationChange, LogRef, ReplicaLocations};
pub use segment_source::{SegmentData, SegmentSource, SourceFuture};
pub use store::Store;
