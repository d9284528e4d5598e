//! Compacting a log.
//!
//! A pass holds no lock while it reads and writes. It gives up if a segment changes under it, and
//! loses only the work on that group of segments.

mod prune;

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::PathBuf;
use std::rc::Rc;

use skidway_host::{BLOCK, Chunk, File, OpenMode, WriteMode};
use skidway_records::{CheckedBatch, Offset, Timestamp};

use super::read::ReadPlan;
use super::transactions::AbortedBatches;
use super::write::FileId;
use super::{Log, Mode, State};
use crate::batch_range::BatchRange;
use crate::compaction::{self, BatchFilter, KeyMap};
use crate::config::millis;
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, Segment};
use crate::store::{flush_dir, flush_file, if_present};

/// What is read or written at once, as a fraction of the store's largest read. Small operations
/// leave gaps for producers' flushes.
const PIECES: usize = 8;
/// The work between two turns for other tasks, in bytes. A record counts as `RECORD_COST` more.
const TURN: usize = 64 << 10;
const RECORD_COST: usize = 256;
/// How many replaced files are kept open to be freed gently. In a larger group they are small.
const MAX_UNLINKED: usize = 8;

/// A segment as the pass found it.
#[derive(Clone, Copy)]
struct InputSegment {
    id: FileId,
    end: BatchBoundary,
    appended: (Timestamp, Timestamp),
    stable: Offset,
    /// Where the damage that begins at `end` ends, and with it the segment.
    lost_until: Option<Offset>,
    /// The log's count of them. A repair may bring in records that the pass has not seen, whose
    /// tombstones it must not drop.
    repairs: u64,
}

impl InputSegment {
    fn new(segment: &Segment, repairs: u64) -> Self {
        Self {
            id: segment.into(),
            end: segment.end,
            appended: (segment.first_append, segment.last_append),
            stable: segment.stable,
            lost_until: None,
            repairs,
        }
    }
}

/// A segment that is being written under a name of its own.
struct Draft {
    segment: Segment,
    path: PathBuf,
    file: Rc<dyn File>,
    chunk: Chunk,
    /// Where `chunk` goes.
    position: u64,
}

impl Log {
    pub(crate) fn compaction_urgency(&self) -> Option<f64> {
        let state = self.state.borrow();
        let settings = state
            .config
            .compaction
            .as_ref()
            .filter(|_| state.mode == Mode::Open)?;
        compaction::urgency(&state.manifest, settings, self.store.now())
    }

    /// Runs passes until all that is dirty now is clean, or one has to give up.
    pub(crate) async fn compact(&self) {
        let target = self.state.borrow().manifest.active().base;
        if self.state.borrow().manifest.saved.segment < target && !self.store.io.is_full() {
            self.drain().await;
        }
        while self.pass(target).await == Some(Continue(())) {}
    }

    async fn pass(&self, target: Offset) -> Option<ControlFlow<()>> {
        let now = self.store.now();
        let (sources, settings, limit, dirty, truncations, repairs) = {
            let State {
                manifest,
                config,
                truncations,
                repairs,
                ..
            } = &*self.state.borrow();
            let settings = config.compaction.clone()?;
            let segments = compaction::cleanable(manifest, &settings, now).iter();
            let sources: Vec<_> = segments
                .take_while(|segment| segment.base < target.min(manifest.saved.segment))
                .map(|segment| InputSegment::new(segment, *repairs))
                .collect();
            let dirty = manifest.cleaned.to.max(manifest.start)..sources.last()?.end.offset;
            (
                sources,
                settings,
                config.segment_bytes,
                dirty,
                *truncations,
                *repairs,
            )
        };
        let records = usize::try_from(dirty.end - dirty.start).ok()?;
        let memory = self.store.config.compaction_bytes;
        let mut keys = KeyMap::new(dirty.start, records, memory, self.new_version());
        let _charge = self.store.cache.memory.charge(keys.memory());
        let mapped_to = self.map_keys(&sources, dirty.start, &mut keys).await?;

        let mut filter = BatchFilter::new(keys, mapped_to, now, millis(settings.delete_retention));
        let sources = &sources[..sources.partition_point(|source| source.id.base < mapped_to)];
        for group in compaction::group(sources, limit, |source| source.end.position) {
            if group.len() > 1 || self.would_change(group[0], &mut filter).await? {
                self.rewrite(group, &mut filter).await?;
            }
        }
        let state = &mut *self.state.borrow_mut();
        if state.has_lost(truncations) || state.repairs != repairs {
            return None;
        }
        let cleaned = &mut state.manifest.cleaned;
        (cleaned.to, cleaned.purge_at) = (mapped_to, filter.purge_at);
        self.note_change(state);
        self.store.count(|counters| counters.compactions += 1);
        Some(if mapped_to < dirty.end {
            Continue(())
        } else {
            Break(())
        })
    }

