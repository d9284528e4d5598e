//! Putting a replica's batches in the place of damaged ones.
//!
//! The good batches need not be as long as the bad, since replicas compact at different times. So
//! what follows the damage is first copied to a segment of its own, and what precedes it to a new
//! file, since the old one may be a backup's too. The damage then ends its segment, and the repair
//! is an append.

use std::io;

use bytes::Bytes;
use futures::lock::MutexGuard;
use skidway_host::{File, OpenMode, WriteMode};
use skidway_records::{BatchError, Batches, CheckedBatch, HEADER_SIZE, Marker, Offset};

use super::write::FileId;
use super::{Log, Mode};
use crate::blocks::{gather, patch, read_at};
use crate::empty_batch::{MAX_SPAN, clip, empty_batch, span};
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, Damage, LogManifest};
use crate::store::{flush_dir, flush_file, if_present};

const COPY_PIECE: usize = 1 << 20;

/// Why nothing was repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepairError {
    /// No damage starts in the batches, or the log was closed or deleted.
    #[error("no damage starts in these batches")]
    NotDamaged,
    /// The replica's log differs from this one.
    #[error("the batch at offset {0} has other offsets or another leader epoch than the lost one")]
    Mismatch(Offset),
    /// The replica has lent nothing.
    #[error("the replica cannot lend the batches now")]
    NotLent,
    /// Tombstones were dropped here while the batches were on their way. Borrow them again.
    #[error("the batches may hold records that have since been deleted")]
    Outdated,
    /// The bytes are not whole, undamaged batches.
    #[error(transparent)]
    Damaged(#[from] BatchError),
}

/// What a replica has [lent](Log::lend).
#[derive(Clone, Debug, Default)]
pub struct Loan {
    /// Whole batches.
    pub batches: Bytes,
    /// Its [`Log::purged_below`] once it had read them.
    pub purged_below: Offset,
}

/// Another replica, as one attempt at repair sees it.
pub struct Lender<F> {
    borrow: F,
    /// Its `purged_below` when the log last removed the records that it lacks.
    pruned_below: Offset,
}

impl<F: AsyncFn(Offset, Offset) -> Option<Loan>> Lender<F> {
    /// `borrow` has the replica call [`Log::lend`] with the two offsets.
    pub fn new(borrow: F) -> Self {
        let pruned_below = Offset(0);
        Self {
            borrow,
            pruned_below,
        }
    }

    async fn borrow(&self, from: Offset, purged_below: Offset) -> Option<Loan> {
        let loan = (self.borrow)(from, purged_below).await;
        loan.filter(|loan| !loan.batches.is_empty())
    }
}

impl Log {
    /// Durably repairs the front of the range in [`Log::damage`] that starts at `from`, as far as one
    /// loan goes. Call it again while some of the range is left.
    ///
    /// No deleted key comes back, whichever of the two replicas has dropped its tombstone.
    pub async fn repair_from(
        &self,
        from: Offset,
        lender: &mut Lender<impl AsyncFn(Offset, Offset) -> Option<Loan>>,
    ) -> Result<(), RepairError> {
        let ours = self.purged_below();
        let loan = lender.borrow(from.max(self.start()), ours).await;
        let loan = loan.ok_or(RepairError::NotLent)?;
        let theirs = loan.purged_below;
        let batches = Batches::new(loan.batches).collect::<Result<Vec<_>, _>>()?;
        if lender.pruned_below < theirs && self.may_miss_tombstones(&batches, theirs)? {
            let damage = {
                let _files_lock = self.begin_repair(&batches).await?;
                let _read_lock = self.read_lock().await;
                let (base, damage, _) = self.choose(&batches)?;
                self.isolate(base, damage).await;
                damage
            };
            let borrow = async |from| Some(lender.borrow(from, Offset(0)).await?.batches);
            let pruned = self.prune(damage.from.offset, &borrow).await;
            pruned.ok_or(RepairError::NotLent)?;
            lender.pruned_below = theirs;
        }
        self.put_back(&batches, ours, theirs).await
    }

    /// As [`Log::repair_from`], with `batches` from which no tombstone has been dropped, and that hold
    /// no record whose tombstone this log has dropped.
    ///
    /// They are what a replica read from the range's start, or the log's if that is later; any
    /// after the range are ignored.
    pub async fn repair(&self, batches: Bytes) -> Result<(), RepairError> {
        let batches = Batches::new(batches).collect::<Result<Vec<_>, _>>()?;
        (self.put_back(&batches, self.purged_below(), Offset(0))).await
    }

