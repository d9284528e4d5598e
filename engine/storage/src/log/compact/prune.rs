//! Removing the records that another replica has compacted away.
//!
//! A replica that lends batches may have dropped tombstones from them. The borrower would then
//! never learn that some of its earlier records are deleted.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use skidway_records::{Batches, CheckedBatch, Offset, Record};

use super::InputSegment;
use crate::Log;
use crate::manifest::BatchBoundary;

impl Log {
    /// Removes each value before `damaged` that the lender lacks. Tombstones and markers stay.
    ///
    /// The damage at `damaged` ends its segment, which is saved. `borrow` gives the lender's batches
    /// from an offset on. If that fails, or there is earlier damage, only some may have been removed.
    pub(in crate::log) async fn prune(
        &self,
        damaged: Offset,
        borrow: &impl AsyncFn(Offset) -> Option<Bytes>,
    ) -> Option<()> {
        let (mut next, mut lent) = (self.start(), VecDeque::new());
        while next < damaged {
            let source = {
                let state = self.state.borrow();
                let segment = state.manifest.segment(next);
                let whole = InputSegment::new(segment, state.repairs);
                match segment.damage[..] {
                    [] => whole,
                    [lost] if lost.offsets() == (damaged..segment.end.offset) => InputSegment {
                        end: lost.from,
                        lost_until: Some(lost.to.offset),
                        ..whole
                    },
                    _ => return None,
                }
            };
            let mut draft = self.begin_draft(&[source]).await?;
            let path = draft.path.clone();
            let done = async {
                let first = BatchBoundary::first(source.id.base);
                self.walk(source, first, async |batch, _| {
                    let kept = self.prune_batch(batch, next, &mut lent, borrow).await?;
                    self.extend_draft(&mut draft, &mut vec![kept]).await?;
                    Some(true)
                })
                .await?;
                self.commit_draft(&[source], draft, Offset(0)).await
            };
            if done.await.is_none() {
                self.remove_path(&path).await;
                return None;
            }
            next = source.end.offset.max(next + 1).max(self.start());
        }
        Some(())
    }

    /// What stays of `batch`, unless it ends by `from`. `lent` holds what is left of the last loan.
    async fn prune_batch(
        &self,
        batch: &CheckedBatch,
        from: Offset,
        lent: &mut VecDeque<CheckedBatch>,
        borrow: &impl AsyncFn(Offset) -> Option<Bytes>,
    ) -> Option<CheckedBatch> {
        let (header, from) = (batch.header(), from.max(self.start()));
        if header.count() == 0 || header.is_control() || header.end_offset() <= from {
            return Some(batch.clone());
        }
        let offset = header.base_offset().max(from);
        lent.drain(..lent.partition_point(|it| it.header().end_offset() <= offset));
        if lent.is_empty() {
            let batches = Batches::new(borrow(offset).await?);
            *lent = batches.collect::<Result<_, _>>().ok()?;
        }
        let theirs = lent.front().filter(|theirs| {
            let theirs = theirs.header();
            theirs.base_offset() <= header.base_offset()
                && theirs.end_offset() >= header.end_offset()
                && theirs.leader_epoch() == header.leader_epoch()
        })?;
        if theirs.bytes() == batch.bytes() {
            return Some(batch.clone());
        }
        let codecs = &mut *self.store.codecs.borrow_mut();
        let present = theirs.records(codecs).ok()?.map(|it| Some(it.ok()?.offset));
        let present: BTreeSet<_> = present.collect::<Option<_>>()?;
        let stays = |it: &Record<'_>| it.value.is_none() || present.contains(&it.offset);
        batch.retain(None, codecs, stays).ok()
    }
}
