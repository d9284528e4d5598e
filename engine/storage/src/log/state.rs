//! The data that all parts of a log share: which batches it holds, and whether it takes more.

use std::cell::{Ref, RefCell, RefMut};
use std::ops::Range;
use std::rc::Weak;

use skidway_records::{BatchHeader, Offset, PartitionId, Timestamp};

use super::tail::Tail;
use crate::config::{LogConfig, millis};
use crate::env::eviction::Evict;
use crate::manifest::{LogManifest, Segment, SegmentId};

/// Receives a log's events. The store's own tasks call it with nothing borrowed, so it may use any
/// log. It is never called from inside one of a log's synchronous methods.
pub trait Observer {
    /// The log's written or flushed offset has risen, or retention has raised its start.
    fn progressed(&self, partition: PartitionId);

    /// A read found damaged batches at `offsets`. They need a [repair](crate::Log::repair_from).
    fn damaged(&self, partition: PartitionId, offsets: Range<Offset>);
}

/// Whether a log takes appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Open,
    /// Being truncated or reset.
    Truncating,
    /// Being flushed, to move to another shard or directory.
    Releasing,
    Closed,
    /// Deleted or released: its files are no longer its own.
    Deleted,
}

pub(super) struct LogState {
    pub(super) manifest: LogManifest,
    pub(super) tail: Tail,
    pub(super) mode: Mode,
    /// How often the end went back. A task compares it before and after it waits.
    pub(super) truncations: u64,
    pub(super) observer: Weak<dyn Observer>,
    config: LogConfig,
    /// In milliseconds. It is derived from `config` once, because every append needs it.
    max_segment_age: i64,
}

impl LogState {
    #[inline]
    pub(super) fn config(&self) -> &LogConfig {
        &self.config
    }

    pub(super) fn set_config(&mut self, config: LogConfig) {
        (self.max_segment_age, self.config) = (max_segment_age(&config), config);
    }

    /// Whether batches that the log held at this count of `truncations` may never reach the disk.
    pub(super) fn has_lost(&self, truncations: u64) -> bool {
        self.truncations != truncations || self.mode == Mode::Deleted
    }

    /// The segment with this `id`, unless it has changed or the log is deleted.
    pub(super) fn live_segment(&mut self, id: SegmentId) -> Option<&mut Segment> {
        let is_live = self.mode != Mode::Deleted;
        self.manifest.unchanged(id).filter(|_| is_live)
    }

    /// Whether the `next` batch belongs in a new segment. With none, whether the active one is too old.
    #[inline]
    pub(super) fn is_due_to_roll(&self, next: Option<&BatchHeader>, now: Timestamp) -> bool {
        let (active, bytes) = (self.manifest.active(), next.map_or(0, BatchHeader::size));
        let time = next.and_then(|header| Timestamp::from_wire(header.max_timestamp().0));
        !active.is_empty()
            && (active.size() + bytes as u64 > self.config.segment_bytes
                || active.span(time, now) > self.max_segment_age)
    }
}

/// Only sealed segments are compacted, so the compaction lag limits a segment's age too.
fn max_segment_age(config: &LogConfig) -> i64 {
    let max_lag = config.compaction.as_ref().map(|settings| settings.max_lag);
    millis(max_lag.map_or(config.segment_age, |lag| lag.min(config.segment_age)))
}

/// A [`LogState`] that several tasks use. None keeps it borrowed while it waits.
pub(super) struct SharedState(RefCell<LogState>);

impl SharedState {
    pub(super) fn new(
        manifest: LogManifest,
        config: LogConfig,
        observer: Weak<dyn Observer>,
    ) -> Self {
        Self(RefCell::new(LogState {
            manifest,
            tail: Tail::default(),
            mode: Mode::Open,
            truncations: 0,
            observer,
            max_segment_age: max_segment_age(&config),
            config,
        }))
    }

    #[inline]
    pub(super) fn borrow(&self) -> Ref<'_, LogState> {
        self.0.borrow()
    }

    #[inline]
    pub(super) fn borrow_mut(&self) -> RefMut<'_, LogState> {
        self.0.borrow_mut()
    }

    #[inline]
    pub(super) fn start(&self) -> Offset {
        self.borrow().manifest.start
    }

    #[inline]
    pub(super) fn end(&self) -> Offset {
        self.borrow().manifest.end()
    }

    pub(super) fn last_stable_offset(&self) -> Offset {
        self.borrow().manifest.last_stable_offset()
    }

    pub(super) fn purged_below(&self) -> Offset {
        self.borrow().manifest.cleaned.purged_below
    }

    /// Calls the observer, if it still exists, with nothing borrowed.
    #[inline]
    pub(super) fn notify(&self, call: impl FnOnce(&dyn Observer, PartitionId)) {
        let state = self.borrow();
        let (observer, partition) = (state.observer.upgrade(), state.manifest.name.partition);
        drop(state);
        if let Some(observer) = observer {
            call(&*observer, partition);
        }
    }
}

impl Evict for SharedState {
    fn evict(&self, first: Offset) {
        self.borrow_mut().tail.evict(first);
    }
}
