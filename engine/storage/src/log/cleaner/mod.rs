//! Removing old records from a log, by retention and by compaction.

pub(crate) mod compactor;
pub(crate) mod retention;
pub(super) mod rewriter;
