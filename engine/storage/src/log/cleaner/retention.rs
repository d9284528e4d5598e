//! Raising a log's start, and removing the segments before it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use skidway_host::BLOCK;
use skidway_records::{Offset, Timestamp};

use crate::config::millis;
use crate::env::StoreEnv;
use crate::log::files::LogFiles;
use crate::log::state::{LogState, Mode, SharedState};
use crate::log::writer::SegmentWriter;
use crate::manifest::Segment;

pub(crate) struct Retention {
    env: Rc<StoreEnv>,
    state: Rc<SharedState>,
    files: Rc<LogFiles>,
    writer: Rc<SegmentWriter>,
    /// Segments that are out of the manifest, but whose files remain.
    expired: RefCell<Vec<Segment>>,
}

/// What one check of retention has deleted from a log.
pub(crate) struct Expiry {
    /// As `topic-index`.
    pub(crate) partition: String,
    pub(crate) offsets: Range<Offset>,
    pub(crate) bytes: u64,
    /// The configs whose limits were passed.
    pub(crate) cause: &'static str,
}

impl Expiry {
    fn new(state: &LogState, offsets: Range<Offset>, now: Timestamp) -> Self {
        let (name, limit) = (&state.manifest.name, state.config().retention.map(millis));
        let segments = state.manifest.segments.iter().filter(|it| !it.is_empty());
        let gone =
            segments.filter(|it| offsets.start < it.end.offset && it.end.offset <= offsets.end);
        let is_old = |it: &Segment| {
            limit.is_some_and(|limit| now.0.saturating_sub(it.latest_time().0) > limit)
        };
        let cause = match (gone.clone().any(is_old), gone.clone().all(is_old)) {
            (_, true) => "retention.ms",
            (true, false) => "retention.ms,retention.bytes",
            (false, false) => "retention.bytes",
        };
        let partition = format!("{}-{}", name.topic(), name.partition.index);
        Self { partition, bytes: gone.map(Segment::size).sum(), offsets, cause }
    }
}

impl Retention {
    pub(in crate::log) fn new(writer: &Rc<SegmentWriter>) -> Self {
        Self {
            env: Rc::clone(&writer.env),
            state: Rc::clone(&writer.state),
            files: Rc::clone(&writer.files),
            writer: Rc::clone(writer),
            expired: RefCell::default(),
        }
    }

    /// Applies retention, rolls by age, and frees what an idle log holds. Says if the start rose.
    pub(in crate::log) fn apply(&self) -> Option<Expiry> {
        let (state, now) = (&mut *self.state.borrow_mut(), self.env.now());
        let start = state.manifest.retained_from(now, state.config());
        let earlier = std::mem::replace(&mut state.manifest.start, start);
        let expiry = (earlier < start).then(|| Expiry::new(state, earlier..start, now));
        state.tail.evict_before(start);
        let active = state.manifest.active();
        let idle_for = now.0.saturating_sub(active.last_append.0);
        let is_expired = !active.is_empty() && start == active.end.offset;
        if is_expired || state.is_due_to_roll(None, now) {
            self.writer.roll(&mut state.manifest);
            if is_expired {
                self.env.drain.request();
            }
        } else if idle_for >= millis(self.env.config.checkpoint_interval) {
            self.writer.trim(BLOCK as u64);
        }
        if expiry.is_some() {
            self.writer.note_change();
        }
        for segment in &mut state.manifest.segments {
            segment.index.unload_if_unused();
        }
        self.writer.schedule(state);
        expiry
    }

    pub(in crate::log) fn advance_start(&self, offset: Offset) -> impl Future<Output = ()> + '_ {
        let manifest = &mut self.state.borrow_mut().manifest;
        let offset = offset.min(manifest.end());
        if offset > manifest.start {
            manifest.start = offset;
            self.writer.note_change();
        }
        async move {
            if self.writer.flushed() < offset {
                self.writer.flush().await;
            }
            self.writer.commit().await;
            // The log may be going to another directory, whose checkpoint has the earlier start.
            if self.state.borrow().mode == Mode::Releasing {
                drop(self.files.lock.lock().await);
            }
            self.delete_expired_if_due();
        }
    }

    pub(crate) fn delete_expired_if_due(&self) {
        if self.state.borrow().manifest.expired() > 0 || !self.expired.borrow().is_empty() {
            self.env.delete_queue.add_expiring(self.writer.key);
        }
    }

    /// Takes the segments before the start out of the manifest, and so out of the next checkpoint.
    pub(crate) fn unlist_expired(&self) {
        let state = &mut *self.state.borrow_mut();
        if state.mode == Mode::Open && self.files.lock.try_lock().is_some() {
            self.expired.borrow_mut().extend(state.manifest.remove_expired());
        }
    }

    /// Leaves the files of the unlisted segments for the caller to remove.
    pub(in crate::log) fn take_expired(&self) -> Vec<Segment> {
        self.expired.take()
    }

    /// Takes on the unlisted segments that the log had on its last shard.
    pub(in crate::log) fn add_expired(&self, segments: Vec<Segment>) {
        self.expired.borrow_mut().extend(segments);
    }

    /// Removes the files of the unlisted segments. The checkpoint must have dropped them.
    pub(crate) async fn remove_expired(&self) {
        while let Some(files_lock) = self.files.lock.try_lock() {
            let Some(segment) = self.expired.borrow_mut().pop() else {
                return;
            };
            let unlinked = self.files.hold_unlinked(&segment).await;
            self.files.remove_segment(&segment).await;
            self.env.count(|counters| counters.segments_removed += 1);
            drop(files_lock);
            if let Some(file) = unlinked {
                file.release(&self.env).await;
            }
        }
    }
}
