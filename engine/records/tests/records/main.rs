//! Batches, from building them to compacting them.

mod batches;
mod codecs;
mod compaction;
mod samples;
mod validation;