    /// Maps the records from `from` on, and gives the offset at which they or the room ended.
    async fn map_keys(
        &self,
        sources: &[InputSegment],
        from: Offset,
        keys: &mut KeyMap,
    ) -> Option<Offset> {
        for &source in sources.iter().filter(|source| source.end.offset > from) {
            let start = self
                .last_indexed_boundary(source.id, |boundary| boundary.offset <= from)
                .await;
            let mut full_at = None;
            self.walk(source, start, async |batch, is_aborted| {
                if is_aborted || batch.header().is_control() {
                    return Some(true);
                }
                let codecs = &mut *self.store.codecs.borrow_mut();
                let records = batch
                    .records(codecs)
                    .into_iter()
                    .flatten()
                    .map_while(Result::ok);
                let mut records = records.filter(|record| record.offset >= from);
                let refused = records.find(|record| {
                    record
                        .key
                        .is_some_and(|key| !keys.insert(key, record.offset))
                });
                full_at = refused.map(|record| record.offset);
                Some(full_at.is_none())
            })
            .await?;
            if full_at.is_some() {
                return full_at;
            }
        }
        Some(sources.last()?.end.offset)
    }

    async fn would_change(&self, source: InputSegment, filter: &mut BatchFilter) -> Option<bool> {
        let (mut changed, mut out) = (false, Vec::new());
        let surviving = filter.surviving.clone();
        self.walk(
            source,
            BatchBoundary::first(source.id.base),
            async |batch, is_aborted| {
                changed = self.filter(batch, is_aborted, filter, &mut out);
                out.clear();
                Some(!changed && batch.header().end_offset() < filter.mapped_to)
            },
        )
        .await?;
        filter.finish(&mut out);
        if changed {
            // It will be sifted again.
            filter.surviving = surviving;
        }
        Some(changed)
    }

    fn filter(
        &self,
        batch: &CheckedBatch,
        is_aborted: bool,
        filter: &mut BatchFilter,
        out: &mut Vec<CheckedBatch>,
    ) -> bool {
        let manifest = &self.state.borrow().manifest;
        filter.held_from = manifest.cleaned.held_from;
        let producers = &manifest.producers;
        filter.filter(
            batch.clone(),
            is_aborted,
            producers,
            &mut self.store.codecs.borrow_mut(),
            out,
        )
    }

    /// Replaces `group` by one segment.
    async fn rewrite(&self, group: &[InputSegment], filter: &mut BatchFilter) -> Option<()> {
        let mut draft = self.begin_draft(group).await?;
        let path = draft.path.clone();
        let done = async {
            let mut out = Vec::new();
            for &source in group {
                self.walk(
                    source,
                    BatchBoundary::first(source.id.base),
                    async |batch, is_aborted| {
                        self.filter(batch, is_aborted, filter, &mut out);
                        self.extend_draft(&mut draft, &mut out).await.map(|()| true)
                    },
                )
                .await?;
            }
            filter.finish(&mut out);
            self.extend_draft(&mut draft, &mut out).await?;
            self.commit_draft(group, draft, filter.purged_below).await
        };
        let done = done.await;
        if done.is_none() {
            self.remove_path(&path).await;
        }
        done
    }

    async fn commit_draft(
        &self,
        group: &[InputSegment],
        mut draft: Draft,
        purged: Offset,
    ) -> Option<()> {
        self.write_draft(&mut draft).await?;
        let end = async {
            draft.file.set_size(draft.segment.size()).await?;
            flush_file(&*draft.file).await
        };
        self.store.io.unless_full(&draft.path, end).await?;
        self.swap(group, draft, purged).await
    }

    async fn begin_draft(&self, group: &[InputSegment]) -> Option<Draft> {
        // A deleted log's directory must not gain a file while it is being removed.
        let _files_lock = self.files_lock.lock().await;
        self.is_unchanged(group).then_some(())?;
        let segment = Segment::new(group[0].id.base, self.new_version());
        let path = self.path(segment.base, SegmentFile::Replacement(segment.version));
        let file = async { self.store.host.disk.open(&path, OpenMode::Replace).await };
        let file = self
            .store
            .io
            .unless_full(&path, async { if_present(file.await) })
            .await??;
        let chunk = Chunk::new(self.piece(), &self.store.cache.memory);
        Some(Draft {
            segment,
            path,
            file,
            chunk,
            position: 0,
        })
    }

    async fn extend_draft(&self, draft: &mut Draft, batches: &mut Vec<CheckedBatch>) -> Option<()> {
        for batch in batches.drain(..) {
            let interval = self.store.config.index_interval_bytes;
            draft.segment.push(batch.header(), Timestamp(0), interval);
            let mut rest = batch.into_bytes();
            while !rest.is_empty() {
                let part = rest.split_to(rest.len().min(draft.chunk.remaining()));
                draft.chunk.extend_from_slice(&part);
                if draft.chunk.remaining() == 0 {
                    self.write_draft(draft).await?;
                }
            }
        }
        Some(())
    }

