//! Taking records out of a log: from its end, from its start, or all of them.

use std::cell::RefMut;
use std::pin::pin;

use bytes::Bytes;
use skidway_records::Offset;

use super::progress::Progress;
use super::tail::Tail;
use super::write::{FileId, Writer};
use super::{Log, Mode, ReadError, StagedProducers, State};
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, LogManifest, Producers, Segment, Transactions};
use crate::store::{flush_dir, if_present};

impl Log {
    /// Durably removes the records from `to` on, and the leader epochs that begin there or later.
    ///
    /// Gives the new end, which is lower than `to` if that lies inside a batch or inside damage.
    /// Below the start, it is a [`Log::reset`]. Appends are refused meanwhile.
    pub async fn truncate(&self, to: Offset) -> Offset {
        let _files_lock = self.files_lock.lock().await;
        if to >= self.end() {
            if self.state.borrow_mut().manifest.epochs.truncate(to) {
                self.store.checkpointer.commit().await;
            }
        } else if self.begin_cut() {
            // With everything in the segments, the cut has only them to deal with.
            self.drain().await;
            match self.boundary_before(to).await {
                Ok((base, boundary)) => self.cut_at(base, boundary).await,
                Err(_) => self.start_afresh(to, Default::default()).await,
            }
        }
        self.end()
    }

    /// Durably removes everything, epochs too. The log then starts and ends at `start`, and knows
    /// only the producers of the leader's pages: those `staged`, and the `last` unless it is
    /// malformed.
    pub async fn reset(&self, start: Offset, mut staged: StagedProducers, mut last: Bytes) {
        let last = &mut last;
        let decoded = Producers::decode(last).and_then(|it| Ok((it, Transactions::decode(last)?)));
        let (mut producers, transactions) = decoded.unwrap_or_default();
        let open = Vec::from_iter(transactions.producers());
        let files_lock = self.files_lock.lock().await;
        if self.begin_cut() {
            producers.set_files(staged.take());
            self.start_afresh(start, (producers, transactions)).await;
        }
        drop(files_lock);
        // Whoever looks for a hanging transaction sees only the producers in memory.
        for id in open {
            self.look_up(id).await;
        }
    }

    /// Durably raises the start to `offset`, but not past the end. [`Log::start`] shows it from
    /// the call on, whether or not the future is awaited; then it is durable after a checkpoint.
    pub fn advance_start(&self, offset: Offset) -> impl Future<Output = ()> + '_ {
        let state = &mut *self.state.borrow_mut();
        let offset = offset.min(state.manifest.end());
        if offset > state.manifest.start {
            state.manifest.start = offset;
            self.note_change(state);
        }
        async move {
            if self.flushed() < offset {
                self.flush().await;
            }
            self.store.checkpointer.commit().await;
            self.delete_expired_if_due();
        }
    }

    /// Deletes the log, durably. Its files go in the background, and the partition can be opened anew.
    ///
    /// If its store has failed, the files stay as they are.
    pub async fn delete(&self) {
        self.store.unless_failed(pin!(self.erase())).await;
    }

    async fn erase(&self) {
        let name = {
            let state = &mut *self.state.borrow_mut();
            if std::mem::replace(&mut state.mode, Mode::Deleted) == Mode::Deleted {
                return;
            }
            state.manifest.name.clone()
        };
        self.store.forget(&name);
        self.stepped.raise();
        let _files_lock = self.files_lock.lock().await;
        self.until_idle().await;
        {
            let state = &mut *self.state.borrow_mut();
            state.tail = Tail::default();
            state.cold.clear();
            state.expired.clear();
            let segments = state.manifest.segments.iter();
            segments.for_each(|segment| self.store.files.close(segment.version));
        }
        self.store.cache.drained.raise();
        self.store.commit_deletion(name).await;
    }

    fn begin_cut(&self) -> bool {
        let mode = &mut self.state.borrow_mut().mode;
        let is_open = *mode == Mode::Open;
        if is_open {
            *mode = Mode::Truncating;
        }
        is_open
    }

    /// The last boundary between batches up to `offset`, and the base of its segment.
    async fn boundary_before(&self, offset: Offset) -> Result<(Offset, BatchBoundary), ReadError> {
        let found = self.with_range(offset, 0, |range| {
            let mut boundaries = range.headers().map(|(boundary, _)| boundary);
            let boundary = boundaries
                .by_ref()
                .take_while(|boundary| boundary.offset <= offset)
                .last();
            (range.segment, boundary.unwrap_or(range.first))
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

    async fn cut_at(&self, base: Offset, end: BatchBoundary) {
        let Some(mut removed) = self.when_idle().await.map(|mut state| {
            self.store.files.close(state.manifest.segment(base).version);
            let removed = state.manifest.truncate(base, end, self.new_version());
            self.restart(&mut state);
            removed
        }) else {
            return;
        };
        let id = FileId::from(self.state.borrow().manifest.active());
        if end.position == 0 {
            removed.insert(0, Segment::new(base, id.version));
        }
        self.remove(removed).await;
        let trim = async || self.trim_file(id, end.position, true).await;
        let path = self.path(base, SegmentFile::Log);
        self.store.io.retry("truncate", &path, trim).await;
        self.reread().await;
        self.end_cut();
    }

    async fn start_afresh(&self, start: Offset, producers: (Producers, Transactions)) {
        let Some(removed) = self.when_idle().await.map(|mut state| {
            let name = state.manifest.name.clone();
            let mut empty = LogManifest::new(name, Segment::new(start, self.new_version()));
            (empty.producers, empty.transactions) = producers;
            self.store
                .spiller
                .count_new_producers(empty.producers.len());
            let files = state.manifest.producers.files().to_vec();
            self.unlist(&mut state, &files);
            state.manifest.aborted.truncate(Offset(0));
            empty.aborted = std::mem::take(&mut state.manifest.aborted);
            let mut removed = std::mem::take(&mut state.expired);
            removed.extend(std::mem::replace(&mut state.manifest, empty).segments);
            self.restart(&mut state);
            removed
        }) else {
            return;
        };
        self.remove(removed).await;
        self.end_cut();
    }

    /// The state once no job is running, unless the log was deleted meanwhile.
    async fn when_idle(&self) -> Option<RefMut<'_, State>> {
        self.until_idle().await;
        Some(self.state.borrow_mut()).filter(|state| state.mode != Mode::Deleted)
    }

    /// Starts over from the contents' new end.
    fn restart(&self, state: &mut State) {
        state.manifest.saved = state.manifest.snapshot();
        state.manifest.journal_floor = self.store.journal.next_round();
        state.tail = Tail::default();
        state.cold.clear();
        state.progress = Progress::at(state.manifest.end());
        state.writer = Writer::at(state.manifest.active());
        state.truncations += 1;
        if !state.manifest.aborted.dropped.is_empty() {
            self.note_change(state);
        }
        self.store.count(|counters| counters.truncations += 1);
        self.stepped.raise();
        self.store.cache.drained.raise();
    }

    /// Commits the cut, then removes `segments`. Going from the last, a crash leaves no hole.
    async fn remove(&self, segments: Vec<Segment>) {
        self.store.checkpointer.commit().await;
        for segment in segments.iter().rev() {
            self.remove_files(segment).await;
        }
        let flush = async || if_present(flush_dir(&*self.store.host.disk, &self.directory).await);
        self.store.io.retry("flush", &self.directory, flush).await;
    }

    fn end_cut(&self) {
        let mode = &mut self.state.borrow_mut().mode;
        if *mode == Mode::Truncating {
            *mode = Mode::Open;
        }
    }
}
