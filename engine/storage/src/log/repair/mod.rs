//! Replacing damaged batches with those of another replica.
//!
//! The good batches may differ in length from the bad ones, since replicas compact at different
//! times. So what follows the damage is first copied to a segment of its own. What precedes it is
//! copied to a new file, since a backup may share the old one. The damage then ends its segment,
//! and the repair is an append.

mod prune;
pub(super) mod read;

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures::lock::MutexGuard;
use skidway_host::{File, OpenMode, WriteMode};
use skidway_records::{BatchError, Batches, CheckedBatch, HEADER_SIZE, Marker, Offset};

use super::cleaner::rewriter::SegmentRewriter;
use super::files::LogFiles;
use super::reader::LogReader;
use super::spill::ProducerSpill;
use super::state::{Mode, SharedState};
use super::transactions::LogTransactions;
use super::writer::SegmentWriter;
use crate::blocks::{COPY_BYTES, gather, patch, read_at};
use crate::empty_batch::{MAX_SPAN, clip, span};
use crate::env::StoreEnv;
use crate::fs::{flush_dir, set_size_and_flush};
use crate::layout::SegmentFile;
use crate::manifest::{Damage, LogManifest, SegmentId};

/// Why nothing was repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepairError {
    /// No damage starts in the batches, or the log was closed or deleted.
    #[error("no damage starts in these batches")]
    NotDamaged,
    /// The replica's log differs from this one.
    #[error("the batch at offset {0} differs from the lost one in its offsets or its leader epoch")]
    Mismatch(Offset),
    /// The replica sent no batches.
    #[error("the replica cannot supply the batches now")]
    NotSupplied,
    /// Tombstones were dropped here while the batches were on their way. Fetch them again.
    #[error("the batches may hold records that have since been deleted")]
    Outdated,
    /// The bytes are not whole, undamaged batches.
    #[error(transparent)]
    Damaged(#[from] BatchError),
}

/// What another replica has [read for a repair](crate::Log::read_for_repair).
#[derive(Clone, Debug, Default)]
pub struct RepairBatches {
    /// Whole batches.
    pub batches: Bytes,
    /// The replica's [`crate::Log::purged_below`] after it had read them.
    pub purged_below: Offset,
}

/// The replica from which one attempt at repair fetches batches.
pub struct RepairSource<F> {
    fetch: F,
    /// Its `purged_below` when this log last removed the records that the replica lacks.
    pruned_below: Offset,
}

impl<F: AsyncFn(Offset, Offset) -> Option<RepairBatches>> RepairSource<F> {
    /// `fetch` has the replica call [`crate::Log::read_for_repair`] with the two offsets.
    pub fn new(fetch: F) -> Self {
        Self { fetch, pruned_below: Offset(0) }
    }

    async fn fetch(&self, from: Offset, purged_below: Offset) -> Option<RepairBatches> {
        let fetched = (self.fetch)(from, purged_below).await;
        fetched.filter(|fetched| !fetched.batches.is_empty())
    }
}

/// One repair of a log.
pub(super) struct Repair<'a> {
    pub(super) env: &'a StoreEnv,
    pub(super) state: &'a SharedState,
    pub(super) files: &'a LogFiles,
    pub(super) writer: &'a SegmentWriter,
    pub(super) reader: &'a LogReader,
    pub(super) transactions: &'a Rc<LogTransactions>,
    pub(super) spill: &'a Rc<ProducerSpill>,
    pub(super) rewriter: &'a SegmentRewriter,
}

