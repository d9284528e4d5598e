//! Taking a log's batches from its tail to the disk.
//!
//! A large append goes straight to its segment. Small ones go to the journal first, and reach the
//! segment later. The writer follows both routes, and knows how far the log is written and flushed.

mod cursor;
mod progress;
pub(crate) mod queues;

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::replace;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use skidway_host::{Instant, Signal, WriteMode};
use skidway_records::{BatchHeader, LeaderEpoch, Offset};

use self::cursor::{SegmentWrite, WriteCursor, WriteStep};
use self::progress::Progress;
use self::queues::{SegmentJob, WriteQueues};
use super::files::LogFiles;
use super::state::{LogState, Mode, SharedState};
use crate::blocks::{block_offset, block_start, gather, read_at};
use crate::empty_batch::span;
use crate::env::StoreEnv;
use crate::env::checkpointer::{CheckpointId, CheckpointWaiter};
use crate::fs::{flush_file, is_full};
use crate::journal::round::JournalEntry;
use crate::journal::{JournalWriter, RoundBuilder};
use crate::layout::{LogKey, SegmentFile};
use crate::manifest::{LogManifest, Segment, SegmentId};

pub(crate) struct SegmentWriter {
    pub(super) env: Rc<StoreEnv>,
    pub(super) state: Rc<SharedState>,
    pub(super) files: Rc<LogFiles>,
    pub(super) key: LogKey,
    queues: Rc<WriteQueues>,
    this: Weak<Self>,
    progress: RefCell<Progress>,
    cursor: RefCell<WriteCursor>,
    queued: Queued,
    /// Whether the journal's next round should record how far the log is flushed.
    mark_wanted: Cell<bool>,
    /// Nothing is written before this checkpoint is durable. So recovery knows every log and every
    /// leader epoch that it can meet, and can detect a damaged epoch, which no CRC covers.
    required_checkpoint: Cell<CheckpointId>,
    /// How many snapshots were taken, and the number of the one that is saved.
    snapshots_taken: Cell<u64>,
    snapshot_saved: Cell<u64>,
    /// Raised when a write or a flush ends.
    io_completed: Signal,
}

/// Which of the store's queues the log is in, so that it joins each only once.
#[derive(Default)]
struct Queued {
    journal: Cell<bool>,
    journal_flush: Cell<bool>,
    mark: Cell<bool>,
    drain: Cell<bool>,
    write_behind: Cell<bool>,
    flush_timer: Cell<Option<Instant>>,
}

impl SegmentWriter {
    pub(super) fn new(
        state: &Rc<SharedState>,
        files: &Rc<LogFiles>,
        queues: &Rc<WriteQueues>,
    ) -> Rc<Self> {
        let (env, manifest) = (&files.env, &state.borrow().manifest);
        env.checkpointer.note_changed(manifest.name.key());
        Rc::new_cyclic(|this: &Weak<Self>| Self {
            env: Rc::clone(env),
            state: Rc::clone(state),
            files: Rc::clone(files),
            key: manifest.name.key(),
            queues: Rc::clone(queues),
            this: this.clone(),
            progress: RefCell::new(Progress::at(manifest.end())),
            cursor: RefCell::new(WriteCursor::at(manifest.active())),
            queued: Queued::default(),
            mark_wanted: Cell::new(false),
            required_checkpoint: Cell::new(env.checkpointer.request_for(this.clone())),
            snapshots_taken: Cell::new(0),
            snapshot_saved: Cell::new(0),
            io_completed: Signal::default(),
        })
    }

    #[inline]
    pub(super) fn written(&self) -> Offset {
        self.progress.borrow().counts_as_written()
    }

    #[inline]
    pub(super) fn flushed(&self) -> Offset {
        self.progress.borrow().flushed
    }

    /// How far `segment`'s file can be read: a position and an offset.
    pub(super) fn readable(&self, segment: &Segment) -> (u64, Offset) {
        self.cursor.borrow().readable(segment)
    }

