//! Writing a log's segments.
//!
//! A log has one write in flight, because the next rewrites the block in which it ends. That write
//! takes all that has gathered meanwhile. A flush may run beside it.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::{BLOCK, File, OpenMode, WriteMode};
use skidway_records::Offset;

use super::progress::Progress;
use super::{Log, State};
use crate::blocks::{block_offset, block_start, gather, read_at};
use crate::layout::SegmentFile;
use crate::manifest::{LogManifest, Segment};
use crate::store::{flush_dir, flush_file, if_present, is_full};

const LARGEST_WRITE: u64 = 8 << 20;
/// Each run takes up to two of the 1,024 buffers that one write may have.
const MAX_RUNS: usize = 256;

/// How far the segment files have got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    /// The base of the segment being written. Those before it are sealed.
    segment: Offset,
    position: u64,
    stored: Offset,
    flushed: Offset,
    /// The length of the file, with padding and preallocation.
    allocated: u64,
    /// What is to be written.
    target: Offset,
    /// What is to be written and flushed here, whether or not the journal has it.
    drain_target: Offset,
    trim_wanted: bool,
    writing: bool,
    flushing: bool,
}

/// One segment's file.
#[derive(Clone, Copy)]
pub(super) struct FileId {
    pub(super) base: Offset,
    pub(super) version: u64,
}

impl From<&Segment> for FileId {
    fn from(segment: &Segment) -> Self {
        let (base, version) = (segment.base, segment.version);
        Self { base, version }
    }
}

enum Step {
    Write(Write),
    /// Cut the file to its batches. To seal it, flush it too, and go on to the next segment.
    Trim {
        size: u64,
        seal: bool,
    },
}

struct Write {
    position: u64,
    /// What precedes `position` in its block, if that is still in memory.
    head: Option<Vec<Bytes>>,
    batches: Vec<Bytes>,
    end_position: u64,
    end: Offset,
    allocated: u64,
    /// The length to give the file first.
    allocate: u64,
    mode: WriteMode,
}

impl Writer {
    /// For a log whose last segment is `active`, flushed and trimmed.
    pub(super) fn at(active: &Segment) -> Self {
        let end = active.end.offset;
        Self {
            segment: active.base,
            position: active.size(),
            stored: end,
            flushed: end,
            allocated: active.size(),
            target: end,
            drain_target: end,
            trim_wanted: false,
            writing: false,
            flushing: false,
        }
    }

    /// Becomes `fresh`. Jobs that are queued stay counted.
    pub(super) fn restart(&mut self, fresh: Self) {
        let (writing, flushing) = (self.writing, self.flushing);
        *self = Self {
            writing,
            flushing,
            ..fresh
        };
    }

    pub(super) fn stored(&self) -> Offset {
        self.stored
    }

    pub(super) fn flushed(&self) -> Offset {
        self.flushed
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.writing && !self.flushing
    }

    /// How far `segment`'s file can be read: a position and an offset.
    pub(super) fn readable(&self, segment: &Segment) -> (u64, Offset) {
        if segment.base < self.segment {
            return (segment.size(), segment.end.offset);
        }
        (self.position, self.stored)
    }

    /// Whether all before `end` is flushed, and all segments before `segment` are sealed.
    pub(super) fn has_drained(&self, segment: Offset, end: Offset) -> bool {
        self.segment >= segment && self.flushed >= end
    }

    pub(super) fn drain_to(&mut self, end: Offset) {
        self.drain_target = end;
    }

    /// Has all before `end` written, but not flushed.
    pub(super) fn write_to(&mut self, end: Offset) {
        self.target = self.target.max(end);
    }

    /// The bytes of the `active` segment that no write is for, if it is the one being written.
    pub(super) fn backlog(&self, active: &Segment) -> u64 {
        match self.writing || self.segment != active.base {
            true => 0,
            false => active.size() - self.position,
        }
    }

    /// Has the file cut to its batches, if it is longer by more than `slack`.
    pub(super) fn trim(&mut self, slack: u64) {
        self.trim_wanted = self.allocated > self.position + slack;
    }

    /// Whether to queue a write job now. `is_large` says that enough is pending for a direct write.
    #[inline]
    pub(super) fn begin_write(&mut self, is_large: bool, manifest: &LogManifest) -> bool {
        let is_due = !self.writing
            && (is_large
                || self.stored < self.target.max(self.drain_target)
                || self.segment < manifest.active().base
                || self.trim_wanted);
        self.writing |= is_due;
        is_due
    }

