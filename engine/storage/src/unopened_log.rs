//! A log that no shard has open: one that recovery found, or one on its way between two shards.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::manifest::{LogManifest, Segment};

/// All of it is in flushed segments.
pub(crate) struct UnopenedLog {
    pub(crate) manifest: LogManifest,
    pub(crate) handoff: Option<Box<Handoff>>,
}

impl From<LogManifest> for UnopenedLog {
    fn from(manifest: LogManifest) -> Self {
        Self { manifest, handoff: None }
    }
}

/// What the shard that released a log leaves to the next.
#[derive(Default)]
pub(crate) struct Handoff {
    /// How often the log has been released in this run.
    pub(crate) moves: u64,
    pub(crate) adoption: Adoption,
    /// Segments that the manifest no longer lists, and that are still to be removed.
    pub(crate) expired_segments: Vec<Segment>,
}

/// Tells the shard that released a log when its checkpoint may stop listing it.
#[derive(Clone, Default)]
pub(crate) struct Adoption(Arc<AtomicBool>);

impl Adoption {
    /// Whether the checkpoint of the log's next shard lists it.
    pub(crate) fn is_durable(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub(crate) fn set_durable(&self) {
        self.0.store(true, SeqCst);
    }
}