    #[inline]
    pub(super) fn may_write(&self, state: &LogState) -> bool {
        let required = self.required_checkpoint.get();
        state.mode != Mode::Deleted && self.env.checkpointer.is_durable(required)
    }

    /// Has the next checkpoint record the manifest, whenever one is written.
    pub(crate) fn include_in_checkpoint(&self) {
        self.env.checkpointer.note_changed(self.key);
    }

    /// Has a checkpoint record the manifest soon.
    pub(super) fn request_checkpoint(&self) {
        self.include_in_checkpoint();
        self.env.checkpointer.request();
    }

    /// Completes once a durable checkpoint has recorded the manifest as it is now.
    pub(super) async fn commit(&self) {
        self.include_in_checkpoint();
        self.env.checkpointer.commit().await;
    }

    /// Holds back further writes until a checkpoint has recorded the manifest as it is now.
    pub(super) fn wait_for_checkpoint(&self) {
        self.include_in_checkpoint();
        self.required_checkpoint.set(self.env.checkpointer.request_for(self.this.clone()));
    }

    /// Has the next drain take a snapshot of the log.
    #[inline]
    pub(super) fn note_change(&self) {
        if !self.queued.drain.replace(true) {
            self.env.drain.add(self.key);
        }
    }

    /// Notes that a drain has reached the log, so that a later change needs another one.
    pub(super) fn on_drain(&self) {
        self.queued.drain.set(false);
    }

    #[inline]
    pub(super) fn enter_epoch(&self, manifest: &mut LogManifest, epoch: LeaderEpoch) {
        if manifest.epochs.begin(epoch, manifest.end()) {
            self.wait_for_checkpoint();
        }
    }

    /// Begins a new segment. The old one is written and sealed in the background.
    pub(super) fn roll(&self, manifest: &mut LogManifest) {
        self.cursor.borrow_mut().drain_target = manifest.end();
        manifest.roll(self.env.random());
        self.note_change();
    }

    /// Counts a batch that was added to the tail. [`Self::submit`] must follow.
    #[inline]
    pub(super) fn on_batch(&self, header: &BatchHeader) {
        let progress = &mut *self.progress.borrow_mut();
        if header.is_transactional() {
            progress.note_transactional(span(header));
        }
        progress.pending += header.size();
        self.note_change();
    }

    /// Queues the appended batches for writing, and flushes them now or sets the timer for that.
    #[inline]
    pub(super) fn submit(&self, state: &LogState, flush: bool) {
        let (progress, end) = (&mut *self.progress.borrow_mut(), state.manifest.end());
        let (config, timers) = (state.config(), &self.queues.flush_timers);
        let unflushed = (end - progress.flush_wanted).unsigned_abs();
        let interval = config.flush_interval;
        let flush = flush || progress.flush_wanted < progress.transactional.end;
        if flush || unflushed >= config.flush_messages || interval.is_zero() {
            progress.flush_wanted = end;
            if let Some(deadline) = self.queued.flush_timer.take() {
                timers.cancel(deadline, self.key.id);
            }
        } else if unflushed > 0 && self.queued.flush_timer.get().is_none() {
            // The flush itself has to fit in the interval too.
            let deadline = self.env.host.now() + (interval - interval / 4);
            self.queued.flush_timer.set(Some(deadline));
            timers.set(deadline, self.key.id, self.this.clone());
        }
        self.queue_io(state, progress, &mut self.cursor.borrow_mut());
    }

    pub(super) fn request_flush(&self) {
        self.submit(&self.state.borrow(), true);
    }

    pub(super) async fn flush(&self) {
        self.request_flush();
        let (end, truncations) = (self.state.end(), self.state.borrow().truncations);
        self.until(truncations, || self.flushed() >= end).await;
    }

    /// Completes once `is_done`, or once the log is deleted or truncated again.
    async fn until(&self, truncations: u64, is_done: impl Fn() -> bool) {
        self.io_completed.until(|| is_done() || self.state.borrow().has_lost(truncations)).await;
    }