    /// Whether to queue a flush job now.
    #[inline]
    pub(super) fn begin_flush(&mut self, progress: &Progress) -> bool {
        let for_drain = self.flushed < self.drain_target && self.drain_target <= self.stored;
        let for_log = progress.flushed < progress.flush_wanted.min(self.stored)
            && progress.journalled() < progress.flush_wanted.min(self.stored);
        let is_due = !self.flushing && self.flushed < self.stored && (for_drain || for_log);
        self.flushing |= is_due;
        is_due
    }
}

impl Log {
    /// Does the next write, seal or trim.
    pub(crate) async fn write_step(&self) {
        let planned = self.plan(&mut self.state.borrow_mut());
        if let Some((id, step)) = planned {
            let path = self.path(id.base, SegmentFile::Log);
            let io = &self.store.io;
            match step {
                Step::Write(write) => {
                    if io
                        .attempt("write", &path, self.write(id, &write))
                        .await
                        .is_some()
                    {
                        self.on_written(write);
                    }
                }
                Step::Trim { size, seal } => {
                    let trim = self.trim_file(id, size, seal);
                    if io.attempt("trim", &path, trim).await.is_some() {
                        self.on_trimmed(seal);
                    }
                }
            }
        }
        self.state.borrow_mut().writer.writing = false;
        self.on_io_completed();
    }

    /// As [`Log::flush_step`], unless a flush is queued or under way.
    pub(crate) async fn flush_stored(&self) {
        let is_due = {
            let state = &mut *self.state.borrow_mut();
            self.may_write(state) && !std::mem::replace(&mut state.writer.flushing, true)
        };
        if is_due {
            self.flush_step().await;
        }
    }

    /// Flushes what has been written to the current segment.
    pub(crate) async fn flush_step(&self) {
        let (id, writer) = {
            let state = self.state.borrow();
            let id = FileId::from(state.manifest.segment(state.writer.segment));
            (id, state.writer)
        };
        if writer.flushed < writer.stored {
            // It may have been sealed, and removed since.
            let flush = async || match if_present(self.open(id, OpenMode::Existing).await)? {
                Some(file) => flush_file(&*file).await,
                None => Ok(()),
            };
            let path = self.path(id.base, SegmentFile::Log);
            self.store.flush_ahead.on_flush();
            self.store.io.retry("flush", &path, flush).await;
            self.store.count(|counters| counters.flushes += 1);
        }
        let mut state = self.state.borrow_mut();
        state.writer.flushed = state.writer.flushed.max(writer.stored);
        state.writer.flushing = false;
        drop(state);
        self.on_io_completed();
    }

    pub(super) async fn open(&self, id: FileId, mode: OpenMode) -> io::Result<Rc<dyn File>> {
        let (store, path) = (&self.store, self.path(id.base, SegmentFile::Log));
        (store.files)
            .open(&*store.host.disk, &path, id.version, mode)
            .await
    }

    /// Opens a file that may not exist, nor its directory, and makes their names durable.
    pub(super) async fn create(&self, id: FileId) -> io::Result<Rc<dyn File>> {
        let disk = &*self.store.host.disk;
        disk.create_dir(&self.directory).await?;
        let file = self.open(id, OpenMode::Create).await?;
        let logs = self.store.layout().logs();
        futures::future::try_join(flush_dir(disk, &self.directory), flush_dir(disk, &logs)).await?;
        Ok(file)
    }

    /// Cuts a file to `size`. One that someone removed is left for reads to report as damage.
    pub(super) async fn trim_file(&self, id: FileId, size: u64, flush: bool) -> io::Result<()> {
        if let Some(file) = if_present(self.open(id, OpenMode::Existing).await)? {
            file.set_size(size).await?;
            if flush {
                flush_file(&*file).await?;
            }
        }
        Ok(())
    }

    fn plan(&self, state: &mut State) -> Option<(FileId, Step)> {
        if !self.may_write(state) {
            return None;
        }
        let State {
            manifest,
            writer,
            progress,
            ..
        } = state;
        let is_large = progress.pending >= self.store.config.direct_bytes;
        if is_large || progress.submitted < writer.drain_target {
            writer.target = manifest.end();
            progress.submit(writer.target);
        }
        writer.target = writer.target.max(writer.drain_target);
        let segment = manifest.segment(writer.segment);
        let (id, size) = (FileId::from(segment), writer.position);
        let seal = writer.stored == segment.end.offset && segment.base < manifest.active().base;
        if seal || writer.stored >= writer.target {
            let is_due = std::mem::take(&mut writer.trim_wanted) || seal;
            return is_due.then_some((id, Step::Trim { size, seal }));
        }
        Some((id, Step::Write(self.plan_write(state))))
    }

