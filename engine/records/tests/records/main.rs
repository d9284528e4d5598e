//! Batches, from building them to compacting them.

mod batches;
mod codecs;
mod compaction;
mod pool;
mod samples;
mod validation;