    /// Completes once no job is queued or running.
    pub(super) async fn until_idle(&self) {
        let is_idle = || {
            let (state, cursor) = (self.state.borrow(), self.cursor.borrow());
            let is_waiting = state.mode != Mode::Deleted && !self.may_write(&state);
            !cursor.writing && !cursor.flushing && !is_waiting
        };
        self.io_completed.until(is_idle).await;
    }

    /// Has those who wait check again, after the log was deleted.
    pub(super) fn wake_waiters(&self) {
        self.io_completed.raise();
    }

    /// Asks for the file to be shortened to its batches, if it is longer by more than `slack`.
    /// [`Self::schedule`] must follow.
    pub(super) fn trim(&self, slack: u64) {
        self.cursor.borrow_mut().trim(slack);
    }

    /// Queues any I/O that the log needs and has not queued.
    pub(super) fn schedule(&self, state: &LogState) {
        self.queue_io(state, &self.progress.borrow(), &mut self.cursor.borrow_mut());
    }

    #[inline]
    fn queue_io(&self, state: &LogState, progress: &Progress, cursor: &mut WriteCursor) {
        if !self.may_write(state) {
            return;
        }
        let (queues, host, direct_bytes) =
            (&*self.queues, &self.env.host, self.env.config.direct_bytes);
        let is_small = (1..direct_bytes).contains(&progress.pending);
        if (is_small || self.mark_wanted.get()) && !self.queued.journal.replace(true) {
            queues.journal.enqueue(self.this.clone());
        }
        if let Some(round) = progress.round_to_flush() {
            queues.journal.flush_through(round);
        }
        if cursor.begin_flush(progress) {
            queues.workers.submit(host, self.this.clone(), SegmentJob::Flush);
        }
        if cursor.begin_write(progress.pending >= direct_bytes, state) {
            queues.workers.submit(host, self.this.clone(), SegmentJob::Write);
        }
    }

    /// Has the journal record how far the log is flushed, so that recovery can tell damage from a
    /// torn tail.
    fn request_mark(&self) {
        let (state, progress) = (self.state.borrow(), self.progress.borrow());
        self.queued.mark.set(false);
        self.mark_wanted.set(state.mode == Mode::Open && progress.marked < progress.flushed);
        self.schedule(&state);
    }

    /// Refuses appends from now on.
    pub(crate) fn close(&self) {
        self.state.borrow_mut().mode = Mode::Closed;
        self.mark_wanted.set(false);
    }

    /// Completes once each file of a drained log is a valid Kafka `.log` file, without padding.
    pub(crate) async fn trim_files(&self) {
        let _files_lock = self.files.lock.lock().await;
        self.trim(0);
        self.schedule(&self.state.borrow());
        self.until_idle().await;
    }

    /// Starts again at the only segment of an empty log, which has moved. Queued jobs stay counted.
    pub(super) fn rebase(&self, active: &Segment) {
        let cursor = &mut *self.cursor.borrow_mut();
        let old = replace(cursor, WriteCursor::at(active));
        (cursor.writing, cursor.flushing) = (old.writing, old.flushing);
        self.progress.borrow_mut().submit(active.base);
        self.wait_for_checkpoint();
    }

    /// Starts again at the end of a log that was truncated while the writer was idle.
    pub(super) fn restart(&self, manifest: &mut LogManifest) {
        manifest.journal_floor = self.queues.journal.next_round();
        self.include_in_checkpoint();
        self.progress.replace(Progress::at(manifest.end()));
        self.cursor.replace(WriteCursor::at(manifest.active()));
        self.io_completed.raise();
    }

    /// Writes to the segments what has been acknowledged from the journal.
    pub(crate) async fn write_behind(&self) {
        self.queued.write_behind.set(false);
        let end = self.progress.borrow().written;
        let truncations = {
            let state = self.state.borrow();
            // The start of a log that has not written anything yet may lie inside a batch.
            if state.mode != Mode::Open || end <= state.manifest.start {
                return;
            }
            let target = self.cursor.borrow().target.max(end);
            self.cursor.borrow_mut().target = target;
            self.schedule(&state);
            state.truncations
        };
        self.until(truncations, || self.cursor.borrow().stored >= end).await;
    }

