//! Appending, as a leader and as a follower.

use bytes::Bytes;
use skidway_records::{
    BatchError, BatchHeader, Batches, CheckedBatch, HEADER_SIZE, LeaderEpoch, Marker, Offset,
    ProducerEpoch, ProducerId, Sequence, Timestamp, ValidBatch,
};
use smallvec::SmallVec;

use super::{Log, Mode, State, write};
use crate::empty_batch::{clip, span};
use crate::manifest::Segment;

/// Where a producer's batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// Its first offset.
    pub base: Offset,
    /// One past its last.
    pub end: Offset,
    /// Its largest timestamp, which is the append time on a topic that uses those.
    pub timestamp: Timestamp,
    /// Whether it was there already, from an earlier try. Wait for `end` all the same.
    pub duplicate: bool,
}

/// Why nothing was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// The disk has no room.
    #[error("the disk is full")]
    Full,
    /// The log is being truncated, or is closed or deleted.
    #[error("the log takes no appends now")]
    Unavailable,
    /// The log has a later leader epoch.
    #[error("leader epoch {found} is older than the log's, {current}")]
    StaleLeaderEpoch {
        /// The log's.
        current: LeaderEpoch,
        /// The batch's.
        found: LeaderEpoch,
    },
    /// The producer id has a later epoch.
    #[error("producer epoch {found} is older than the current one, {current}")]
    FencedProducer {
        /// The latest known.
        current: ProducerEpoch,
        /// The batch's.
        found: ProducerEpoch,
    },
    /// The batch neither follows its producer's last nor repeats one of its last five.
    #[error("sequence number {found} is out of order: {expected} comes next")]
    OutOfOrderSequence {
        /// What would follow.
        expected: Sequence,
        /// The batch's first.
        found: Sequence,
    },
    /// What is known of the producer is on disk. See [`Log::after_lookup`].
    #[error("the producer's earlier batches have yet to be looked up on disk")]
    NeedsLookup(ProducerId),
    /// The batch is not transactional, but its producer's transaction is open.
    #[error("the batch is not transactional, but its producer has an open transaction")]
    InsideTransaction,
    /// A replicated batch does not start where the one before it ends.
    #[error("a batch at offset {found} does not follow offset {expected}")]
    Gap {
        /// Where it should start.
        expected: Offset,
        /// Where it does.
        found: Offset,
    },
    /// Replicated bytes are not whole, undamaged batches.
    #[error(transparent)]
    Damaged(#[from] BatchError),
}

impl Log {
    /// Gives a producer's batch its offsets and `epoch`, and starts it on its way to disk. It is
    /// flushed at once if `flush` is set or it is transactional, and otherwise as the topic's
    /// settings say.
    pub fn append(
        &self,
        batch: &ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
        flush: bool,
    ) -> Result<Appended, AppendError> {
        let mut state = self.state.borrow_mut();
        if let Some(producer) = batch.header().producer()
            && state.spill.is_awaited(producer.id)
            && batch.header().base_sequence().is_some()
        {
            return Err(AppendError::NeedsLookup(producer.id));
        }
        if let Some(original) = state.manifest.producers.check(batch.header())? {
            self.after_append(&mut state, flush);
            return Ok(original);
        }
        if let Some(producer) = batch.header().producer()
            && !batch.header().is_transactional()
            && state.manifest.transactions.open(producer.id).is_some()
        {
            return Err(AppendError::InsideTransaction);
        }
        // Readers of committed records wait for a transaction's marker.
        self.check_open(&state, batch.header().is_control())?;
        check_epoch(state.manifest.epochs.last(), epoch)?;
        let header = batch.stamped_header(state.manifest.end(), epoch);
        let allocated = self.push(&mut state, &header, batch.body(), now);
        self.after_append(&mut state, flush);
        drop(state);
        if allocated {
            self.store.cache.shrink();
        }
        Ok(Appended {
            base: header.base_offset(),
            end: header.end_offset(),
            timestamp: header.max_timestamp(),
            duplicate: false,
        })
    }

