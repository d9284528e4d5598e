//! Starting from files that a run of the engine left, and that the input has changed.

pub(crate) mod damage;
mod files;
pub(crate) mod metadata_log;
pub(crate) mod recovery;
pub(crate) mod roster;
mod storage;