    /// Puts all of the log into flushed segments, and makes that the snapshot that checkpoints record.
    pub(super) async fn save_snapshot(&self) {
        let (snapshot, truncations) = {
            let state = self.state.borrow();
            self.cursor.borrow_mut().drain_target = state.manifest.end();
            self.schedule(&state);
            (state.manifest.snapshot(), state.truncations)
        };
        self.snapshots_taken.update(|count| count + 1);
        let number = self.snapshots_taken.get();
        let is_flushed = || {
            let cursor = self.cursor.borrow();
            cursor.segment >= snapshot.segment && cursor.flushed >= snapshot.end.offset
        };
        self.until(truncations, is_flushed).await;
        let state = &mut *self.state.borrow_mut();
        // An earlier snapshot may end at the same offset, and list producer files that are gone.
        if !state.has_lost(truncations) && number > self.snapshot_saved.get() {
            state.manifest.saved = snapshot;
            self.snapshot_saved.set(number);
            self.include_in_checkpoint();
        }
    }

    /// Does the next write, seal or trim.
    async fn write_step(&self) {
        if let Some((id, step)) = self.next_step() {
            let (io, path) = (&self.env.io, self.files.path(id.base, SegmentFile::Log));
            match step {
                WriteStep::Write(write) => {
                    if io.attempt("write", &path, self.write(id, &write)).await.is_some() {
                        self.on_written(write);
                    }
                }
                WriteStep::Trim { size, seal } => {
                    let trim = self.files.trim(id, size, seal);
                    if io.attempt("trim", &path, trim).await.is_some() {
                        self.cursor.borrow_mut().on_trimmed(seal);
                    }
                }
            }
        }
        self.cursor.borrow_mut().writing = false;
        self.on_io_completed();
    }

    fn next_step(&self) -> Option<(SegmentId, WriteStep)> {
        let (state, progress) = (&*self.state.borrow(), &mut *self.progress.borrow_mut());
        self.may_write(state).then_some(())?;
        self.cursor.borrow_mut().next_step(progress, state, &self.env)
    }

    async fn write(&self, id: SegmentId, write: &SegmentWrite) -> io::Result<()> {
        let memory = &self.env.cache.memory;
        let existing = match write.position {
            0 => None,
            _ => self.files.existing(id).await?,
        };
        let file = match existing {
            Some(file) => file,
            None => self.files.create(id).await?,
        };
        let start = block_start(write.position);
        let head = match &write.head {
            Some(head) => head.clone(),
            None => vec![read_at(&file, start, block_offset(write.position), memory).await?],
        };
        if write.allocate > write.allocated {
            let extra = write.allocate - write.allocated;
            match file.allocate(write.allocated, extra).await {
                Err(error) if is_full(&error) || error.kind() == io::ErrorKind::Unsupported => {}
                result => result?,
            }
        }
        let pieces = head.into_iter().chain(write.batches.iter().cloned());
        file.write(start, gather(pieces, memory), write.mode).await
    }

    fn on_written(&self, write: SegmentWrite) {
        let (env, cache) = (&self.env, &self.env.cache);
        let bytes = self.cursor.borrow_mut().on_written(&write);
        // Batches that went through the journal first are paced by the journal's flushes.
        if write.mode != WriteMode::Flushed && self.progress.borrow().written < write.end {
            let (flush_ahead, limit) = (&self.queues.flush_ahead, env.config.flush_ahead_bytes);
            flush_ahead.on_unflushed_write(&self.this, bytes, limit);
        }
        let now = env.host.now();
        let note = |first| cache.note_clean(Rc::downgrade(&self.state) as _, first, now);
        self.state.borrow_mut().tail.clean(write.end, note);
        env.count(|counters| {
            counters.segment_writes += 1;
            counters.segment_bytes += bytes;
        });
        drop(write);
        cache.shrink();
        cache.drained.raise();
    }

