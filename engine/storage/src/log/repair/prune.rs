//! Removing the records that another replica has compacted away.
//!
//! The batches that a repair fetches may lack tombstones. The repaired log would then never learn
//! that some of its earlier records are deleted.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use skidway_records::{Batches, CheckedBatch, Offset, Record};

use crate::env::StoreEnv;
use crate::log::cleaner::rewriter::{BatchEditor, InputSegment, SegmentRewriter};
use crate::log::state::SharedState;

/// Removes each value before `damaged` that the other replica lacks. Tombstones and markers stay.
///
/// The damage at `damaged` ends its segment, which is saved. `fetch` gives the replica's batches
/// from an offset on. If that fails, or there is earlier damage, only some may have been removed.
pub(super) async fn prune(
    env: &StoreEnv,
    state: &SharedState,
    rewriter: &SegmentRewriter,
    damaged: Offset,
    fetch: impl AsyncFn(Offset) -> Option<Bytes>,
) -> Option<()> {
    let mut pruner = Pruner { env, state, fetch, fetched: VecDeque::new(), from: state.start() };
    while pruner.from < damaged {
        let input = {
            let state = state.borrow();
            let segment = state.manifest.segment(pruner.from);
            let mut input = InputSegment::new(segment, rewriter.repairs());
            match segment.damage[..] {
                [] => {}
                [lost] if lost.offsets() == (damaged..segment.end.offset) => {
                    (input.end, input.lost_until) = (lost.from, Some(lost.to.offset));
                }
                _ => return None,
            }
            input
        };
        rewriter.rewrite(&[input], &mut pruner).await?;
        pruner.from = input.end.offset.max(pruner.from + 1).max(state.start());
    }
    Some(())
}

struct Pruner<'a, F> {
    env: &'a StoreEnv,
    state: &'a SharedState,
    fetch: F,
    /// What is left of the last fetch.
    fetched: VecDeque<CheckedBatch>,
    /// Batches that end by this offset stay as they are.
    from: Offset,
}

impl<F: AsyncFn(Offset) -> Option<Bytes>> Pruner<'_, F> {
    /// What stays of `batch`.
    async fn prune_batch(&mut self, batch: &CheckedBatch) -> Option<CheckedBatch> {
        let (header, from) = (batch.header(), self.from.max(self.state.start()));
        if header.count() == 0 || header.is_control() || header.end_offset() <= from {
            return Some(batch.clone());
        }
        let (offset, fetched) = (header.base_offset().max(from), &mut self.fetched);
        fetched.drain(..fetched.partition_point(|it| it.header().end_offset() <= offset));
        if fetched.is_empty() {
            *fetched = Batches::new((self.fetch)(offset).await?).collect::<Result<_, _>>().ok()?;
        }
        let theirs = fetched.front().filter(|theirs| {
            let theirs = theirs.header();
            theirs.base_offset() <= header.base_offset()
                && theirs.end_offset() >= header.end_offset()
                && theirs.leader_epoch() == header.leader_epoch()
        })?;
        if theirs.bytes() == batch.bytes() {
            return Some(batch.clone());
        }
        let codecs = &mut *self.env.codecs.borrow_mut();
        let present = theirs.records(codecs).ok()?.map(|it| Some(it.ok()?.offset));
        let present: BTreeSet<_> = present.collect::<Option<_>>()?;
        let stays = |it: &Record<'_>| it.value.is_none() || present.contains(&it.offset);
        batch.retain(None, codecs, stays).ok()
    }
}

impl<F: AsyncFn(Offset) -> Option<Bytes>> BatchEditor for Pruner<'_, F> {
    async fn edit(
        &mut self,
        batch: &CheckedBatch,
        _: bool,
        out: &mut Vec<CheckedBatch>,
    ) -> Option<()> {
        self.prune_batch(batch).await.map(|kept| out.push(kept))
    }
}
