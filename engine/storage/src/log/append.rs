//! Appending to a log's tail, as a leader and as a follower.

use bytes::Bytes;
use skidway_records::{
    BatchHeader, Batches, CheckedBatch, HEADER_SIZE, LeaderEpoch, Marker, Offset, Timestamp,
    ValidBatch,
};
use smallvec::SmallVec;

use super::spill::ProducerSpill;
use super::state::{LogState, Mode, SharedState};
use super::writer::SegmentWriter;
use crate::append_result::{AppendError, Appended};
use crate::empty_batch::{clip, span};
use crate::env::StoreEnv;
use crate::manifest::{LogManifest, Segment};

/// Checks batches, copies them into the tail, and hands them to the writer.
pub(super) struct Appender<'a> {
    pub(super) env: &'a StoreEnv,
    pub(super) state: &'a SharedState,
    pub(super) writer: &'a SegmentWriter,
}

impl Appender<'_> {
    #[inline]
    pub(super) fn append(
        &self,
        spill: &ProducerSpill,
        batch: &ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
        flush: bool,
    ) -> Result<Appended, AppendError> {
        let mut state = self.state.borrow_mut();
        if let Some(producer) = batch.header().producer()
            && spill.is_awaited(producer.id)
            && batch.header().base_sequence().is_some()
        {
            return Err(AppendError::NeedsLookup(producer.id));
        }
        if let Some(original) = state.manifest.producers.check(batch.header())? {
            self.writer.submit(&state, flush);
            return Ok(original);
        }
        if let Some(producer) = batch.header().producer()
            && !batch.header().is_transactional()
            && state.manifest.transactions.open(producer.id).is_some()
        {
            return Err(AppendError::InsideTransaction);
        }
        // A marker may use the reserve, because readers of committed records wait for it.
        self.check_open(&state, batch.header().is_control())?;
        check_epoch(state.manifest.epochs.last(), epoch)?;
        let header = batch.header().stamped(state.manifest.end(), epoch);
        let allocated = self.push(&mut state, &header, batch.body(), now);
        self.writer.submit(&state, flush);
        drop(state);
        if allocated {
            self.env.cache.shrink();
        }
        Ok(Appended {
            base: header.base_offset(),
            end: header.end_offset(),
            timestamp: header.max_timestamp(),
            duplicate: false,
        })
    }

    #[inline]
    pub(super) fn append_replicated(
        &self,
        batches: Bytes,
        now: Timestamp,
        flush: bool,
    ) -> Result<(), AppendError> {
        let mut state = self.state.borrow_mut();
        self.check_open(&state, false)?;
        let batches = follow(&state.manifest, batches)?;
        if let Some(first) = batches.first()
            && first.header().base_offset() < state.manifest.end()
        {
            self.rebase(&mut state, first.header().base_offset());
        }
        for batch in &batches {
            let body = &batch.bytes()[HEADER_SIZE..];
            self.push(&mut state, batch.header(), body, now);
        }
        self.writer.submit(&state, flush);
        drop(state);
        self.env.cache.shrink();
        Ok(())
    }

    #[inline]
    fn check_open(&self, state: &LogState, is_marker: bool) -> Result<(), AppendError> {
        let io = &self.env.io;
        if state.mode != Mode::Open {
            return Err(AppendError::Unavailable);
        }
        if io.is_full() && (io.is_refused() || !(is_marker || state.config().may_use_reserve)) {
            return Err(AppendError::Full);
        }
        Ok(())
    }

    /// Says whether the batch took a new chunk.
    #[inline]
    fn push(
        &self,
        state: &mut LogState,
        header: &BatchHeader,
        body: &[u8],
        now: Timestamp,
    ) -> bool {
        let (env, writer) = (self.env, self.writer);
        writer.enter_epoch(&mut state.manifest, header.leader_epoch());
        if state.is_due_to_roll(Some(header), now) {
            writer.roll(&mut state.manifest);
        }
        let LogState { manifest, tail, .. } = state;
        let allocated = tail.push(manifest.active(), header, body, env);
        let producers = manifest.producers.len();
        let marker = Marker::in_batch(header, body);
        manifest.push(header, marker, now, env.config.index_interval_bytes);
        if manifest.producers.len() > producers {
            env.spill_trigger.count_new_producers(1);
        }
        if header.is_transactional() && marker.is_some() {
            // A drain moves aborted transactions from memory to a file.
            let aborted = manifest.aborted.recent.len();
            if aborted >= env.config.aborts_per_file && aborted.is_power_of_two() {
                env.drain.request();
            }
        }
        writer.on_batch(header);
        env.on_append(header.size() as u64);
        allocated
    }

    /// Moves an empty log's only segment back to `base`, for a batch that holds the start.
    fn rebase(&self, state: &mut LogState, base: Offset) {
        let manifest = &mut state.manifest;
        manifest.segments = vec![Segment::new(base, self.env.random())];
        manifest.saved = manifest.snapshot();
        manifest.epochs.truncate(base);
        self.writer.rebase(manifest.active());
        state.truncations += 1;
    }
}

fn check_epoch(current: Option<LeaderEpoch>, found: LeaderEpoch) -> Result<(), AppendError> {
    let current = current.unwrap_or_default();
    if found < current {
        return Err(AppendError::StaleLeaderEpoch { current, found });
    }
    Ok(())
}

/// The batches in `bytes`, if they can follow the log's end.
fn follow(
    manifest: &LogManifest,
    bytes: Bytes,
) -> Result<SmallVec<[CheckedBatch; 2]>, AppendError> {
    let mut expected = manifest.end();
    let mut epoch = manifest.epochs.at(expected + -1);
    let mut batches = SmallVec::new();
    for batch in Batches::new(bytes) {
        let batch = clip(batch?, expected..Offset(i64::MAX));
        let offsets = span(batch.header());
        let is_first = batches.is_empty() && manifest.segments[0].is_empty();
        let holds_start = is_first && offsets.start >= Offset(0) && offsets.start < expected;
        if offsets.end <= expected || offsets.start != expected && !holds_start {
            return Err(AppendError::Gap { expected, found: offsets.start });
        }
        check_epoch(epoch, batch.header().leader_epoch())?;
        (expected, epoch) = (offsets.end, Some(batch.header().leader_epoch()));
        batches.push(batch);
    }
    Ok(batches)
}
