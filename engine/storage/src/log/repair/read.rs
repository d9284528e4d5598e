//! Reading batches for a replica that has lost them.
//!
//! Replicas compact at different times. The other replica may have dropped a tombstone or a marker
//! already, and must not get back the records that this deleted or aborted.

use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use skidway_records::{Batches, CheckedBatch, Offset, Record};

use crate::compaction::KeyMap;
use crate::env::StoreEnv;
use crate::log::cleaner::rewriter::SegmentRewriter;
use crate::log::reader::{LogReader, Read, ReadError, SEARCH_WINDOW};
use crate::log::state::SharedState;
use crate::log::transactions::{AbortedBatches, LogTransactions};

/// With this much memory for each key, a [`KeyMap`] refuses none.
const MEMORY_PER_KEY: usize = 64;

pub(in crate::log) struct RepairReader<'a> {
    pub(in crate::log) env: &'a StoreEnv,
    pub(in crate::log) state: &'a SharedState,
    pub(in crate::log) reader: &'a Rc<LogReader>,
    pub(in crate::log) transactions: &'a LogTransactions,
    pub(in crate::log) rewriter: &'a SegmentRewriter,
}

impl RepairReader<'_> {
    pub(in crate::log) async fn read(
        &self,
        from: Offset,
        purged_below: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>, ReadError> {
        loop {
            let purged_below = purged_below.max(self.state.purged_below());
            if from < purged_below && self.state.last_stable_offset() < purged_below {
                return Ok(Vec::new());
            }
            let dirty = self.state.borrow().manifest.cleaned.to.max(from)..purged_below;
            let version = self.rewriter.version();
            let committed = self.state.borrow().manifest.committed();
            let read = self.reader.read(from, committed, max_bytes, true).await?;
            let is_compacted = self.state.borrow().config().compaction.is_some();
            if read.size == 0 || !is_compacted && from >= purged_below {
                return Ok(read.slices.into_vec());
            }
            let Some(mut batches) = self.without_aborted(from, read).await? else {
                continue;
            };
            if !dirty.is_empty() && self.drop_replaced(&mut batches, dirty).await?.is_none() {
                continue;
            }
            // Otherwise compaction may have removed a tombstone before the search reached it.
            if version == self.rewriter.version() {
                return Ok(batches.into_iter().map(CheckedBatch::into_bytes).collect());
            }
        }
    }

    /// The batches that were `read` at `from`, with the aborted ones emptied. None if the log has
    /// changed, so that they must be read again.
    async fn without_aborted(
        &self,
        from: Offset,
        read: Read,
    ) -> Result<Option<Vec<CheckedBatch>>, ReadError> {
        let decided = from..read.end.min(self.state.last_stable_offset());
        let mut aborted = Some(Vec::new());
        if !decided.is_empty() {
            let lookup = pin!(self.transactions.aborted_in(decided));
            aborted = self.reader.unless_failed(lookup).await?;
        }
        let Some(aborted) = aborted.map(AbortedBatches::new) else {
            return Ok(None);
        };
        let codecs = &mut *self.env.codecs.borrow_mut();
        let batches = read.slices.into_iter().flat_map(Batches::new);
        let batches = batches.map_while(|batch| match batch.ok()? {
            batch if aborted.include(batch.header()) => batch.retain(None, codecs, |_| false).ok(),
            batch => Some(batch),
        });
        Ok(Some(batches.collect()))
    }

    /// Removes from `batches` the values whose keys have a later record among the `dirty` offsets.
    async fn drop_replaced(
        &self,
        batches: &mut Vec<CheckedBatch>,
        dirty: Range<Offset>,
    ) -> Result<Option<()>, ReadError> {
        let Some(base) = batches.first().map(|batch| batch.header().base_offset()) else {
            return Ok(Some(()));
        };
        let farthest = base + i64::from(u32::MAX);
        batches.retain(|batch| batch.header().end_offset() <= farthest);
        let count = batches.iter().map(|it| it.header().count().max(0) as usize);
        let count = count.sum::<usize>().max(1);
        let mut keys = KeyMap::new(base, count, count * MEMORY_PER_KEY, self.env.random());
        let _charge = self.env.key_maps.charge(keys.memory());
        while keys.clear_some() {
            self.env.host.system.yield_now().await;
        }
        self.each_key(batches, |key, _| _ = keys.insert(key, base));
        // After a compaction pass, later reads for repair can skip this search.
        self.state.borrow_mut().manifest.cleaned.purge_at = Some(self.env.now());

        let mut next = dirty.start;
        while next < dirty.end {
            let stable = self.state.last_stable_offset();
            let read = self.reader.read(next, stable, SEARCH_WINDOW, true).await?;
            if read.size == 0 {
                batches.clear();
                break;
            }
            let from = std::mem::replace(&mut next, read.end);
            let Some(later) = self.without_aborted(from, read).await? else {
                return Ok(None);
            };
            self.each_key(&later, |key, offset| {
                if offset < dirty.end && keys.get(key).is_some() {
                    keys.insert(key, offset.clamp(base, farthest));
                }
            });
            self.env.host.system.yield_now().await;
        }

        let codecs = &mut *self.env.codecs.borrow_mut();
        let stays = |record: &Record<'_>| {
            let latest = record.key.and_then(|key| keys.get(key));
            record.value.is_none() || latest.is_none_or(|latest| latest <= record.offset)
        };
        for batch in batches.iter_mut().filter(|it| !it.header().is_control()) {
            // As in compaction, a batch whose records cannot be read stays whole.
            if let Ok(kept) = batch.retain(None, codecs, stays) {
                *batch = kept;
            }
        }
        Ok(Some(()))
    }

    fn each_key(&self, batches: &[CheckedBatch], mut look: impl FnMut(&[u8], Offset)) {
        let codecs = &mut *self.env.codecs.borrow_mut();
        for batch in batches.iter().filter(|it| !it.header().is_control()) {
            for record in batch.records(codecs).into_iter().flatten().map_while(Result::ok) {
                record.key.into_iter().for_each(|key| look(key, record.offset));
            }
        }
    }
}
