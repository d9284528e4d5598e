//! Removing records from the end of a log, or all of them.

use std::cell::RefMut;
use std::mem::{replace, take};
use std::rc::Rc;

use bytes::Bytes;
use skidway_records::Offset;

use super::cleaner::retention::Retention;
use super::files::LogFiles;
use super::producer_transfer::StagedProducers;
use super::reader::{LogReader, ReadError};
use super::spill::ProducerSpill;
use super::state::{LogState, Mode, SharedState};
use super::tail::Tail;
use super::transactions::LogTransactions;
use super::writer::SegmentWriter;
use crate::env::StoreEnv;
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, LogManifest, Producers, Segment, Transactions};

/// One truncation, reset or deletion. It has to restart every part of the log that keeps offsets.
pub(super) struct Truncation<'a> {
    pub(super) env: &'a StoreEnv,
    pub(super) state: &'a SharedState,
    pub(super) files: &'a LogFiles,
    pub(super) writer: &'a SegmentWriter,
    pub(super) reader: &'a LogReader,
    pub(super) transactions: &'a LogTransactions,
    pub(super) spill: &'a Rc<ProducerSpill>,
    pub(super) retention: &'a Retention,
}

impl Truncation<'_> {
    pub(super) async fn truncate(&self, to: Offset) -> Offset {
        let _files_lock = self.files.lock.lock().await;
        if to >= self.state.end() {
            if self.state.borrow_mut().manifest.epochs.truncate(to) {
                self.writer.commit().await;
            }
        } else if self.change_mode(Mode::Open, Mode::Truncating) {
            // After this the segments hold everything, so the journal does not matter.
            self.writer.save_snapshot().await;
            match self.boundary_before(to).await {
                Ok((base, boundary)) => self.truncate_at(base, boundary).await,
                Err(_) => self.restart_empty(to, Default::default()).await,
            };
            self.change_mode(Mode::Truncating, Mode::Open);
        }
        self.state.end()
    }

    pub(super) async fn reset(&self, start: Offset, mut staged: StagedProducers, mut last: Bytes) {
        let last = &mut last;
        let decoded = Producers::decode(last).and_then(|it| Ok((it, Transactions::decode(last)?)));
        let (mut producers, transactions) = decoded.unwrap_or_default();
        let open = Vec::from_iter(transactions.producers());
        let files_lock = self.files.lock.lock().await;
        if self.change_mode(Mode::Open, Mode::Truncating) {
            producers.set_files(take(&mut staged.files));
            self.restart_empty(start, (producers, transactions)).await;
            self.change_mode(Mode::Truncating, Mode::Open);
        }
        drop(files_lock);
        // A search for hanging transactions sees only the producers in memory.
        for id in open {
            self.spill.look_up(id).await;
        }
    }

    /// Frees the memory and the open files of a deleted or released log, whose writes have ended.
    pub(super) fn free_memory(&self) {
        let state = &mut *self.state.borrow_mut();
        state.tail = Tail::default();
        self.reader.clear_cache();
        self.retention.take_expired();
        for segment in &state.manifest.segments {
            self.env.open_files.close(segment.version);
        }
        self.env.cache.drained.raise();
    }

    /// Changes the mode if it is `from`, and says whether it was.
    fn change_mode(&self, from: Mode, to: Mode) -> bool {
        let mode = &mut self.state.borrow_mut().mode;
        *mode == from && replace(mode, to) == from
    }

    /// The base of the segment that holds `offset`, and the last batch boundary up to `offset`.
    async fn boundary_before(&self, offset: Offset) -> Result<(Offset, BatchBoundary), ReadError> {
        let found = self.reader.with_range(offset, 0, |range| {
            let boundaries = range.headers().map(|(boundary, _)| boundary);
            let last = boundaries.take_while(|it| it.offset <= offset).last();
            (range.segment, last.unwrap_or(range.first))
        });
        match found.await {
            Err(ReadError::Damaged(_)) => {
                let state = self.state.borrow();
                let segment = state.manifest.segment(offset);
                let damage = segment.damage_from(offset).expect("it was just found");
                Ok((segment.base, damage.from))
            }
            found => found,
        }
    }

    async fn truncate_at(&self, base: Offset, end: BatchBoundary) -> Option<()> {
        let (mut removed, id) = {
            let state = &mut *self.when_idle().await?;
            self.env.open_files.close(state.manifest.segment(base).version);
            let removed = state.manifest.truncate(base, end, self.env.random());
            self.restart(state);
            (removed, state.manifest.active().id())
        };
        if end.position == 0 {
            removed.insert(0, Segment::new(base, id.version));
        }
        self.remove(removed).await;
        let trim = async || self.files.trim(id, end.position, true).await;
        let path = self.files.path(base, SegmentFile::Log);
        self.env.io.retry("truncate", &path, trim).await;
        self.transactions.reread().await;
        Some(())
    }

    async fn restart_empty(&self, start: Offset, known: (Producers, Transactions)) -> Option<()> {
        let removed = {
            let state = &mut *self.when_idle().await?;
            let old = &mut state.manifest;
            let mut empty =
                LogManifest::new(old.name.clone(), Segment::new(start, self.env.random()));
            (empty.producers, empty.transactions) = known;
            self.env.spill_trigger.count_new_producers(empty.producers.len());
            self.spill.unlist(old.producers.files().iter().map(|file| file.name));
            old.aborted.truncate(Offset(0));
            empty.aborted = take(&mut old.aborted);
            let mut removed = self.retention.take_expired();
            removed.extend(replace(old, empty).segments);
            self.restart(state);
            removed
        };
        self.remove(removed).await;
        Some(())
    }

    /// The state once the writer is idle, unless the log was deleted meanwhile.
    async fn when_idle(&self) -> Option<RefMut<'_, LogState>> {
        self.writer.until_idle().await;
        Some(self.state.borrow_mut()).filter(|state| state.mode != Mode::Deleted)
    }

    /// Starts again from the manifest's new end.
    fn restart(&self, state: &mut LogState) {
        state.manifest.saved = state.manifest.snapshot();
        state.tail = Tail::default();
        state.truncations += 1;
        self.reader.clear_cache();
        self.writer.restart(&mut state.manifest);
        if !state.manifest.aborted.dropped.is_empty() {
            self.writer.note_change();
        }
        self.env.count(|counters| counters.truncations += 1);
        self.env.cache.drained.raise();
    }

    /// Commits the truncation, then removes `segments`. The last goes first, so a crash leaves no hole.
    async fn remove(&self, segments: Vec<Segment>) {
        self.writer.commit().await;
        for segment in segments.iter().rev() {
            self.files.remove_segment(segment).await;
        }
        self.files.flush_directory().await;
    }
}
