//! How far a log's segment files are written and flushed, and what to write next.
//!
//! A log has one write in flight, because the next write rewrites the block in which this one ends.
//! The next write takes all that was appended meanwhile. A flush may run beside a write.

use bytes::Bytes;
use skidway_host::{BLOCK, WriteMode};
use skidway_records::Offset;

use super::progress::Progress;
use crate::blocks::block_start;
use crate::env::StoreEnv;
use crate::log::state::LogState;
use crate::manifest::{Segment, SegmentId};

const LARGEST_WRITE: u64 = 8 << 20;
/// Each range takes up to two of the 1,024 buffers that one write may have.
const MAX_RANGES: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WriteCursor {
    /// The base of the segment being written. Those before it are sealed.
    pub(super) segment: Offset,
    position: u64,
    /// The end of what is in the segment files.
    pub(super) stored: Offset,
    pub(super) flushed: Offset,
    /// The length of the file, with padding and preallocation.
    allocated: u64,
    /// Everything before this is to be written.
    pub(super) target: Offset,
    /// Everything before this is to be written and flushed, even if the journal has it.
    pub(super) drain_target: Offset,
    trim_wanted: bool,
    /// Whether a job of this kind is queued or running.
    pub(super) writing: bool,
    pub(super) flushing: bool,
}

pub(super) enum WriteStep {
    Write(SegmentWrite),
    /// Shorten the file to its batches. With `seal`, also flush it and go on to the next segment.
    Trim {
        size: u64,
        seal: bool,
    },
}

pub(super) struct SegmentWrite {
    pub(super) position: u64,
    /// The bytes before `position` in its block, if they are still in memory.
    pub(super) head: Option<Vec<Bytes>>,
    pub(super) batches: Vec<Bytes>,
    end_position: u64,
    pub(super) end: Offset,
    pub(super) allocated: u64,
    /// The length to give the file first.
    pub(super) allocate: u64,
    pub(super) mode: WriteMode,
}

impl WriteCursor {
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
            ..Self::default()
        }
    }

    /// How far `segment`'s file can be read: a position and an offset.
    pub(super) fn readable(&self, segment: &Segment) -> (u64, Offset) {
        if segment.base < self.segment {
            return (segment.size(), segment.end.offset);
        }
        (self.position, self.stored)
    }

    /// The unwritten bytes of the `active` segment, if it is the next to be written and no write is queued.
    pub(super) fn backlog(&self, active: &Segment) -> u64 {
        if self.writing || self.segment != active.base {
            return 0;
        }
        active.size() - self.position
    }

    /// Asks for the file to be shortened to its batches, if it is longer by more than `slack`.
    pub(super) fn trim(&mut self, slack: u64) {
        self.trim_wanted = self.allocated > self.position + slack;
    }

    /// Whether to queue a write job now. `is_large` says that enough is pending for a direct write.
    #[inline]
    pub(super) fn begin_write(&mut self, is_large: bool, state: &LogState) -> bool {
        let is_due = !self.writing
            && (is_large
                || self.stored < self.target.max(self.drain_target)
                || self.segment < state.manifest.active().base
                || self.trim_wanted);
        self.writing |= is_due;
        is_due
    }

    /// Whether to queue a flush job now.
    #[inline]
    pub(super) fn begin_flush(&mut self, progress: &Progress) -> bool {
        if self.flushing || self.flushed >= self.stored {
            return false;
        }
        let for_drain = self.flushed < self.drain_target && self.drain_target <= self.stored;
        let wanted = progress.flush_wanted.min(self.stored);
        self.flushing = for_drain || progress.flushed < wanted && progress.journalled() < wanted;
        self.flushing
    }

    pub(super) fn next_step(
        &mut self,
        progress: &mut Progress,
        state: &LogState,
        env: &StoreEnv,
    ) -> Option<(SegmentId, WriteStep)> {
        let manifest = &state.manifest;
        if progress.pending >= env.config.direct_bytes || progress.submitted < self.drain_target {
            self.target = manifest.end();
            progress.submit(self.target);
        }
        self.target = self.target.max(self.drain_target);
        let (segment, size) = (manifest.segment(self.segment), self.position);
        let seal = self.stored == segment.end.offset && segment.base < manifest.active().base;
        if seal || self.stored >= self.target {
            let is_due = std::mem::take(&mut self.trim_wanted) || seal;
            return is_due.then_some((segment.id(), WriteStep::Trim { size, seal }));
        }
        Some((segment.id(), WriteStep::Write(self.next_write(progress, state, env))))
    }

    fn next_write(&self, progress: &Progress, state: &LogState, env: &StoreEnv) -> SegmentWrite {
        let (mut batches, mut position, mut end) = (Vec::new(), self.position, self.stored);
        for range in state.tail.ranges_from(self.stored).take(MAX_RANGES) {
            let is_enough = end >= self.target || position - self.position >= LARGEST_WRITE;
            if is_enough || range.segment != self.segment {
                break;
            }
            let until = range.position_of(self.target);
            batches.push(range.slice(position..until));
            (position, end) = (until, range.end.offset.min(self.target));
        }
        let mut wanted = self.drain_target;
        if progress.flushed < progress.flush_wanted {
            wanted = wanted.max(progress.flush_wanted);
        }
        // A flushed write does not flush the writes before it.
        let mode = if wanted > self.stored && self.flushed == self.stored {
            WriteMode::Flushed
        } else {
            WriteMode::Written
        };
        let head = block_start(self.position)..self.position;
        SegmentWrite {
            position: self.position,
            head: state.tail.slices(self.segment, head),
            batches,
            end_position: position,
            end,
            allocated: self.allocated,
            allocate: self.length_for(position, state.config().segment_bytes, env),
            mode,
        }
    }

    /// The length that the file should have for a write up to `end`. A write that extends a file
    /// is slow and runs alone, so a busy file is preallocated, by as much as it already holds.
    fn length_for(&self, end: u64, segment_bytes: u64, env: &StoreEnv) -> u64 {
        let is_busy = end - self.position >= env.config.direct_bytes as u64;
        if end <= self.allocated || !is_busy || env.io.is_full() {
            return self.allocated;
        }
        let wanted = end.min(env.config.preallocate_bytes);
        let length = end + env.disk_space.allocate_ahead(wanted);
        length.min(segment_bytes).max(end).next_multiple_of(BLOCK as u64)
    }

    /// Gives the size of the write, with padding.
    pub(super) fn on_written(&mut self, write: &SegmentWrite) -> u64 {
        let padded = write.end_position.next_multiple_of(BLOCK as u64);
        (self.position, self.stored) = (write.end_position, write.end);
        self.allocated = write.allocate.max(padded);
        if write.mode == WriteMode::Flushed {
            self.flushed = write.end;
        }
        padded - block_start(write.position)
    }

    pub(super) fn on_trimmed(&mut self, sealed: bool) {
        if sealed {
            (self.segment, self.flushed, self.position) = (self.stored, self.stored, 0);
        }
        self.allocated = self.position;
    }
}
