//! Putting a replica's batches in the place of damaged ones.
//!
//! The good batches need not be as long as the bad, since replicas compact at different times. So
//! what follows the damage is first copied to a segment of its own. The damage then ends its
//! segment, and the repair is an append.

use std::io;

use bytes::Bytes;
use skidway_host::{OpenMode, WriteMode};
use skidway_records::{BatchError, Batches, CheckedBatch, HEADER_SIZE, Marker, Offset};

use super::write::FileId;
use super::{Log, Mode};
use crate::blocks::{gather, patch, read_at};
use crate::contents::{Contents, Damage, Place, Segment};
use crate::filler::{WIDEST, clip, filler, span};
use crate::layout::SegmentFile;
use crate::store::{flush_file, if_present};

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
    /// The bytes are not whole, undamaged batches.
    #[error(transparent)]
    Damaged(#[from] BatchError),
}

impl Log {
    /// Durably repairs the front of one of the ranges in [`Log::damage`], as far as `batches` go.
    ///
    /// They are what a replica read from the range's start, or the log's if that is later; any
    /// after the range are ignored. Call it again while some of the range is left.
    pub async fn repair(&self, batches: Bytes) -> Result<(), RepairError> {
        let batches = Batches::new(batches).collect::<Result<Vec<_>, _>>()?;
        let _surgery = self.surgery.lock().await;
        let (base, ..) = self.choose(&batches)?;
        {
            let state = &mut *self.state.borrow_mut();
            if state.contents.active().base == base {
                self.roll(state);
            }
        }
        if self.state.borrow().contents.saved.segment <= base {
            self.drain().await;
        }
        // Readers find damage, so they wait while it is moved about.
        let _lane = self.lane().await;
        let (base, damage, batches) = self.choose(&batches)?;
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
        let contents = &state.contents;
        let batches = [&stand_ins(contents, batches), batches].concat();
        let starts_here = |damage: &&Damage| {
            let mut spans = batches.iter().map(|batch| span(batch.header()));
            spans.any(|span| span.contains(&damage.from.offset))
        };
        let damage = contents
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
                || contents.epochs.at(next) != epoch
            {
                return Err(RepairError::Mismatch(offsets.start));
            }
            next = offsets.end;
            chosen.push(batch);
        }
        Ok((contents.segment(damage.from.offset).base, damage, chosen))
    }

    /// Makes `damage` the end of its segment, durably, and takes the bad bytes out of its size.
    async fn isolate(&self, base: Offset, damage: Damage) {
        let (id, rest) = {
            let state = self.state.borrow();
            let segment = state.contents.segment(base);
            (
                FileId::from(segment),
                segment.rest_after(damage.to, self.new_version()),
            )
        };
        if let Some(rest) = &rest {
            let copy = async || self.copy(id, damage.to.position, rest).await;
            let path = self.path(rest.base, SegmentFile::Log);
            self.store.io.insist("write", &path, copy).await;
        }
        {
            let state = &mut *self.state.borrow_mut();
            let number = state.contents.locate(base);
            state.contents.segments[number].end_with_loss(
                damage.from,
                damage.to.offset,
                self.new_version(),
            );
            state.contents.segments.splice(number + 1..number + 1, rest);
            state.tail.evict(state.contents.saved.segment + -1);
            state.cold.clear();
        }
        self.store.files.close(id.version);
        self.store.checkpointer.commit().await;
    }

    /// Writes the file of `rest` from the bytes of `source` that start at `position`.
    async fn copy(&self, source: FileId, position: u64, rest: &Segment) -> io::Result<()> {
        let memory = &self.store.cache.memory;
        let target = self.create(rest.into()).await?;
        if let Some(source) = if_present(self.open(source, OpenMode::Existing).await)? {
            for at in (0..rest.size()).step_by(COPY_PIECE) {
                let len = (rest.size() - at).min(COPY_PIECE as u64) as usize;
                let piece = read_at(&*source, position + at, len, memory).await?;
                target
                    .write(at, gather([piece], memory), WriteMode::Written)
                    .await?;
            }
        }
        target.set_size(rest.size()).await?;
        flush_file(&*target).await
    }

    /// Appends `batches` to the segment that ends with `damage`.
    async fn refill(&self, base: Offset, damage: Damage, batches: &[CheckedBatch]) {
        let id = FileId::from(self.state.borrow().contents.segment(base));
        let end = (batches.iter()).fold(damage.from, |place: Place, batch| {
            place.after(batch.header())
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
        self.store.io.insist("write", &path, write).await;
        {
            let (state, now) = (&mut *self.state.borrow_mut(), self.store.now());
            let segment = state.contents.segment_mut(base);
            segment.end_with_loss(end, damage.to.offset, id.version);
            // The replica may not have compacted them yet.
            state.contents.cleaned.to = state.contents.cleaned.to.min(damage.from.offset);
            for batch in batches {
                let header = batch.header();
                let marker = Marker::in_batch(header, &batch.bytes()[HEADER_SIZE..]);
                state
                    .contents
                    .producers
                    .record_repaired(header, marker, now);
                state.contents.transactions.used |= header.is_transactional();
            }
            self.note_change(state);
        }
        self.store.checkpointer.commit().await;
    }
}

/// Empty batches for damage before the start of the log, which no replica lends, up to `lent`.
fn stand_ins(contents: &Contents, lent: &[CheckedBatch]) -> Vec<CheckedBatch> {
    let first = lent.first().map(|batch| batch.header().base_offset());
    let (Some(damage), Some(end)) = (contents.damage().next(), first) else {
        return Vec::new();
    };
    let (mut next, mut fillers) = (damage.from.offset, Vec::new());
    while next < end
        && end <= contents.start
        && let Some(epoch) = contents.epochs.at(next)
        && let Some((_, epoch_end)) = contents.epochs.end_of(epoch, end)
    {
        let until = epoch_end.min(end).min(next + WIDEST);
        fillers.push(filler(next..until, epoch));
        next = until;
    }
    fillers
}