    /// Appends whole `batches` from the leader as they are: all of them, or none.
    ///
    /// They start at the end. The first may start before it if it is empty, or if the log is.
    pub fn append_replicated(
        &self,
        batches: Bytes,
        now: Timestamp,
        flush: bool,
    ) -> Result<(), AppendError> {
        let mut state = self.state.borrow_mut();
        self.check_open(&state, false)?;
        let batches = follow(&state, batches)?;
        if let Some(first) = batches.first()
            && first.header().base_offset() < state.manifest.end()
        {
            self.rebase(&mut state, first.header().base_offset());
        }
        for batch in &batches {
            self.push(
                &mut state,
                batch.header(),
                &batch.bytes()[HEADER_SIZE..],
                now,
            );
        }
        self.after_append(&mut state, flush);
        drop(state);
        self.store.cache.shrink();
        Ok(())
    }

    #[inline]
    fn check_open(&self, state: &State, is_vital: bool) -> Result<(), AppendError> {
        let io = &self.store.io;
        match state.mode {
            Mode::Open
                if io.is_full() && (io.is_refused() || !(is_vital || state.config.is_vital)) =>
            {
                Err(AppendError::Full)
            }
            Mode::Open => Ok(()),
            _ => Err(AppendError::Unavailable),
        }
    }

    /// Says whether the batch took a new chunk.
    #[inline]
    fn push(&self, state: &mut State, header: &BatchHeader, body: &[u8], now: Timestamp) -> bool {
        let (store, size) = (&*self.store, header.size());
        self.enter_epoch(state, header.leader_epoch());
        if state
            .manifest
            .is_due_to_roll(Some(header), now, &state.config)
        {
            self.roll(state);
        }
        let State { manifest, tail, .. } = state;
        let allocated = tail.push(manifest.active(), header, body, store);
        let producers = manifest.producers.len();
        let marker = Marker::in_batch(header, body);
        manifest.push(header, marker, now, store.config.index_interval_bytes);
        if manifest.producers.len() > producers {
            store.spiller.count_new_producers(1);
        }
        if header.is_transactional() {
            // A drain moves them to a file.
            let aborted = manifest.aborted.recent.len();
            if marker.is_some()
                && aborted >= store.config.aborts_per_file
                && aborted.is_power_of_two()
            {
                store.drain.request();
            }
            state.progress.note_transactional(span(header));
        }
        state.progress.pending += size;
        self.note_change(state);
        store.count(|counters| counters.appended_bytes += size as u64);
        store.drain.on_append(store, size);
        store.disk_space.on_append(store, size);
        allocated
    }

    /// Begins a new segment. The old one is written out and sealed in the background.
    pub(super) fn roll(&self, state: &mut State) {
        state.writer.drain_to(state.manifest.end());
        state.manifest.roll(self.new_version());
        self.note_change(state);
    }

    /// Moves an empty log's only segment back to `base`, for a batch that holds the start.
    fn rebase(&self, state: &mut State, base: Offset) {
        let manifest = &mut state.manifest;
        manifest.segments = vec![Segment::new(base, self.new_version())];
        manifest.saved = manifest.snapshot();
        manifest.epochs.truncate(base);
        state.writer.restart(write::Writer::at(manifest.active()));
        state.progress.submit(base);
        state.truncations += 1;
        self.wait_for_checkpoint(state);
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
fn follow(state: &State, bytes: Bytes) -> Result<SmallVec<[CheckedBatch; 2]>, AppendError> {
    let manifest = &state.manifest;
    let mut expected = manifest.end();
    let mut epoch = manifest.epochs.at(expected + -1);
    let mut batches = SmallVec::new();
    for batch in Batches::new(bytes) {
        let batch = clip(batch?, expected..Offset(i64::MAX));
        let offsets = span(batch.header());
        let is_first = batches.is_empty() && manifest.segments[0].is_empty();
        let holds_start = is_first && offsets.start >= Offset(0) && offsets.start < expected;
        if offsets.end <= expected || offsets.start != expected && !holds_start {
            let found = offsets.start;
            return Err(AppendError::Gap { expected, found });
        }
        check_epoch(epoch, batch.header().leader_epoch())?;
        (expected, epoch) = (offsets.end, Some(batch.header().leader_epoch()));
        batches.push(batch);
    }
    Ok(batches)
}
