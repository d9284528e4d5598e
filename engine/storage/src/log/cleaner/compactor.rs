//! Compacting a log. [`crate::compaction`] has the rules.

use std::time::Duration;

use skidway_host::Charge;
use skidway_records::{CheckedBatch, Offset};

use super::rewriter::{BatchEditor, InputSegment, SegmentRewriter};
use crate::compaction::{self, BatchFilter, KeyMap};
use crate::config::millis;
use crate::env::StoreEnv;
use crate::log::reader::LogReader;
use crate::log::state::{Mode, SharedState};
use crate::log::writer::SegmentWriter;
use crate::manifest::BatchBoundary;

/// How long a pass waits for other stores' passes to free memory. With little memory, it would have
/// to rewrite the log many times.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(60);
/// The longest pause between two looks at that memory.
const MAX_PAUSE_MILLIS: u64 = 200;

pub(crate) struct Compactor<'a> {
    pub(in crate::log) env: &'a StoreEnv,
    pub(in crate::log) state: &'a SharedState,
    pub(in crate::log) writer: &'a SegmentWriter,
    pub(in crate::log) reader: &'a LogReader,
    pub(in crate::log) rewriter: &'a SegmentRewriter,
}

impl Compactor<'_> {
    /// How much the log needs compacting, if it is due. See [`compaction::urgency`].
    pub(crate) fn urgency(&self) -> Option<f64> {
        let state = self.state.borrow();
        let settings = state.config().compaction.as_ref();
        let settings = settings.filter(|_| state.mode == Mode::Open)?;
        compaction::urgency(&state.manifest, settings, self.env.now())
    }

    /// Runs passes until all that is dirty now is clean, or until one has to give up.
    pub(crate) async fn compact(&self) {
        let target = self.state.borrow().manifest.active().base;
        if self.state.borrow().manifest.saved.segment < target && !self.env.io.is_full() {
            self.writer.save_snapshot().await;
        }
        while self.pass(target).await == Some(true) {}
    }

    /// Says whether dirty records are left before `target`. None if it gave up.
    async fn pass(&self, target: Offset) -> Option<bool> {
        let (env, now, repairs) = (self.env, self.env.now(), self.rewriter.repairs());
        let config = self.state.borrow().config().clone();
        let settings = config.compaction?;
        let (inputs, dirty, truncations) = {
            let state = self.state.borrow();
            let manifest = &state.manifest;
            let inputs: Vec<_> = compaction::cleanable(manifest, &settings, now)
                .iter()
                .take_while(|segment| segment.base < target.min(manifest.saved.segment))
                .map(|segment| InputSegment::new(segment, repairs))
                .collect();
            let dirty = manifest.cleaned.to.max(manifest.start)..inputs.last()?.end.offset;
            (inputs, dirty, state.truncations)
        };
        let records = usize::try_from(dirty.end - dirty.start).ok()?;
        let wanted = KeyMap::memory_for(records).min(env.config.compaction_bytes);
        let memory = self.take_memory(wanted).await;
        let mut keys = KeyMap::new(dirty.start, records, memory.bytes(), env.random());
        while keys.clear_some() {
            env.host.system.yield_now().await;
        }
        let mapped_to = self.map_keys(&inputs, dirty.start, &mut keys).await?;

        let filter = BatchFilter::new(keys, mapped_to, now, millis(settings.delete_retention));
        let mut pass = CompactionPass(self, filter);
        let inputs = &inputs[..inputs.partition_point(|input| input.id.base < mapped_to)];
        for group in compaction::group(inputs, config.segment_bytes, |input| input.end.position) {
            if group.len() > 1 || pass.would_change(group[0]).await? {
                self.rewriter.rewrite(group, &mut pass).await?;
            }
        }
        let state = &mut *self.state.borrow_mut();
        if state.has_lost(truncations) || self.rewriter.repairs() != repairs {
            return None;
        }
        let cleaned = &mut state.manifest.cleaned;
        (cleaned.to, cleaned.purge_at) = (mapped_to, pass.1.purge_at);
        self.writer.note_change();
        env.count(|counters| counters.compactions += 1);
        Some(mapped_to < dirty.end)
    }

    /// Takes the `wanted` bytes from the node's memory for keys, or else a good part of that memory.
    async fn take_memory(&self, wanted: usize) -> Charge {
        let (env, budget) = (self.env, &self.env.key_maps);
        let deadline = env.host.now() + MAX_WAIT_FOR_MEMORY;
        while env.host.now() < deadline {
            let bytes = wanted.min(budget.available().max(budget.limit() / 4));
            if let Some(charge) = budget.try_charge(bytes) {
                return charge;
            }
            // At random, since all stores begin their passes at the same moment.
            env.host.sleep(Duration::from_millis(1 + env.random() % MAX_PAUSE_MILLIS)).await;
        }
        // The passes that hold it may be waiting for a slow disk.
        budget.charge(wanted.min(budget.available().max(budget.limit() / 4 / budget.threads())))
    }

    /// Maps the keys from `from` on. Gives the offset at which the inputs ended or the map was full.
    async fn map_keys(
        &self,
        inputs: &[InputSegment],
        from: Offset,
        keys: &mut KeyMap,
    ) -> Option<Offset> {
        for &input in inputs.iter().filter(|input| input.end.offset > from) {
            let start = self.reader.last_indexed_boundary(input.id, |it| it.offset <= from);
            let mut full_at = None;
            let insert = async |batch: &CheckedBatch, is_aborted| {
                if is_aborted || batch.header().is_control() {
                    return Some(true);
                }
                let codecs = &mut *self.env.codecs.borrow_mut();
                let records = batch.records(codecs).into_iter().flatten();
                let records = records.map_while(Result::ok).filter(|it| it.offset >= from);
                full_at = keys.insert_all(records);
                Some(full_at.is_none())
            };
            self.rewriter.walk(input, start.await, insert).await?;
            if full_at.is_some() {
                return full_at;
            }
        }
        Some(inputs.last()?.end.offset)
    }
}