    /// Whether `batches` may have lost tombstones, below the lender's `purged_below`, that this log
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
        let files_lock = self.files_lock.lock().await;
        let (base, ..) = self.choose(batches)?;
        {
            let state = &mut *self.state.borrow_mut();
            if state.manifest.active().base == base {
                self.roll(state);
            }
        }
        if self.state.borrow().manifest.saved.segment <= base {
            self.drain().await;
        }
        Ok(files_lock)
    }

    /// `ours` is the [`Log::purged_below`] that the lender was told, and `theirs` its own.
    async fn put_back(
        &self,
        batches: &[CheckedBatch],
        ours: Offset,
        theirs: Offset,
    ) -> Result<(), RepairError> {
        let _files_lock = self.begin_repair(batches).await?;
        // A batch must not pass for the latest of a producer whose later ones are in a file.
        for producer in batches.iter().filter_map(|batch| batch.header().producer()) {
            self.look_up(producer.id).await;
        }
        // Readers find damage, so they wait while it is moved about.
        let _read_lock = self.read_lock().await;
        let (base, damage, batches) = self.choose(batches)?;
        if self.purged_below() > ours.max(damage.from.offset) {
            return Err(RepairError::Outdated);
        }
        {
            let state = &mut *self.state.borrow_mut();
            let cleaned = &mut state.manifest.cleaned;
            // The replica may not have compacted them yet.
            cleaned.to = cleaned.to.min(damage.from.offset);
            if damage.from.offset < theirs {
                cleaned.purged_below = cleaned.purged_below.max(theirs.min(damage.to.offset));
            }
            state.repairs += 1;
        }
        self.isolate(base, damage).await;
        self.refill(base, damage, &batches).await;
        self.store.count(|counters| counters.repairs += 1);
        self.reread_if_due();
        Ok(())
    }

    /// The base of a segment, its damage that starts in `batches`, and those that belong there.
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
        let damage = manifest
            .damage()
            .find(starts_here)
            .filter(|_| state.mode == Mode::Open);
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
            (
                FileId::from(segment),
                segment.rest_after(damage.to, self.new_version()),
            )
        };
        let (disk, io) = (&*self.store.host.disk, &self.store.io);
        if let Some(rest) = &rest {
            let copy = async || {
                let target = self.create(rest.into()).await?;
                (self.copy(id, damage.to.position, rest.size(), &*target)).await
            };
            io.retry("write", &self.path(rest.base, SegmentFile::Log), copy)
                .await;
        }
        let version = self.new_version();
        let has_bytes = rest.is_some() || damage.from.position < damage.to.position;
        let draft = has_bytes.then(|| self.path(base, SegmentFile::Replacement(version)));
        if let Some(draft) = &draft {
            let copy = async || {
                disk.create_dir(&self.directory).await?;
                let target = disk.open(draft, OpenMode::Create).await?;
                self.copy(id, 0, damage.from.position, &*target).await?;
                flush_dir(disk, &self.directory).await
            };
            io.retry("write", draft, copy).await;
        }
        {
            let state = &mut *self.state.borrow_mut();
            let number = state.manifest.locate(base);
            state.manifest.segments[number].end_with_loss(damage.from, damage.to.offset, version);
            state.manifest.segments.splice(number + 1..number + 1, rest);
            state.tail.evict(state.manifest.saved.segment + -1);
            state.cold.clear();
        }
        self.store.files.close(id.version);
        self.store.checkpointer.commit().await;
        if let Some(draft) = &draft {
            self.rename_draft(draft, base).await;
            let flush = async || flush_dir(disk, &self.directory).await;
            io.retry("flush", &self.directory, flush).await;
        }
    }

    /// Makes `target` the `size` bytes of `source` that start at `position`, durably.
    async fn copy(
        &self,
        source: FileId,
        position: u64,
        size: u64,
        target: &dyn File,
    ) -> io::Result<()> {
        let memory = &self.store.cache.memory;
        if let Some(source) = if_present(self.open(source, OpenMode::Existing).await)? {
            for at in (0..size).step_by(COPY_PIECE) {
                let len = (size - at).min(COPY_PIECE as u64) as usize;
                let piece = read_at(&*source, position + at, len, memory).await?;
                target
                    .write(at, gather([piece], memory), WriteMode::Written)
                    .await?;
            }
        }
        target.set_size(size).await?;
        flush_file(target).await
    }

    /// Appends `batches` to the segment that ends with `damage`.
    async fn refill(&self, base: Offset, damage: Damage, batches: &[CheckedBatch]) {
        let id = FileId::from(self.state.borrow().manifest.segment(base));
        let end = (batches.iter()).fold(damage.from, |boundary: BatchBoundary, batch| {
            boundary.after(batch.header())
        });
        let pieces: Vec<_> = batches.iter().map(|batch| batch.bytes().clone()).collect();
        let write = async || {
            let file = self.create(id).await?;
            patch(
                &*file,
                damage.from.position,
                &pieces,
                &self.store.cache.memory,
            )
            .await?;
            self.trim_file(id, end.position, true).await
        };
        let path = self.path(base, SegmentFile::Log);
        self.store.io.retry("write", &path, write).await;
        {
            let (state, now) = (&mut *self.state.borrow_mut(), self.store.now());
            let segment = state.manifest.segment_mut(base);
            segment.end_with_loss(end, damage.to.offset, id.version);
            for batch in batches {
                let header = batch.header();
                let marker = Marker::in_batch(header, &batch.bytes()[HEADER_SIZE..]);
                state
                    .manifest
                    .producers
                    .record_repaired(header, marker, now);
                state.manifest.transactions.used |= header.is_transactional();
            }
            self.note_change(state);
        }
        self.store.checkpointer.commit().await;
    }
}

/// Empty batches for damage before the start of the log, which no replica lends, up to `lent`.
fn padding_before_start(manifest: &LogManifest, lent: &[CheckedBatch]) -> Vec<CheckedBatch> {
    let first = lent.first().map(|batch| batch.header().base_offset());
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
        empty_batches.push(empty_batch(next..until, epoch));
        next = until;
    }
    empty_batches
}