    fn plan_write(&self, state: &State) -> Write {
        let State {
            writer,
            tail,
            progress,
            ..
        } = state;
        let (mut batches, mut position, mut end) = (Vec::new(), writer.position, writer.stored);
        for range in tail.ranges_from(writer.stored).take(MAX_RUNS) {
            let is_enough = end >= writer.target || position - writer.position >= LARGEST_WRITE;
            if is_enough || range.segment != writer.segment {
                break;
            }
            let until = range.position_of(writer.target);
            batches.push(range.slice(position..until));
            (position, end) = (until, range.end.offset.min(writer.target));
        }
        let wanted = if progress.flushed < progress.flush_wanted {
            progress.flush_wanted.max(writer.drain_target)
        } else {
            writer.drain_target
        };
        // A flushed write says nothing of the writes before it.
        let is_flushed = wanted > writer.stored && writer.flushed == writer.stored;
        Write {
            position: writer.position,
            head: tail.slices(
                writer.segment,
                block_start(writer.position)..writer.position,
            ),
            batches,
            end_position: position,
            end,
            allocated: writer.allocated,
            allocate: self.length_for(state, position),
            mode: if is_flushed {
                WriteMode::Flushed
            } else {
                WriteMode::Written
            },
        }
    }

    /// The length that the file should have for a write up to `end`. A write that extends a file
    /// is slow and runs alone, so a busy one is allocated ahead, by as much as it holds.
    fn length_for(&self, state: &State, end: u64) -> u64 {
        let (config, writer) = (&self.store.config, &state.writer);
        let is_busy = end - writer.position >= config.direct_bytes as u64;
        if end <= writer.allocated || !is_busy || self.store.io.is_full() {
            return writer.allocated;
        }
        let ahead = end + (self.store.disk_space).allocate_ahead(end.min(config.preallocate_bytes));
        let length = ahead.min(state.config.segment_bytes).max(end);
        length.next_multiple_of(BLOCK as u64)
    }

    async fn write(&self, id: FileId, write: &Write) -> io::Result<()> {
        let memory = &self.store.cache.memory;
        let existing = match write.position {
            0 => None,
            _ => if_present(self.open(id, OpenMode::Existing).await)?,
        };
        let file = match existing {
            Some(file) => file,
            None => self.create(id).await?,
        };
        let start = block_start(write.position);
        let head = match &write.head {
            Some(head) => head.clone(),
            None => vec![read_at(&*file, start, block_offset(write.position), memory).await?],
        };
        if write.allocate > write.allocated {
            match file
                .allocate(write.allocated, write.allocate - write.allocated)
                .await
            {
                Err(error) if is_full(&error) || error.kind() == io::ErrorKind::Unsupported => {}
                result => result?,
            }
        }
        let buffers = gather(
            head.into_iter().chain(write.batches.iter().cloned()),
            memory,
        );
        file.write(start, buffers, write.mode).await
    }

    fn on_written(&self, write: Write) {
        let (store, mut state) = (&self.store, self.state.borrow_mut());
        let padded = write.end_position.next_multiple_of(BLOCK as u64);
        let writer = &mut state.writer;
        (writer.position, writer.stored) = (write.end_position, write.end);
        writer.allocated = write.allocate.max(padded);
        let bytes = padded - block_start(write.position);
        if write.mode == WriteMode::Flushed {
            writer.flushed = write.end;
        } else if state.progress.written < write.end {
            // What went through the journal first is paced by the journal's flushes.
            (store.flush_ahead).on_unflushed_write(store, &self.this, bytes);
        }
        let now = store.host.now();
        let note = |first| store.cache.note_clean(self.this.clone(), first, now);
        state.tail.clean(write.end, &store.cache, note);
        drop(state);
        store.count(|counters| {
            counters.segment_writes += 1;
            counters.segment_bytes += bytes;
        });
        drop(write);
        store.cache.shrink();
        store.cache.drained.raise();
    }

    fn on_trimmed(&self, sealed: bool) {
        let writer = &mut self.state.borrow_mut().writer;
        if sealed {
            (writer.segment, writer.flushed, writer.position) = (writer.stored, writer.stored, 0);
        }
        writer.allocated = writer.position;
    }
}