    /// Writes the draft's chunk, flushed, so that no long flush at the end holds up the device.
    async fn write_draft(&self, draft: &mut Draft) -> Option<()> {
        let next = Chunk::new(self.piece(), &self.store.cache.memory);
        let mut chunk = std::mem::replace(&mut draft.chunk, next);
        if !chunk.is_empty() {
            chunk.pad_to_block();
            let write = draft
                .file
                .write(draft.position, vec![chunk.bytes()], WriteMode::Flushed);
            self.store.io.unless_full(&draft.path, write).await?;
            draft.position += chunk.len() as u64;
        }
        Some(())
    }

    /// Commits the draft in a checkpoint, then gives it its name. Recovery can finish that.
    async fn swap(
        &self,
        group: &[InputSegment],
        mut draft: Draft,
        purged_below: Offset,
    ) -> Option<()> {
        let (disk, io) = (&*self.store.host.disk, &self.store.io);
        let flush = async || if_present(flush_dir(disk, &self.directory).await);
        let files_lock = self.files_lock.lock().await;
        io.retry("flush", &self.directory, flush).await;
        let read_lock = self.read_lock().await;
        self.is_unchanged(group).then_some(())?;
        let (base, size) = (draft.segment.base, draft.segment.size());
        draft.segment.stable = group[0].stable;
        draft.segment.first_append = group[0].appended.0;
        draft.segment.last_append = group[group.len() - 1].appended.1;
        if let Some(end) = group[0].lost_until {
            (draft.segment).end_with_loss(draft.segment.end, end, draft.segment.version);
        }
        let replaced: Vec<_> = {
            let state = &mut *self.state.borrow_mut();
            state.rewrites += 1;
            state.tail.evict(draft.segment.end.offset + -1);
            state.cold.clear();
            self.note_change(state);
            let (first, cleaned) = (state.manifest.locate(base), &mut state.manifest.cleaned);
            cleaned.purged_below = cleaned.purged_below.max(purged_below);
            (state.manifest.segments)
                .splice(first..first + group.len(), [draft.segment])
                .collect()
        };
        self.store.checkpointer.commit().await;
        self.store.files.close(replaced[0].version);
        let mut unlinked = Vec::new();
        for segment in replaced.iter().take(MAX_UNLINKED) {
            unlinked.extend(self.hold_unlinked(segment).await);
        }
        self.rename_draft(&draft.path, base).await;
        drop(read_lock);
        for segment in &replaced[1..] {
            self.remove_files(segment).await;
        }
        io.retry("flush", &self.directory, flush).await;
        let saved = replaced
            .iter()
            .map(Segment::size)
            .sum::<u64>()
            .saturating_sub(size);
        self.store
            .count(|counters| counters.compacted_bytes += saved);
        drop(files_lock);
        for file in unlinked {
            file.release(&self.store).await;
        }
        Some(())
    }

    fn is_unchanged(&self, group: &[InputSegment]) -> bool {
        let state = &mut *self.state.borrow_mut();
        let is_same = |source: &InputSegment| {
            let segment = state.manifest.unchanged(source.id.base, source.id.version);
            let known_damage = usize::from(source.lost_until.is_some());
            segment.is_some_and(|segment| segment.damage.len() == known_damage)
                && source.repairs == state.repairs
        };
        state.mode == Mode::Open && group.iter().all(is_same)
    }

    /// Shows `look` the batches of `source` from `at` on, and whether each is aborted, while it gives
    /// true. While producers are at work, it rests for as long as it has worked.
    async fn walk(
        &self,
        source: InputSegment,
        mut at: BatchBoundary,
        mut look: impl AsyncFnMut(&CheckedBatch, bool) -> Option<bool>,
    ) -> Option<()> {
        let (store, mut work) = (&self.store, 0);
        let mut appended = store.counters().appended_bytes;
        while at.offset < source.end.offset {
            let began = store.host.now();
            let range = self.read_source(source, at).await?;
            let aborted = self.aborted_in(at.offset..range.end.offset).await.ok()??;
            let aborted = AbortedBatches::new(aborted);
            for batch in range.batches() {
                if !look(&batch, aborted.include(batch.header())).await? {
                    return Some(());
                }
                work += batch.bytes().len() + RECORD_COST * batch.header().count().max(0) as usize;
                if work >= TURN {
                    work = 0;
                    store.host.system.yield_now().await;
                }
            }
            at = range.end;
            if std::mem::replace(&mut appended, store.counters().appended_bytes) < appended {
                store.host.sleep(store.host.now() - began).await;
            }
        }
        Some(())
    }

    async fn read_source(&self, source: InputSegment, from: BatchBoundary) -> Option<BatchRange> {
        let _read_lock = self.read_lock().await;
        self.is_unchanged(&[source]).then_some(())?;
        let (id, limit) = (source.id, source.end);
        let (plan, path) = (
            ReadPlan { id, from, limit },
            self.path(id.base, SegmentFile::Log),
        );
        let found = self
            .store
            .io
            .attempt("read", &path, self.scan(&plan, self.piece()))
            .await?;
        found.map_err(|damage| self.report_damage(id, damage)).ok()
    }

    fn piece(&self) -> usize {
        (self.store.config.read_ahead_bytes / PIECES).max(BLOCK)
    }
}