impl Repair<'_> {
    pub(super) async fn repair_from(
        &self,
        from: Offset,
        source: &mut RepairSource<impl AsyncFn(Offset, Offset) -> Option<RepairBatches>>,
    ) -> Result<(), RepairError> {
        let ours = self.state.purged_below();
        let fetched = source.fetch(from.max(self.state.start()), ours).await;
        let fetched = fetched.ok_or(RepairError::NotSupplied)?;
        let theirs = fetched.purged_below;
        let batches = Batches::new(fetched.batches).collect::<Result<Vec<_>, _>>()?;
        if source.pruned_below < theirs && self.may_miss_tombstones(&batches, theirs)? {
            let damaged = {
                let _files_lock = self.begin_repair(&batches).await?;
                let _read_lock = self.reader.lock().await;
                let (base, damage, _) = self.choose(&batches)?;
                self.isolate(base, damage).await;
                damage.from.offset
            };
            let fetch = async |from| Some(source.fetch(from, Offset(0)).await?.batches);
            let pruned = prune::prune(self.env, self.state, self.rewriter, damaged, fetch).await;
            pruned.ok_or(RepairError::NotSupplied)?;
            source.pruned_below = theirs;
        }
        self.put_back(&batches, ours, theirs).await
    }

    /// Whether `batches` may have lost tombstones, below the replica's `purged_below`, that this log
    /// has yet to apply to its earlier records.
    fn may_miss_tombstones(
        &self,
        batches: &[CheckedBatch],
        purged_below: Offset,
    ) -> Result<bool, RepairError> {
        let (_, damage, batches) = self.choose(batches)?;
        let manifest = &self.state.borrow().manifest;
        let has_dirty_hole = |batch: &CheckedBatch| {
            let offsets = span(batch.header());
            i64::from(batch.header().count()) < offsets.end - offsets.start
                && offsets.start < purged_below
                && offsets.end > manifest.cleaned.to
        };
        Ok(manifest.start < damage.from.offset && batches.iter().any(has_dirty_hole))
    }

    /// Seals and saves the segment whose damage `batches` are for.
    async fn begin_repair(
        &self,
        batches: &[CheckedBatch],
    ) -> Result<MutexGuard<'_, ()>, RepairError> {
        let files_lock = self.files.lock.lock().await;
        let (base, ..) = self.choose(batches)?;
        if self.state.borrow().manifest.active().base == base {
            self.writer.roll(&mut self.state.borrow_mut().manifest);
        }
        if self.state.borrow().manifest.saved.segment <= base {
            self.writer.save_snapshot().await;
        }
        Ok(files_lock)
    }

    /// `ours` is the `purged_below` that the replica was told, and `theirs` is its own.
    pub(super) async fn put_back(
        &self,
        batches: &[CheckedBatch],
        ours: Offset,
        theirs: Offset,
    ) -> Result<(), RepairError> {
        let _files_lock = self.begin_repair(batches).await?;
        // A repaired batch must not be taken for a producer's latest if later ones are in a file.
        for producer in batches.iter().filter_map(|batch| batch.header().producer()) {
            self.spill.look_up(producer.id).await;
        }
        // Readers record damage, so they must wait while its position changes.
        let _read_lock = self.reader.lock().await;
        let (base, damage, batches) = self.choose(batches)?;
        if self.state.purged_below() > ours.max(damage.from.offset) {
            return Err(RepairError::Outdated);
        }
        {
            let cleaned = &mut self.state.borrow_mut().manifest.cleaned;
            // The replica may not have compacted them yet.
            cleaned.to = cleaned.to.min(damage.from.offset);
            if damage.from.offset < theirs {
                cleaned.purged_below = cleaned.purged_below.max(theirs.min(damage.to.offset));
            }
        }
        self.rewriter.on_repair();
        self.isolate(base, damage).await;
        self.refill(base, damage, &batches).await;
        self.env.count(|counters| counters.repairs += 1);
        self.transactions.reread_if_due();
        Ok(())
    }

    /// Finds the damage that starts in `batches`. Gives its segment's base, the damage, and the
    /// batches that replace it.
    fn choose(
        &self,
        batches: &[CheckedBatch],
    ) -> Result<(Offset, Damage, Vec<CheckedBatch>), RepairError> {
        let state = self.state.borrow();
        let manifest = &state.manifest;
        let batches = [&padding_before_start(manifest, batches), batches].concat();
        let starts_here = |damage: &&Damage| {
            let mut spans = batches.iter().map(|batch| span(batch.header()));
            spans.any(|span| span.contains(&damage.from.offset))
        };
        let damage = manifest.damage().find(starts_here).filter(|_| state.mode == Mode::Open);
        let damage = *damage.ok_or(RepairError::NotDamaged)?;
        let (mut next, mut chosen) = (damage.from.offset, Vec::new());
        for batch in &batches {
            if next == damage.to.offset || batch.header().end_offset() <= next {
                continue;
            }
            let batch = clip(batch.clone(), next..damage.to.offset);
            let offsets = span(batch.header());
            let epoch = Some(batch.header().leader_epoch());
            if offsets.start != next
                || offsets.end > damage.to.offset
                || manifest.epochs.at(next) != epoch
            {
                return Err(RepairError::Mismatch(offsets.start));
            }
            next = offsets.end;
            chosen.push(batch);
        }
        Ok((manifest.segment(damage.from.offset).base, damage, chosen))
    }

    /// Makes `damage` the end of its segment, durably, and takes the bad bytes out of its size.
    async fn isolate(&self, base: Offset, damage: Damage) {
        let (id, rest) = {
            let state = self.state.borrow();
            let segment = state.manifest.segment(base);
            (segment.id(), segment.rest_after(damage.to, self.env.random()))
        };
        let (disk, io, directory) = (&*self.env.host.disk, &self.env.io, &self.files.directory);
        if let Some(rest) = &rest {
            let copy = async || {
                let target = self.files.create(rest.id()).await?;
                self.copy(id, damage.to.position, rest.size(), &*target).await
            };
            let path = self.files.path(rest.base, SegmentFile::Log);
            io.retry("write", &path, copy).await;
        }
        let version = self.env.random();
        let has_bytes = rest.is_some() || damage.from.position < damage.to.position;
        let replacement =
            has_bytes.then(|| self.files.path(base, SegmentFile::Replacement(version)));
        if let Some(replacement) = &replacement {
            let copy = async || {
                disk.create_dir(directory).await?;
                let target = disk.open(replacement, OpenMode::Create).await?;
                self.copy(id, 0, damage.from.position, &*target).await?;
                flush_dir(disk, directory).await
            };
            io.retry("write", replacement, copy).await;
        }
        {
            let state = &mut *self.state.borrow_mut();
            let number = state.manifest.locate(base);
            state.manifest.segments[number].end_with_loss(damage.from, damage.to.offset, version);
            state.manifest.segments.splice(number + 1..number + 1, rest);
            state.tail.evict(state.manifest.saved.segment + -1);
            self.reader.clear_cache();
        }
        self.env.open_files.close(id.version);
        self.writer.commit().await;
        if let Some(replacement) = &replacement {
            self.files.install(replacement, base).await;
            let flush = async || flush_dir(disk, directory).await;
            io.retry("flush", directory, flush).await;
        }
    }

    /// Makes `target` the `size` bytes of `source` that start at `position`, durably.
    async fn copy(
        &self,
        source: SegmentId,
        position: u64,
        size: u64,
        target: &dyn File,
    ) -> io::Result<()> {
        let memory = &self.env.cache.memory;
        if let Some(source) = self.files.existing(source).await? {
            for at in (0..size).step_by(COPY_BYTES) {
                let len = (size - at).min(COPY_BYTES as u64) as usize;
                let piece = read_at(&source, position + at, len, memory).await?;
                target.write(at, gather([piece], memory), WriteMode::Written).await?;
            }
        }
        set_size_and_flush(target, size).await
    }

    /// Appends `batches` to the segment that ends with `damage`.
    async fn refill(&self, base: Offset, damage: Damage, batches: &[CheckedBatch]) {
        let id = self.state.borrow().manifest.segment(base).id();
        let headers = batches.iter().map(CheckedBatch::header);
        let end = headers.fold(damage.from, |end, header| end.after(header));
        let pieces: Vec<_> = batches.iter().map(|batch| batch.bytes().clone()).collect();
        let write = async || {
            let (file, memory) = (self.files.create(id).await?, &self.env.cache.memory);
            patch(&file, damage.from.position, &pieces, memory).await?;
            self.files.trim(id, end.position, true).await
        };
        let path = self.files.path(base, SegmentFile::Log);
        self.env.io.retry("write", &path, write).await;
        {
            let (manifest, now) = (&mut self.state.borrow_mut().manifest, self.env.now());
            manifest.segment_mut(base).end_with_loss(end, damage.to.offset, id.version);
            for batch in batches {
                let header = batch.header();
                let marker = Marker::in_batch(header, &batch.bytes()[HEADER_SIZE..]);
                manifest.producers.record_repaired(header, marker, now);
                manifest.transactions.used |= header.is_transactional();
            }
            self.writer.note_change();
        }
        self.writer.commit().await;
    }
}

/// Empty batches for damage before the start of the log, which no replica sends, up to `fetched`.
fn padding_before_start(manifest: &LogManifest, fetched: &[CheckedBatch]) -> Vec<CheckedBatch> {
    let first = fetched.first().map(|batch| batch.header().base_offset());
    let (Some(damage), Some(end)) = (manifest.damage().next(), first) else {
        return Vec::new();
    };
    let (mut next, mut empty_batches) = (damage.from.offset, Vec::new());
    while next < end
        && end <= manifest.start
        && let Some(epoch) = manifest.epochs.at(next)
        && let Some((_, epoch_end)) = manifest.epochs.end_of(epoch, end)
    {
        let until = epoch_end.min(end).min(next + MAX_SPAN);
        empty_batches.push(CheckedBatch::empty(next..until, epoch));
        next = until;
    }
    empty_batches
}