/// The second half of a pass, which filters batches by the keys that the first half has mapped.
struct CompactionPass<'a>(&'a Compactor<'a>, BatchFilter);

impl CompactionPass<'_> {
    async fn would_change(&mut self, input: InputSegment) -> Option<bool> {
        let (mut changed, mut out) = (false, Vec::new());
        let (rewriter, surviving) = (self.0.rewriter, self.1.surviving.clone());
        let check = async |batch: &CheckedBatch, is_aborted| {
            changed = self.filter(batch, is_aborted, &mut out);
            out.clear();
            Some(!changed && batch.header().end_offset() < self.1.mapped_to)
        };
        rewriter.walk(input, BatchBoundary::first(input.id.base), check).await?;
        self.1.finish(&mut out);
        if changed {
            // The rewrite filters the same batches again.
            self.1.surviving = surviving;
        }
        Some(changed)
    }

    fn filter(
        &mut self,
        batch: &CheckedBatch,
        is_aborted: bool,
        out: &mut Vec<CheckedBatch>,
    ) -> bool {
        let Self(Compactor { env, state, .. }, filter) = self;
        let (manifest, codecs) = (&state.borrow().manifest, &mut env.codecs.borrow_mut());
        filter.held_from = manifest.cleaned.held_from;
        filter.filter(batch.clone(), is_aborted, &manifest.producers, codecs, out)
    }
}

impl BatchEditor for CompactionPass<'_> {
    async fn edit(
        &mut self,
        batch: &CheckedBatch,
        is_aborted: bool,
        out: &mut Vec<CheckedBatch>,
    ) -> Option<()> {
        self.filter(batch, is_aborted, out);
        Some(())
    }

    fn finish(&mut self, out: &mut Vec<CheckedBatch>) -> Offset {
        self.1.finish(out);
        self.1.purged_below
    }
}
