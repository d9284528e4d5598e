//! Replacing sealed segments by one that has fewer records, for compaction and for repair.
//!
//! A rewrite holds no lock while it reads and writes. It gives up if a segment changes meanwhile,
//! and loses only the work on that group of segments.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use skidway_host::{BLOCK, Chunk, File, OpenMode, WriteMode};
use skidway_records::{CheckedBatch, Offset, Timestamp};

use crate::env::StoreEnv;
use crate::fs::{if_present, set_size_and_flush};
use crate::layout::SegmentFile;
use crate::log::files::LogFiles;
use crate::log::reader::{LogReader, ReadPlan};
use crate::log::state::{Mode, SharedState};
use crate::log::transactions::{AbortedBatches, LogTransactions};
use crate::log::writer::SegmentWriter;
use crate::manifest::{BatchBoundary, Segment, SegmentId};

/// One read or write is the store's largest read divided by this. Small operations leave gaps for
/// producers' flushes.
const IO_SIZE_DIVISOR: usize = 8;
/// The bytes processed before other tasks get a turn. Each record counts as `RECORD_COST` more.
const YIELD_BYTES: usize = 64 << 10;
const RECORD_COST: usize = 256;
/// How many replaced files are kept open to be freed in steps. In a larger group the files are small.
const MAX_UNLINKED: usize = 8;

/// Decides what a rewrite makes of each batch.
pub(in crate::log) trait BatchEditor {
    /// Adds to `out` what replaces `batch`. None cancels the rewrite.
    async fn edit(
        &mut self,
        batch: &CheckedBatch,
        is_aborted: bool,
        out: &mut Vec<CheckedBatch>,
    ) -> Option<()>;

    /// Adds to `out` what it has held back. Gives the offset after the last tombstone or marker removed.
    fn finish(&mut self, _out: &mut Vec<CheckedBatch>) -> Offset {
        Offset(0)
    }
}

/// A segment as it was before the rewrite.
#[derive(Clone, Copy)]
pub(in crate::log) struct InputSegment {
    pub(in crate::log) id: SegmentId,
    pub(in crate::log) end: BatchBoundary,
    /// If damage begins at `end`: where the damage, and so the segment, ends.
    pub(in crate::log) lost_until: Option<Offset>,
    appended: (Timestamp, Timestamp),
    stable: Offset,
    /// [`SegmentRewriter::repairs`] at that time.
    repairs: u64,
}

impl InputSegment {
    pub(in crate::log) fn new(segment: &Segment, repairs: u64) -> Self {
        Self {
            id: segment.id(),
            end: segment.end,
            lost_until: None,
            appended: (segment.first_append, segment.last_append),
            stable: segment.stable,
            repairs,
        }
    }
}

/// A segment that is being written under a temporary name.
struct OutputSegment {
    segment: Segment,
    path: PathBuf,
    file: Rc<dyn File>,
    buffer: Chunk,
    /// Where in the file `buffer` goes.
    position: u64,
}

impl OutputSegment {
    async fn extend(&mut self, env: &StoreEnv, batches: &mut Vec<CheckedBatch>) -> Option<()> {
        for batch in batches.drain(..) {
            self.segment.push(batch.header(), Timestamp(0), env.config.index_interval_bytes);
            let mut rest = batch.into_bytes();
            while !rest.is_empty() {
                let part = rest.split_to(rest.len().min(self.buffer.remaining()));
                self.buffer.extend_from_slice(&part);
                if self.buffer.remaining() == 0 {
                    self.write_buffer(env).await?;
                }
            }
        }
        Some(())
    }

    /// Each write is flushed, so that no long flush at the end blocks the device.
    async fn write_buffer(&mut self, env: &StoreEnv) -> Option<()> {
        let next = Chunk::new(io_size(env), &env.cache.memory);
        let mut chunk = std::mem::replace(&mut self.buffer, next);
        if !chunk.is_empty() {
            chunk.pad_to_block();
            let write = self.file.write(self.position, vec![chunk.bytes()], WriteMode::Flushed);
            env.io.unless_full(&self.path, write).await?;
            self.position += chunk.len() as u64;
        }
        Some(())
    }
}

fn io_size(env: &StoreEnv) -> usize {
    (env.config.read_ahead_bytes / IO_SIZE_DIVISOR).max(BLOCK)
}

pub(in crate::log) struct SegmentRewriter {
    env: Rc<StoreEnv>,
    state: Rc<SharedState>,
    files: Rc<LogFiles>,
    writer: Rc<SegmentWriter>,
    reader: Rc<LogReader>,
    transactions: Rc<LogTransactions>,
    rewrites: Cell<u64>,
    repairs: Cell<u64>,
}

impl SegmentRewriter {
    pub(in crate::log) fn new(reader: &Rc<LogReader>, transactions: &Rc<LogTransactions>) -> Self {
        Self {
            env: Rc::clone(&reader.env),
            state: Rc::clone(&reader.state),
            files: Rc::clone(&reader.files),
            writer: Rc::clone(&reader.writer),
            reader: Rc::clone(reader),
            transactions: Rc::clone(transactions),
            rewrites: Cell::new(0),
            repairs: Cell::new(0),
        }
    }

    /// Rises whenever a rewrite or a repair changes the records of sealed segments.
    pub(in crate::log) fn version(&self) -> u64 {
        self.rewrites.get() + self.repairs.get()
    }

    /// How many repairs have begun.
    pub(in crate::log) fn repairs(&self) -> u64 {
        self.repairs.get()
    }

    /// Cancels the rewrites under way. A repair may bring in records that they have not seen, and
    /// whose tombstones they must not drop.
    pub(in crate::log) fn on_repair(&self) {
        self.repairs.update(|count| count + 1);
    }