    /// As [`Self::flush_step`], unless a flush is queued or running.
    async fn flush_stored(&self) {
        let may_write = self.may_write(&self.state.borrow());
        if may_write && !replace(&mut self.cursor.borrow_mut().flushing, true) {
            self.flush_step().await;
        }
    }

    /// Flushes what has been written to the current segment.
    async fn flush_step(&self) {
        let before = *self.cursor.borrow();
        if before.flushed < before.stored {
            let id = self.state.borrow().manifest.segment(before.segment).id();
            // The segment may have been sealed and then removed.
            let flush = async || match self.files.existing(id).await? {
                Some(file) => flush_file(&*file).await,
                None => Ok(()),
            };
            let path = self.files.path(id.base, SegmentFile::Log);
            self.queues.flush_ahead.bytes.set(0);
            self.env.io.retry("flush", &path, flush).await;
            self.env.count(|counters| counters.flushes += 1);
        }
        {
            let cursor = &mut *self.cursor.borrow_mut();
            (cursor.flushed, cursor.flushing) = (cursor.flushed.max(before.stored), false);
        }
        self.on_io_completed();
    }

    /// Updates the progress, queues the I/O that follows from it, and tells those who wait.
    fn on_io_completed(&self) {
        let has_news = {
            let (state, queues, queued) = (&*self.state.borrow(), &*self.queues, &self.queued);
            let (progress, cursor) =
                (&mut *self.progress.borrow_mut(), &mut *self.cursor.borrow_mut());
            let moved = progress.advance(cursor.stored, cursor.flushed, queues.journal.done());
            if progress.is_in_unflushed_round() && !queued.journal_flush.replace(true) {
                queues.journal.notify_on_flush(self.this.clone());
            }
            if progress.marked < progress.flushed && !queued.mark.replace(true) {
                queues.unmarked.borrow_mut().push(self.this.clone());
            }
            if cursor.backlog(state.manifest.active()) >= self.env.config.write_behind_bytes
                && progress.written > cursor.stored
                && !queued.write_behind.replace(true)
            {
                queues.write_behind.add(self.this.clone());
            }
            self.queue_io(state, progress, cursor);
            moved && state.mode != Mode::Deleted
        };
        self.io_completed.raise();
        if has_news {
            self.state.notify(|observer, id| observer.progressed(id));
        }
    }
}

impl CheckpointWaiter for SegmentWriter {
    fn on_checkpoint(&self) {
        self.on_io_completed();
    }
}

impl JournalWriter for SegmentWriter {
    fn contribute(&self, round: &mut RoundBuilder) -> bool {
        let (state, progress) = (&*self.state.borrow(), &mut *self.progress.borrow_mut());
        if self.may_write(state) {
            let entry = |segment, position, batches| JournalEntry {
                log: self.key.id,
                flushed: progress.flushed,
                segment,
                position,
                batches,
                damaged: false,
            };
            if (1..self.env.config.direct_bytes).contains(&progress.pending) {
                let entries = state.tail.ranges_from(progress.submitted).map(|range| {
                    let position = range.position_of(progress.submitted);
                    let batches = range.slice(position..range.end.position);
                    entry(range.segment, position, batches)
                });
                if !round.add(entries, progress.flush_wanted > progress.submitted) {
                    return false;
                }
                progress.submit_in_round(state.manifest.end(), round.number());
                progress.marked = progress.flushed;
            } else if self.mark_wanted.get() && progress.marked < progress.flushed {
                if !round.add([entry(Offset(0), 0, Bytes::new())].into_iter(), false) {
                    return false;
                }
                progress.marked = progress.flushed;
            }
            self.mark_wanted.set(false);
        }
        self.queued.journal.set(false);
        true
    }

    fn on_round_written(&self) {
        self.on_io_completed();
    }

    fn on_journal_flush(&self) {
        self.queued.journal_flush.set(false);
        self.on_io_completed();
    }
}
