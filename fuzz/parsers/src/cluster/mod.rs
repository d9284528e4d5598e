//! The FlatBuffers that nodes send and store.

pub(crate) mod peer_frames;
mod quorum;
pub(crate) mod samples;
pub(crate) mod snapshots;