    /// Replaces `group` by one segment, with what `editor` makes of its batches.
    pub(in crate::log) async fn rewrite(
        &self,
        group: &[InputSegment],
        editor: &mut impl BatchEditor,
    ) -> Option<()> {
        let (env, mut output) = (&*self.env, self.create_output(group).await?);
        let path = output.path.clone();
        let done = async {
            let mut out = Vec::new();
            for &input in group {
                let copy = async |batch: &CheckedBatch, is_aborted| {
                    editor.edit(batch, is_aborted, &mut out).await?;
                    output.extend(env, &mut out).await.map(|()| true)
                };
                self.walk(input, BatchBoundary::first(input.id.base), copy).await?;
            }
            let purged_below = editor.finish(&mut out);
            output.extend(env, &mut out).await?;
            output.write_buffer(env).await?;
            let finish = set_size_and_flush(&*output.file, output.segment.size());
            env.io.unless_full(&path, finish).await?;
            self.swap(group, output, purged_below).await
        };
        let done = done.await;
        if done.is_none() {
            env.remove_file(&path).await;
        }
        done
    }

    async fn create_output(&self, group: &[InputSegment]) -> Option<OutputSegment> {
        // A deleted log's directory must not gain a file while it is being removed.
        let _files_lock = self.files.lock.lock().await;
        self.is_unchanged(group).then_some(())?;
        let (env, base, version) = (&self.env, group[0].id.base, self.env.random());
        let path = self.files.path(base, SegmentFile::Replacement(version));
        let open = async { if_present(env.host.disk.open(&path, OpenMode::Replace).await) };
        Some(OutputSegment {
            segment: Segment::new(base, version),
            file: env.io.unless_full(&path, open).await??,
            path,
            buffer: Chunk::new(io_size(env), &env.cache.memory),
            position: 0,
        })
    }

    /// Commits the output in a checkpoint, then renames it. Recovery can finish the renaming.
    async fn swap(
        &self,
        group: &[InputSegment],
        mut output: OutputSegment,
        purged_below: Offset,
    ) -> Option<()> {
        let (env, files, segment) = (&self.env, &self.files, &mut output.segment);
        let files_lock = files.lock.lock().await;
        files.flush_directory().await;
        let read_lock = self.reader.lock().await;
        self.is_unchanged(group).then_some(())?;
        let (base, size) = (segment.base, segment.size());
        segment.stable = group[0].stable;
        segment.first_append = group[0].appended.0;
        segment.last_append = group[group.len() - 1].appended.1;
        if let Some(end) = group[0].lost_until {
            segment.end_with_loss(segment.end, end, segment.version);
        }
        self.rewrites.update(|count| count + 1);
        self.state.borrow_mut().tail.evict(segment.end.offset + -1);
        self.reader.clear_cache();
        self.writer.note_change();
        let replaced: Vec<_> = {
            let manifest = &mut self.state.borrow_mut().manifest;
            manifest.cleaned.purged_below = manifest.cleaned.purged_below.max(purged_below);
            let old = manifest.locate(base)..manifest.locate(base) + group.len();
            manifest.segments.splice(old, [output.segment]).collect()
        };
        self.writer.commit().await;
        env.open_files.close(replaced[0].version);
        let mut unlinked = Vec::new();
        for segment in replaced.iter().take(MAX_UNLINKED) {
            unlinked.extend(files.hold_unlinked(segment).await);
        }
        files.install(&output.path, base).await;
        drop(read_lock);
        for segment in &replaced[1..] {
            files.remove_segment(segment).await;
        }
        files.flush_directory().await;
        let before: u64 = replaced.iter().map(Segment::size).sum();
        env.count(|counters| counters.compacted_bytes += before.saturating_sub(size));
        drop(files_lock);
        for file in unlinked {
            file.release(env).await;
        }
        Some(())
    }

    fn is_unchanged(&self, group: &[InputSegment]) -> bool {
        let state = &mut *self.state.borrow_mut();
        let is_same = |input: &InputSegment| {
            let known_damage = usize::from(input.lost_until.is_some());
            let segment = state.manifest.unchanged(input.id);
            segment.is_some_and(|segment| segment.damage.len() == known_damage)
                && input.repairs == self.repairs.get()
        };
        state.mode == Mode::Open && group.iter().all(is_same)
    }

    /// Calls `look` with each batch of `input` from `from` on, and whether it is aborted, until that
    /// gives false. While producers are appending, it pauses for as long as it has worked.
    pub(in crate::log) async fn walk(
        &self,
        input: InputSegment,
        mut from: BatchBoundary,
        mut look: impl AsyncFnMut(&CheckedBatch, bool) -> Option<bool>,
    ) -> Option<()> {
        let (env, id, limit) = (&self.env, input.id, input.end);
        let (mut appended, mut work) = (env.appended_bytes(), 0);
        while from.offset < limit.offset {
            let (began, plan) = (env.host.now(), ReadPlan { id, from, limit });
            let range = {
                let _read_lock = self.reader.lock().await;
                self.is_unchanged(&[input]).then_some(())?;
                self.reader.read_segment(&plan, io_size(env)).await?
            };
            let aborted = self.transactions.aborted_in(from.offset..range.end.offset);
            let aborted = AbortedBatches::new(aborted.await.ok()??);
            for batch in range.batches() {
                if !look(&batch, aborted.include(batch.header())).await? {
                    return Some(());
                }
                work += batch.bytes().len() + RECORD_COST * batch.header().count().max(0) as usize;
                if work >= YIELD_BYTES {
                    work = 0;
                    env.host.system.yield_now().await;
                }
            }
            from = range.end;
            if std::mem::replace(&mut appended, env.appended_bytes()) < appended {
                env.host.sleep(env.host.now() - began).await;
            }
        }
        Some(())
    }
}
